// A range of memory together with what kind it is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace xe::gpu {

class DeviceAllocation;

enum class Kind : uint8_t { host, host_usm, shared_usm, device };

struct Span {
  std::byte* address = nullptr;  // The CPU must never dereference it for device memory.
  size_t size = 0;
  Kind kind = Kind::host;
  // It is null exactly when the span is on the host.
  std::shared_ptr<DeviceAllocation> allocation;

  // Whether the CPU and the kernel may use the address. Shared USM migrates on a fault that only
  // user code can take, so it counts as device memory that cannot be exported.
  bool on_host() const { return kind <= Kind::host_usm; }

  Span part(size_t offset, size_t length) const {
    return {address + offset, length, kind, allocation};
  }
};

inline Span host_span(const void* address, size_t size) {
  return {static_cast<std::byte*>(const_cast<void*>(address)), size, Kind::host, nullptr};
}

}  // namespace xe::gpu
