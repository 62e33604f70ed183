// The exported MPI_ and PMPI_ functions, one pair for each row of calls.def.
#include <boost/preprocessor/punctuation/comma_if.hpp>
#include <boost/preprocessor/seq/for_each_i.hpp>
#include <boost/preprocessor/tuple/to_seq.hpp>
#include <tuple>

#include "collective/collective.hpp"
#include "data/scratch.hpp"
#include "request/completion.hpp"
#include "request/deferred.hpp"
#include "request/tracker.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/progress.hpp"
#include "runtime/settings.hpp"
#include "strategy/collectives.hpp"
#include "strategy/local.hpp"
#include "strategy/messages.hpp"
#include "strategy/self.hpp"
#include "strategy/shared_memory.hpp"
#include "strategy/windows.hpp"

namespace xe::glue {
namespace {

// MPI_Init and every session count.
constinit std::atomic<int> open_count = 0;

int open_mpi(LibraryStep library) {
  if (!attempt(prepare_settings)) return MPI_ERR_NO_MEM;
  const int code = library();
  if (code == MPI_SUCCESS) ++open_count;
  return code;
}

int close_mpi(LibraryStep library) {
  const bool last = --open_count == 0;
  if (last) {
    drain_detached([](const Operation&) { return true; }, Unmatched::cancel);
    free_half_types();
  }
  const int code = library();
  if (last) {
    free_idle_scratch();
    next_generation();
  }
  return code;
}

template <class General>
int unless_done(collective::Outcome own, const General& general) {
  if (!own) return general();
  if (requests_tracked()) poll_detached();
  return *own;
}

}  // namespace

template <class Signature, size_t kIndex>
struct ParameterOf;

template <class... Parameters, size_t kIndex>
struct ParameterOf<int(Parameters...), kIndex>
    : std::tuple_element<kIndex, std::tuple<Parameters...>> {};

// MPI_Finalize's empty list still counts as one parameter.
template <>
struct ParameterOf<int(), 0> {
  using type = void;
};

}  // namespace xe::glue

// The table names the parameters; their types are those in mpi.h.
#define XE_PARAMETER(r, name, index, parameter) \
  BOOST_PP_COMMA_IF(index) xe::glue::ParameterOf<decltype(::P##name), index>::type parameter
#define XE_PARAMETERS(name, parameters) \
  (BOOST_PP_SEQ_FOR_EACH_I(XE_PARAMETER, name, BOOST_PP_TUPLE_TO_SEQ(parameters)))

// The handler stays out of line, so that a call that needs none is a test and a jump.
#define XE_CALL(name, parameters, when, ...)                                              \
  namespace xe::glue {                                                                    \
  [[gnu::noinline]] static int handle_##name XE_PARAMETERS(name, parameters) {            \
    return __VA_ARGS__;                                                                   \
  }                                                                                       \
  [[gnu::always_inline]] static inline int enter_##name XE_PARAMETERS(name, parameters) { \
    return (when) ? handle_##name parameters : P##name parameters;                        \
  }                                                                                       \
  }                                                                                       \
  extern "C" [[gnu::visibility("default")]] int name XE_PARAMETERS(name, parameters) {    \
    return xe::glue::enter_##name parameters;                                             \
  }                                                                                       \
  extern "C" [[gnu::visibility("default"), gnu::alias(#name)]] int P##name XE_PARAMETERS( \
      name, parameters);

#include "calls.def"
