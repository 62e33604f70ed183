// Handles. Each is checked on every use, so a destroyed or foreign one is a violation, not a crash.
#pragma once

#include <memory>
#include <unordered_map>

#include "core/state.hpp"

namespace xe::sim {

// A derived type names its `Handle` type and gives a `kNoun` for messages.
struct Object {
  virtual ~Object() = default;
};

struct Objects : std::unordered_map<const void*, std::shared_ptr<Object>> {};

template <class T>
typename T::Handle handle_of(T& object) {
  return reinterpret_cast<typename T::Handle>(&object);
}

// Gives an object of the driver's own, such as a device, a handle for good.
template <class T>
typename T::Handle enrol(const std::shared_ptr<T>& object) {
  the<Objects>().emplace(object.get(), object);
  return handle_of(*object);
}

// Gives the application a handle that it must destroy.
template <class T>
void publish(const std::shared_ptr<T>& object, typename T::Handle* handle) {
  require(handle, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  *handle = enrol(object);
  ++counts().live_objects;
}

template <class T>
std::shared_ptr<T> find(typename T::Handle handle) {
  require(handle, ZE_RESULT_ERROR_INVALID_NULL_HANDLE);
  const auto found = the<Objects>().find(handle);
  auto object =
      found == the<Objects>().end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
  if (!object) reject(hex(address_of(handle)) + " is not a live " + T::kNoun);
  return object;
}

template <class T>
void destroy(typename T::Handle handle) {
  const auto object = find<T>(handle);
  the<Objects>().erase(handle);
  --counts().live_objects;
}

}  // namespace xe::sim
