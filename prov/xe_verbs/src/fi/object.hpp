// What the libfabric objects have in common.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <memory>
#include <type_traits>

#include "util/guard.hpp"

namespace xe::fi {

// Each object derives from its libfabric struct, whose first member is its `fid`.
template <class Object>
Object& object_of(fid* handle) {
  return static_cast<Object&>(*reinterpret_cast<typename Object::Handle*>(handle));
}

// Stands in any table for an operation that the provider does not have.
struct Unsupported {
  template <class Return, class... Args>
  using Function = Return (*)(Args...);

  template <class Return, class... Args>
  constexpr operator Function<Return, Args...>() const {  // NOLINT: converting is its purpose.
    return [](Args...) -> Return { return -FI_ENOSYS; };
  }
};
constexpr Unsupported kUnsupported;

// Makes a function fit for a table: no exception leaves it.
template <auto Function>
struct Guarded;
template <class Return, class... Args, Return (*Function)(Args...)>
struct Guarded<Function> {
  static Return call(Args... args) noexcept {
    return catch_to_errno([&] { return Function(args...); });
  }
};
template <auto Function>
constexpr auto kGuarded = Guarded<Function>::call;

// An object that cannot be closed while others depend on it.
struct Depended {
  std::atomic<size_t> dependants{0};
};

// One object's dependence on another.
template <class Object>
class Dependence {
  struct Release {
    void operator()(Object* object) const { --object->dependants; }
  };

 public:
  Dependence() = default;
  explicit Dependence(Object& object) : object_(&object) { ++object.dependants; }

  explicit operator bool() const { return object_ != nullptr; }
  Object* operator->() const { return object_.get(); }
  Object& operator*() const { return *object_; }

 private:
  std::unique_ptr<Object, Release> object_;
};

template <class Object>
int close_object(fid* handle) {
  Object& object = object_of<Object>(handle);
  if constexpr (std::is_base_of_v<Depended, Object>) {
    if (object.dependants != 0) return -FI_EBUSY;
  }
  delete &object;
  return 0;
}

// Gives the application an object, which is its to close from then on.
template <class Object>
int hand_over(std::unique_ptr<Object> object, size_t fclass, fi_ops& operations, void* context,
              typename Object::Handle** out) {
  object->fid = {fclass, context, &operations};
  *out = object.release();
  return 0;
}

// Copies text as libfabric's strerror calls do.
const char* copy_text(const char* text, char* buffer, size_t size);

}  // namespace xe::fi
