// The dma-buf descriptors that the driver gives out. Who closes them depends on its release.
#pragma once

#include "gpu/driver.hpp"

namespace xe::gpu {

// The two ways to a descriptor. Only the IPC handle can be put back, which lets the driver close
// its own descriptor; but its layout is private.
enum class Route { query, ipc_handle };

// A descriptor as the driver gave it.
class Loan {
 public:
  explicit Loan(const Driver& driver) : driver_(driver) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  Status take(Route route, const void* allocation) {
    return route == Route::query ? query(allocation) : get_handle(allocation);
  }

  int fd = -1;

 private:
  Status query(const void* allocation);
  Status get_handle(const void* allocation);

  const Driver& driver_;
  ze_ipc_mem_handle_t handle_{};
  bool has_handle_ = false;
};

struct Habits {
  Route route = Route::query;
  bool caller_closes = false;  // The oldest drivers open a new descriptor at each request.
  // Later ones, until 23.17, keep one for each allocation and do not close it even at the free.
  bool never_closes = false;

  // Whether an export leaves a descriptor open in the driver.
  bool driver_keeps_descriptor() const {
    return !caller_closes && (route == Route::query || level_zero.zeMemPutIpcHandle == nullptr);
  }
};

// Found by a trial, once for each driver.
Result<Habits> habits_of(Device& device);

}  // namespace xe::gpu
