// Owners of libibverbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "common/error.hpp"
#include "mr/registration.hpp"

namespace xe::ib {

struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_srq* queue) const { ibv_destroy_srq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

// Runs a verb that makes an object. Most of them lock memory, so where that has run out, idle
// registrations make room; failing that, the error names the limit.
template <class Verb>
auto create(const char* name, Verb&& verb)
    -> Result<Owned<std::remove_pointer_t<decltype(verb())>>> {
  for (bool first = true;; first = false) {
    errno = 0;
    if (auto* made = verb()) return Owned<std::remove_pointer_t<decltype(verb())>>(made);
    const int number = errno != 0 ? errno : EIO;
    if (!mr::is_out_of_locked_memory(number)) return fail_call(name, number);
    if (!first || !mr::shed_idle_registrations()) {
      return fail(FI_ENOMEM, "{}: {}", name, mr::out_of_locked_memory().value().cause);
    }
  }
}

// Moves what was made into its place.
template <class T>
Status keep(T& place, Result<T> made) {
  if (!made) return fail(made);
  place = std::move(*made);
  return {};
}

// For verbs that return zero or an error number; some drivers return -1 and set errno.
inline Status called(const char* name, int result) {
  if (result == 0) return {};
  return fail_call(name, result > 0 ? result : errno != 0 ? errno : EIO);
}

}  // namespace xe::ib
