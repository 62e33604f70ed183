#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "common/error.hpp"

namespace xe::gpu {

class Device;

// One piece of device storage: an allocation, the whole pool that it was cut from, or a mapping of
// virtual memory. The cache lets go of it when it is idle or stale; it lasts while a Span refers
// to it.
class DeviceAllocation {
 public:
  virtual ~DeviceAllocation() = default;

  // Null only for an adopted dma-buf on a machine with no GPU.
  virtual Device* device() const = 0;

  // Whether this is a dma-buf that the application gave us and Level Zero did not allocate. The
  // kernel may be free to move such a buffer out of GPU memory.
  virtual bool foreign() const = 0;

  // A dma-buf that holds the storage's plain bytes, from base() on. The DeviceAllocation owns the
  // descriptor. The cause of a failure (compressed, split over tiles, shared) is a fixed phrase.
  virtual Result<int> dmabuf() = 0;

  // Whether it stands for several adjacent mappings of virtual memory. It then has no dma-buf, and
  // first_mapping() leads to those of the mappings.
  virtual bool spans_mappings() const = 0;

  // Valid once dmabuf() has succeeded.
  virtual std::byte* base() const = 0;
  virtual size_t size() const = 0;

  // What a higher layer keeps for as long as the storage is cached, such as a NIC registration:
  // made on first use for each key, and destroyed with the DeviceAllocation, on any thread.
  using Attach = std::function<Result<std::shared_ptr<void>>()>;
  virtual Result<std::shared_ptr<void>> attachment(const void* key, const Attach& make) = 0;
};

}  // namespace xe::gpu
