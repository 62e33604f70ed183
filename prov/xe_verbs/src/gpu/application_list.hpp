// An application's in-order immediate command list, in which the MPI glue puts events and kernels.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <atomic>
#include <chrono>
#include <memory>

#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"

namespace xe::gpu {

// One thread at a time appends to it. It outlives its events, and never destroys the list.
//
// While the list waits for the host, so does every list of this process on the same compute engine,
// since Intel's driver gives them one ring. What ends the wait must need only the copy engines.
class ApplicationList {
 public:
  // Intel's driver turns an event that an in-order list signals into a counter, which the host
  // cannot signal. So an event keeps its signaller for ever.
  enum class Signaller { list, host };

  class Event {
   public:
    Event(ApplicationList& list, Signaller signaller, ze_event_handle_t handle);
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    // The list must be past it, or have failed.
    ~Event();

    // Has the list signal it, or wait for the host to.
    Status append();
    // Any thread may call these two, even before `append`.
    Status signal();
    // Only a call that has a timeout can notice a hung GPU.
    Result<bool> is_signalled(std::chrono::nanoseconds timeout);

   private:
    void end_wait();

    ApplicationList& list_;
    Signaller signaller_;
    ze_event_handle_t handle_;
    std::atomic<bool> appended_{false};
    bool holds_list_;  // The host has yet to signal it.
  };

  static Result<std::unique_ptr<ApplicationList>> open(Device& device, void* handle);
  ApplicationList(Device& device, ze_command_list_handle_t handle)
      : device_(device), handle_(handle) {
    ++open_count_;
  }
  ApplicationList(const ApplicationList&) = delete;
  ApplicationList& operator=(const ApplicationList&) = delete;
  ~ApplicationList() { --open_count_; }

  // While there is one, frees are postponed; see postponed_frees.hpp.
  static bool any_is_open() { return open_count_ != 0; }

  Result<std::unique_ptr<Event>> make_event(Signaller signaller);
  Status launch(Device& device, const fi_xe_verbs_launch& launch);

 private:
  // After one failure it is unknown where the list is, so all that follows fails too.
  Status check(const char* call, ze_result_t result);

  static inline std::atomic<int> open_count_{0};

  Device& device_;
  ze_command_list_handle_t handle_;
  std::atomic<ze_result_t> failure_{ZE_RESULT_SUCCESS};
};

// While this is set, the thread's launches through the process ops go to that list.
inline constinit thread_local ApplicationList* list_for_launches = nullptr;

}  // namespace xe::gpu
