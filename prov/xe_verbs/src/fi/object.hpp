// Helpers that all the libfabric objects share: casts from handles, operation tables, reference
// counts and closing.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <memory>
#include <type_traits>

#include "util/exceptions.hpp"

namespace xe::fi {

// Returns the object behind a handle. Each object derives from its libfabric struct, whose first
// member is its `fid`.
template <class Object>
Object& object_of(fid* handle) {
  return static_cast<Object&>(*reinterpret_cast<typename Object::Handle*>(handle));
}

// Fills any slot of an operation table with a function that returns -FI_ENOSYS.
struct Unsupported {
  template <class Return, class... Args>
  using Function = Return (*)(Args...);

  template <class Return, class... Args>
  constexpr operator Function<Return, Args...>() const {  // NOLINT: converting is its purpose.
    return [](Args...) -> Return { return -FI_ENOSYS; };
  }
};
constexpr Unsupported kUnsupported;

// kNoThrow<f> wraps `f` for an operation table. It turns exceptions into error numbers, so that
// none crosses the C boundary.
template <auto Function>
struct NoThrow;
template <class Return, class... Args, Return (*Function)(Args...)>
struct NoThrow<Function> {
  static Return call(Args... args) noexcept {
    return catch_to_errno([&] { return Function(args...); });
  }
};
template <auto Function>
constexpr auto kNoThrow = NoThrow<Function>::call;

// The base of objects that cannot be closed while others refer to them. Closing one then fails with
// FI_EBUSY.
struct RefCounted {
  std::atomic<size_t> references{0};
};

// A counted reference to a RefCounted object. It does not own the object.
template <class Object>
class Ref {
  struct Release {
    void operator()(Object* object) const { --object->references; }
  };

 public:
  Ref() = default;
  explicit Ref(Object& object) : object_(&object) { ++object.references; }

  explicit operator bool() const { return object_ != nullptr; }
  Object* operator->() const { return object_.get(); }
  Object& operator*() const { return *object_; }

 private:
  std::unique_ptr<Object, Release> object_;
};

template <class Object>
int close_object(fid* handle) {
  Object& object = object_of<Object>(handle);
  if constexpr (std::is_base_of_v<RefCounted, Object>) {
    if (object.references != 0) return -FI_EBUSY;
  }
  delete &object;
  return 0;
}

// Fills in the object's `fid` and passes ownership to the application, which must close it.
template <class Object>
int release_to_caller(std::unique_ptr<Object> object, size_t fclass, fi_ops& operations,
                      void* context, typename Object::Handle** out) {
  object->fid = {fclass, context, &operations};
  *out = object.release();
  return 0;
}

// Copies `text` into `buffer` and returns that, or returns `text` if there is no buffer, as
// libfabric's strerror calls do.
const char* copy_text(const char* text, char* buffer, size_t size);

}  // namespace xe::fi
