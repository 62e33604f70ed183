// Copies to, from and between devices.
#pragma once

#include <memory>

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

// A copy or kernel in flight. Destroying it waits until the device has let go of the memory.
class Work {
 public:
  virtual ~Work() = default;

  // Polls without blocking. It returns true once the result is visible to the host, the GPU and the
  // NIC.
  virtual Result<bool> done() = 0;
  virtual Status wait() = 0;
};

// Copies `from.size` bytes with a copy engine. At least one side is not on the host. Copies finish
// in any order. Between devices with no working peer access the bytes pass through host memory,
// which counts as staging.
Result<std::unique_ptr<Work>> start_copy(const Span& to, const Span& from);

// Reads through a mapping are slow, so larger ones go to a copy engine. MPICH sets the same limit
// for Intel GPUs, in MPIR_CVAR_GPU_FAST_COPY_MAX_SIZE.
constexpr size_t kMaxMappedRead = 4096;

// These copy between host memory and a device span through the cached CPU mapping, with no driver
// call. They return false, having done nothing, if there is no mapping. Written bytes are visible
// to the GPU on return.
bool read_mapped(void* to, const Span& from);
bool write_mapped(const Span& to, const void* from);

// Returns the span's address in its CPU mapping, which is valid while the DeviceAllocation is
// referred to. query_pointer() treats that address as the device memory itself.
Result<std::byte*> map_alias(const Span& memory);

// Makes stores through a mapping visible to the GPU.
void flush_mapped(const void* written, size_t size);

}  // namespace xe::gpu
