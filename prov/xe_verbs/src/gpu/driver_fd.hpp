// The dma-buf descriptors that the driver gives out. Who closes them depends on its release.
#pragma once

#include "gpu/driver.hpp"

namespace xe::gpu {

// There are two ways to get a descriptor. Only the IPC handle can be put back, which lets the
// driver close its own descriptor; but its layout is private, so a probe checks it.
enum class ExportMethod { query, ipc_handle };

// A descriptor as the driver gave it. The destructor puts the IPC handle back, if there was one.
class DriverFd {
 public:
  explicit DriverFd(const Driver& driver) : driver_(driver) {}
  DriverFd(const DriverFd&) = delete;
  DriverFd& operator=(const DriverFd&) = delete;
  ~DriverFd();

  Status take(ExportMethod method, const void* allocation) {
    return method == ExportMethod::query ? query(allocation) : get_handle(allocation);
  }

  int fd = -1;

 private:
  Status query(const void* allocation);
  Status get_handle(const void* allocation);

  const Driver& driver_;
  ze_ipc_mem_handle_t handle_{};
  bool has_handle_ = false;
};

struct DriverQuirks {
  ExportMethod method = ExportMethod::query;
  bool caller_closes = false;  // The oldest drivers open a new descriptor at each request.
  // Later ones, until 23.17, keep one for each allocation and do not close it even at the free.
  bool never_closes = false;

  // Whether an export leaves a descriptor open in the driver.
  bool driver_keeps_descriptor() const {
    return !caller_closes &&
           (method == ExportMethod::query || level_zero.zeMemPutIpcHandle == nullptr);
  }
};

// Probes each driver once, and returns the result from then on.
Result<DriverQuirks> quirks_of(Device& device);

}  // namespace xe::gpu
