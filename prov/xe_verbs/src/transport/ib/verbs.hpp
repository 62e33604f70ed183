// RAII handles for libibverbs objects, and helpers that turn a failed verb into an Error.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "common/error.hpp"
#include "mr/register_span.hpp"

namespace xe::ib {

struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
  void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

// Runs a verb that creates an object, and returns an owning handle. Most such verbs lock memory. If
// that has run out, idle MRs are evicted and the verb is tried once more; a second failure names
// the limit.
template <class Verb>
auto create(const char* name, Verb&& verb)
    -> Result<Owned<std::remove_pointer_t<decltype(verb())>>> {
  for (bool first = true;; first = false) {
    errno = 0;
    if (auto* made = verb()) return Owned<std::remove_pointer_t<decltype(verb())>>(made);
    const int number = errno != 0 ? errno : EIO;
    if (!mr::is_out_of_locked_memory(number)) return fail_call(name, number);
    if (!first || !mr::evict_idle_registrations()) {
      return fail(FI_ENOMEM, "{}: {}", name, mr::out_of_locked_memory().value().cause);
    }
  }
}

// Moves a successful result into `target`, or returns its error.
template <class T>
Status store(T& target, Result<T> made) {
  if (!made) return fail(made);
  target = std::move(*made);
  return {};
}

// Converts the result of a verb that returns zero or an error number. Some drivers return -1 and
// set errno instead.
inline Status check_verb(const char* name, int result) {
  if (result == 0) return {};
  return fail_call(name, result > 0 ? result : errno != 0 ? errno : EIO);
}

}  // namespace xe::ib
