// The objects that command lists refer to.
#pragma once

#include "run/engine.hpp"

namespace xe::sim {

template <class HandleType>
struct Waitable : Object {
  using Handle = HandleType;
  static constexpr const char* kNoun = "event or fence";

  std::shared_ptr<Signal> signal = std::make_shared<Signal>();
  bool has_timestamps = false;
};

using Event = Waitable<ze_event_handle_t>;
using Fence = Waitable<ze_fence_handle_t>;

struct Kernel : Object {
  using Handle = ze_kernel_handle_t;
  static constexpr const char* kNoun = "kernel";

  Launch launch;  // An argument that has not been set is empty.
  ze_kernel_indirect_access_flags_t indirect = 0;
};

}  // namespace xe::sim
