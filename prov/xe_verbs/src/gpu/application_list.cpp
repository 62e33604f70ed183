#include "gpu/application_list.hpp"

#include <map>

#include "gpu/command_queues.hpp"
#include "gpu/driver.hpp"
#include "gpu/kernel.hpp"
#include "gpu/p2p_probe.hpp"
#include "gpu/postponed_frees.hpp"
#include "util/exceptions.hpp"

namespace xe::gpu {
namespace {

struct IdleEvents {
  std::mutex mutex;
  std::map<std::pair<Device*, ApplicationList::Signaller>, std::vector<ze_event_handle_t>> by_use;
};

IdleEvents& idle_events() {
  static IdleEvents& instance = *new IdleEvents;
  return instance;
}

}  // namespace

Result<std::unique_ptr<ApplicationList>> ApplicationList::open(Device& device, void* handle) {
  if (!device.queues().has_copy_engine()) {
    return fail(FI_EOPNOTSUPP, "{} has no copy engine to move data while the list waits",
                device.info().name);
  }
  // The compute engine fills a probe buffer, so that cannot wait until a peer asks for it.
  for (Device* owner : {&device, &device.first_tile()}) static_cast<void>(probe_buffer_of(*owner));
  return std::make_unique<ApplicationList>(device, static_cast<ze_command_list_handle_t>(handle));
}

Result<std::unique_ptr<ApplicationList::Event>> ApplicationList::make_event(Signaller signaller) {
  const auto own = [&](ze_event_handle_t handle) {
    return std::make_unique<Event>(*this, signaller, handle);
  };
  std::unique_lock lock(idle_events().mutex);
  auto& idle = idle_events().by_use[{&device_, signaller}];
  if (idle.empty()) {
    lock.unlock();
    return device_.queues().take_event().map(own);
  }
  const ze_event_handle_t handle = idle.back();
  idle.pop_back();
  lock.unlock();
  return own(handle);
}

Status ApplicationList::launch(Device& device, const fi_xe_verbs_launch& launch) {
  if (&device.first_tile() != &device_.first_tile()) {
    return fail(FI_EINVAL, "the buffer is on another GPU than the command list");
  }
  return append_kernel(device_, launch, handle_);
}

Status ApplicationList::check(const char* call, ze_result_t result) {
  if (result == ZE_RESULT_SUCCESS) return check_driver("the command list", failure_);
  // The driver reports the refusal of a banned queue as a lack of memory.
  if (XE_ZE_RESULT(zeDeviceGetStatus, handle_of(device_)) == ZE_RESULT_ERROR_DEVICE_LOST) {
    result = ZE_RESULT_ERROR_DEVICE_LOST;
  }
  failure_ = result;
  return fail_driver(call, result);
}

ApplicationList::Event::Event(ApplicationList& list, Signaller signaller, ze_event_handle_t handle)
    : list_(list),
      signaller_(signaller),
      handle_(handle),
      holds_list_(signaller == Signaller::host) {
  if (holds_list_) begin_list_wait();
}

void ApplicationList::Event::end_wait() {
  catch_to_errno([this] {
    if (std::exchange(holds_list_, false)) end_list_wait();
    return 0;
  });
}

ApplicationList::Event::~Event() {
  end_wait();
  if (list_.failure_ != ZE_RESULT_SUCCESS || !XE_ZE(zeEventHostReset, handle_)) return;
  catch_to_errno([this] {
    const std::lock_guard lock(idle_events().mutex);
    idle_events().by_use[{&list_.device_, signaller_}].push_back(handle_);
    return 0;
  });
}

// A barrier would not do for the signal. In an in-order list the driver may leave one out, and with
// it the flush of the GPU's caches that the event's host scope asks for.
Status ApplicationList::Event::append() {
  // A kernel that was started before a wait must not land behind it.
  if (signaller_ == Signaller::host) list_.device_.queues().launcher().await_added();
  const ze_result_t result =
      signaller_ == Signaller::list
          ? XE_ZE_RESULT(zeCommandListAppendSignalEvent, list_.handle_, handle_)
          : XE_ZE_RESULT(zeCommandListAppendWaitOnEvents, list_.handle_, 1, &handle_);
  appended_ = result == ZE_RESULT_SUCCESS;
  return list_.check("appending an event to the command list", result);
}

Status ApplicationList::Event::signal() {
  const ze_result_t result = XE_ZE_RESULT(zeEventHostSignal, handle_);
  end_wait();
  return list_.check("zeEventHostSignal", result);
}

// While the driver is turning an event into a counter, a query could take it for signalled.
Result<bool> ApplicationList::Event::is_signalled(std::chrono::nanoseconds timeout) {
  ze_result_t result = ZE_RESULT_NOT_READY;
  if (appended_) {
    result = timeout.count() == 0 ? XE_ZE_RESULT(zeEventQueryStatus, handle_)
                                  : XE_ZE_RESULT(zeEventHostSynchronize, handle_, timeout.count());
  }
  const bool pending = result == ZE_RESULT_NOT_READY;
  return list_.check("waiting for the command list", pending ? ZE_RESULT_SUCCESS : result).map([&] {
    return !pending;
  });
}

}  // namespace xe::gpu
