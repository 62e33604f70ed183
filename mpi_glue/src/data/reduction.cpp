#include "data/reduction.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <initializer_list>
#include <type_traits>

#include "runtime/half_types.hpp"
#include "runtime/library.hpp"

namespace xe::glue {
namespace {

using kernels::Operation;
using kernels::Reduction;
using kernels::Type;

// Sets of operations, with a bit for each.
template <class... Operations>
constexpr unsigned set_of(Operations... operations) {
  return ((1U << static_cast<unsigned>(operations)) | ...);
}
constexpr unsigned kComplex = set_of(Operation::sum, Operation::prod);
constexpr unsigned kArithmetic = kComplex | set_of(Operation::min, Operation::max);
constexpr unsigned kLogical = set_of(Operation::land, Operation::lor, Operation::lxor);
constexpr unsigned kBitwise = set_of(Operation::band, Operation::bor, Operation::bxor);
constexpr unsigned kLocation = set_of(Operation::minloc, Operation::maxloc);
constexpr unsigned kInteger = kArithmetic | kLogical | kBitwise;

// Both libraries accept more than the standard asks for, and differ in these.
constexpr unsigned kDefaultInteger = kMpich ? kInteger : kArithmetic | kBitwise;
constexpr unsigned kByte = kMpich ? kBitwise : kInteger;
[[maybe_unused]] constexpr unsigned kSizedLogical = kMpich ? kLogical : kInteger;

// With a size, a form gives a Type.
enum class Form : uint8_t {
  signed_integer,
  unsigned_integer,
  logical,
  real,
  complex,
  limited_range_complex,
  integer_and_int,
  real_and_int,
  two_integers,
  two_reals,
};

constexpr Form kChar = std::is_signed_v<char> ? Form::signed_integer : Form::unsigned_integer;
constexpr Form kCharacter = kMpich ? kChar : Form::unsigned_integer;
// MPICH recovers infinite products only for the complex types of C.
constexpr Form kOtherComplex = kMpich ? Form::limited_range_complex : Form::complex;

constexpr size_t kOperations = static_cast<size_t>(Operation::maxloc) + 1;

using Answer = std::optional<Reduction>;
static_assert(std::atomic<Answer>::is_always_lock_free);

struct Datatype {
  MPI_Datatype handle;
  Form form;
  unsigned operations;
  // Each is empty until it is first needed. Threads that race store the same value.
  std::array<std::atomic<Answer>, kOperations> answers{};
};

// Gives the number of an Operation, or kOperations if there is none.
size_t index_of(MPI_Op op) {
  // Open MPI's handles are not constant expressions.
  static const std::array<MPI_Op, kOperations> known{MPI_SUM,  MPI_PROD, MPI_MIN,    MPI_MAX,
                                                     MPI_LAND, MPI_LOR,  MPI_LXOR,   MPI_BAND,
                                                     MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
  return std::ranges::find(known, op) - known.begin();
}

Datatype* find_named(MPI_Datatype handle) {
  using enum Form;
  // The common ones come first.
  static Datatype named[] = {
      {MPI_DOUBLE, real, kArithmetic},
      {MPI_FLOAT, real, kArithmetic},
      {MPI_INT, signed_integer, kInteger},
      {MPI_LONG, signed_integer, kInteger},
      {MPI_DOUBLE_PRECISION, real, kArithmetic},
      {MPI_INTEGER, signed_integer, kDefaultInteger},
      {MPI_LONG_LONG, signed_integer, kInteger},
      {MPI_INT64_T, signed_integer, kInteger},
      {MPI_UINT64_T, unsigned_integer, kInteger},
      {MPI_UNSIGNED_LONG, unsigned_integer, kInteger},
      {MPI_REAL8, real, kArithmetic},
      {MPI_REAL, real, kArithmetic},
      {MPI_UNSIGNED_LONG_LONG, unsigned_integer, kInteger},
      {MPI_UNSIGNED, unsigned_integer, kInteger},
      {MPI_INT32_T, signed_integer, kInteger},
      {MPI_UINT32_T, unsigned_integer, kInteger},
      {MPI_INTEGER8, signed_integer, kInteger},
      {MPI_INTEGER4, signed_integer, kDefaultInteger},
      {MPI_REAL4, real, kArithmetic},
      {MPI_LOGICAL, logical, kLogical},
      {MPI_C_BOOL, unsigned_integer, kLogical},
      {MPI_CXX_BOOL, unsigned_integer, kLogical},
      {MPI_DOUBLE_INT, real_and_int, kLocation},
      {MPI_FLOAT_INT, real_and_int, kLocation},
      {MPI_LONG_INT, integer_and_int, kLocation},
      {MPI_2INT, integer_and_int, kLocation},
      {MPI_SHORT_INT, integer_and_int, kLocation},
      {MPI_2DOUBLE_PRECISION, two_reals, kLocation},
      {MPI_2REAL, two_reals, kLocation},
      {MPI_2INTEGER, two_integers, kLocation},
      {MPI_C_DOUBLE_COMPLEX, complex, kComplex},
      {MPI_C_FLOAT_COMPLEX, complex, kComplex},
      {MPI_CXX_DOUBLE_COMPLEX, kOtherComplex, kComplex},
      {MPI_CXX_FLOAT_COMPLEX, kOtherComplex, kComplex},
      {MPI_DOUBLE_COMPLEX, kOtherComplex, kComplex},
      {MPI_COMPLEX, kOtherComplex, kComplex},
      {MPI_COMPLEX16, kOtherComplex, kComplex},
      {MPI_COMPLEX8, kOtherComplex, kComplex},
      {MPI_BYTE, unsigned_integer, kByte},
      {MPI_CHAR, kChar, kInteger},
      {MPI_CHARACTER, kCharacter, kInteger},
      {MPI_SIGNED_CHAR, signed_integer, kInteger},
      {MPI_UNSIGNED_CHAR, unsigned_integer, kInteger},
      {MPI_SHORT, signed_integer, kInteger},
      {MPI_UNSIGNED_SHORT, unsigned_integer, kInteger},
      {MPI_INT8_T, signed_integer, kInteger},
      {MPI_UINT8_T, unsigned_integer, kInteger},
      {MPI_INT16_T, signed_integer, kInteger},
      {MPI_UINT16_T, unsigned_integer, kInteger},
      {MPI_INTEGER1, signed_integer, kInteger},
      {MPI_INTEGER2, signed_integer, kInteger},
      {MPI_AINT, signed_integer, kInteger},
      {MPI_OFFSET, signed_integer, kInteger},
      {MPI_COUNT, signed_integer, kInteger},
#ifdef MPI_LOGICAL1
      {MPI_LOGICAL1, logical, kSizedLogical},
      {MPI_LOGICAL2, logical, kSizedLogical},
      {MPI_LOGICAL4, logical, kLogical},
      {MPI_LOGICAL8, logical, kSizedLogical},
#endif
  };
  for (Datatype& datatype : named)
    if (datatype.handle == handle) return &datatype;
  return nullptr;
}

std::optional<Type> type_of(Form form, size_t size) {
  using enum Type;
  const auto among = [=](std::initializer_list<Type> types) -> std::optional<Type> {
    for (const Type type : types)
      if (size_of(type) == size) return type;
    return std::nullopt;
  };
  switch (form) {
    case Form::signed_integer:
    case Form::logical:
      return among({i8, i16, i32, i64});
    case Form::unsigned_integer:
      return among({u8, u16, u32, u64});
    case Form::real:
      return among({f32, f64});
    case Form::complex:
    case Form::limited_range_complex:
      return among({complex_f32, complex_f64});
    case Form::integer_and_int:
      return among({i16_i32, i32_i32, i64_i32});
    case Form::real_and_int:
      return among({f32_i32, f64_i32});
    case Form::two_integers:
      return among({i32_i32, i64_i64});
    case Form::two_reals:
      return among({f32_f32, f64_f64});
  }
  return std::nullopt;
}

// A Fortran compiler chooses the bits of .TRUE., so the library is asked for "true or false". The
// kernels need a false of zero, which "false or false" shows. Level Zero hosts are little-endian.
std::optional<int8_t> truth_of(MPI_Datatype logical) {
  const int64_t inputs[] = {-1, 0};
  int64_t results[] = {0, 0};
  for (size_t i = 0; i < std::size(inputs); i++)
    if (PMPI_Reduce_local(&inputs[i], &results[i], 1, logical, MPI_LOR) != MPI_SUCCESS)
      return std::nullopt;
  const auto truth = static_cast<int8_t>(results[0]);
  if ((truth != 1 && truth != -1) || results[1] != 0) return std::nullopt;
  return truth;
}

Answer work_out(Operation operation, MPI_Datatype handle, Form form, unsigned operations) {
  int size = 0;
  if ((operations & set_of(operation)) == 0 || PMPI_Type_size(handle, &size) != MPI_SUCCESS)
    return std::nullopt;
  const auto type = type_of(form, size);
  if (!type) return std::nullopt;
  const auto truth = form == Form::logical ? truth_of(handle) : int8_t{1};
  if (!truth) return std::nullopt;
  if (operation == Operation::prod && form == Form::limited_range_complex)
    operation = Operation::limited_range_prod;
  return {{operation, *type, *truth}};
}

int combiner_of(MPI_Datatype type) {
  std::conditional_t<MPI_VERSION >= 4, MPI_Count, int> unused = 0;
  int combiner = MPI_UNDEFINED;
#if MPI_VERSION >= 4
  PMPI_Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner);
#else
  PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
#endif
  return combiner;
}

// These handles end with MPI and may then be used again, so nothing of them is remembered.
[[gnu::noinline]] Answer answer_for_unnamed(Operation operation, MPI_Datatype type) {
  if (is_half(type)) {
    if ((kArithmetic & set_of(operation)) == 0) return std::nullopt;
    return {{operation, is_float16(type) ? Type::f16 : Type::bf16}};
  }
  switch (combiner_of(type)) {
    case MPI_COMBINER_F90_INTEGER:
      return work_out(operation, type, Form::signed_integer, kInteger);
    case MPI_COMBINER_F90_REAL:
      return work_out(operation, type, Form::real, kArithmetic);
    case MPI_COMBINER_F90_COMPLEX:
      return work_out(operation, type, kOtherComplex, kComplex);
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Reduction> reduction_of(MPI_Op op, MPI_Datatype type) {
  const size_t index = index_of(op);
  // An optional datatype that this MPI lacks equals MPI_DATATYPE_NULL. A handle of zero is left for
  // the call itself to refuse, through its own error handler.
  if (index == kOperations || type == MPI_DATATYPE_NULL || type == MPI_Datatype{})
    return std::nullopt;
  const auto operation = static_cast<Operation>(index);
  Datatype* named = find_named(type);
  if (named == nullptr) return answer_for_unnamed(operation, type);
  std::atomic<Answer>& answer = named->answers[index];
  if (!answer.load(std::memory_order_relaxed)) [[unlikely]]
    answer.store(work_out(operation, type, named->form, named->operations),
                 std::memory_order_relaxed);
  return answer.load(std::memory_order_relaxed);
}

}  // namespace xe::glue
