// Tells the application's data from the driver's own. To a kernel, ring buffers, events and kernel
// code are buffer objects like any other, so the counts go by the Level Zero call that is under
// way.
#pragma once

#include <utility>

#include "memory/buffer_object.hpp"

namespace xe::intel {

// Says, for as long as it lives, why this thread is in the driver.
class Purpose {
 public:
  enum class Kind { device_allocation, shared_allocation, data_access };

  explicit Purpose(Kind kind) : kind_(kind), outer_(std::exchange(current_, this)) {}
  Purpose(const Purpose&) = delete;
  Purpose& operator=(const Purpose&) = delete;
  ~Purpose() { current_ = outer_; }

  static bool is(Kind kind) { return current_ != nullptr && current_->kind_ == kind; }

  // The driver maps the application's objects to copy with the CPU, or because it is asked to.
  static bool maps_application_data(const BufferObject& object) {
    return object.on_device && object.for_application && is(Kind::data_access);
  }

 private:
  static inline thread_local const Purpose* current_ = nullptr;

  Kind kind_;
  const Purpose* outer_;
};

}  // namespace xe::intel
