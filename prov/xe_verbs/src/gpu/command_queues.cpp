#include "gpu/command_queues.hpp"

#include <optional>
#include <thread>
#include <utility>

#include "common/bytes.hpp"
#include "common/thread.hpp"
#include "gpu/describe.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

constexpr uint32_t kEventsInPool = 64;

// A list that would replay a copy is replaced while at least half of its 1 MiB command buffer is
// free. A copy takes less than 1 KiB of it for each blit of the largest size. Resetting the list
// would not do, since the driver goes on from its old offset.
constexpr size_t kBlitsInList = 512;
constexpr size_t kLargestBlit = 256 * kMiB;

// Polling an event never reports a hang: Intel's driver looks for one only after 500 ms within one
// wait. So a command that has been running for long is also waited for, on a thread of its own.
// zeDeviceGetStatus would not do, since drivers before 23.30 lack it.
constexpr std::chrono::seconds kHangCheckDelay{1};
constexpr std::chrono::seconds kHangCheckPeriod{3};
constexpr uint64_t kHangCheckNanoseconds = 700'000'000;

Failure fail_lost() { return fail_driver("submitting to the GPU", ZE_RESULT_ERROR_DEVICE_LOST); }

using QueueGroup = ze_command_queue_group_properties_t;

Result<std::vector<QueueGroup>> groups_of(const Device& device) {
  return list_all<std::vector<QueueGroup>>(
      described<QueueGroup>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES),
      [&](uint32_t* count, QueueGroup* items) {
        return XE_ZE(zeDeviceGetCommandQueueGroupProperties, handle_of(device), count, items);
      });
}

std::optional<uint32_t> find_group(const std::vector<QueueGroup>& groups, bool computes) {
  for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
    const auto flags = groups[ordinal].flags;
    if (bool(flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != computes) continue;
    if (computes || (flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY)) return ordinal;
  }
  return std::nullopt;
}

}  // namespace

// One submitted copy or kernel. It reports an error only once the device has stopped using the
// memory, or is lost.
class CommandQueues::Command final : public Work {
 public:
  Command(CommandQueues& queues, List& list, Held held)
      : queues_(queues), list_(list), held_(std::move(held)) {}
  ~Command() override { settle(); }

  // The engine runs a few more instructions of a list after its last event. So the first command of
  // a list also keeps the one that it replaces, which ran on the same engine.
  void start(ze_event_handle_t event) {
    event_ = event;
    handles_ = {list_.handle, std::move(list_.replaced)};
  }

  Result<bool> done() override {
    if (event_ != nullptr) {
      const ze_result_t result = XE_ZE_RESULT(zeEventQueryStatus, event_);
      if (result == ZE_RESULT_NOT_READY && !list_.hung) {
        check_for_hang();
        return false;
      }
      if (result == ZE_RESULT_SUCCESS) end(result);
    }
    if (auto waited = wait(); !waited) return fail(waited);
    return true;
  }

  Status wait() override {
    settle();
    return check_driver("waiting for the GPU", result_);
  }

 private:
  // The commands of a list hang together, so one check at a time serves them all.
  void check_for_hang() {
    const auto now = Clock::now();
    if (check_due_ == Clock::time_point{}) check_due_ = now + kHangCheckDelay;
    if (now < check_due_) return;
    check_due_ = now + kHangCheckPeriod;
    auto due = list_.next_hang_check.load();
    if (now < due || !list_.next_hang_check.compare_exchange_strong(due, check_due_)) return;
    end_hang_check();
    try {
      hang_check_ = start_thread("xe_verbs_hang", [this] { wait_for_hang(); });
    } catch (const std::system_error&) {
      wait_for_hang();
    }
  }

  void wait_for_hang() {
    const auto result = XE_ZE_RESULT(zeEventHostSynchronize, event_, kHangCheckNanoseconds);
    if (result == ZE_RESULT_ERROR_DEVICE_LOST) list_.hung = true;
  }

  void end_hang_check() noexcept {
    if (hang_check_.joinable()) hang_check_.join();
  }

  void settle() noexcept {
    if (event_ == nullptr) return;
    if (list_.hung) return end(ZE_RESULT_ERROR_DEVICE_LOST);
    ze_result_t result = XE_ZE_RESULT(zeEventHostSynchronize, event_, UINT64_MAX);
    if (result != ZE_RESULT_SUCCESS && result != ZE_RESULT_ERROR_DEVICE_LOST) {
      while ((result = XE_ZE_RESULT(zeEventQueryStatus, event_)) == ZE_RESULT_NOT_READY) {
        std::this_thread::yield();
      }
    }
    end(result);
  }

  // An event in an unknown state is never used again.
  void end(ze_result_t result) noexcept {
    end_hang_check();
    result_ = result;
    if (result == ZE_RESULT_ERROR_DEVICE_LOST) list_.hung = true;
    if (result == ZE_RESULT_SUCCESS &&
        XE_ZE_RESULT(zeEventHostReset, event_) == ZE_RESULT_SUCCESS) {
      queues_.return_event(event_);
    }
    event_ = nullptr;
  }

  CommandQueues& queues_;
  List& list_;
  Held held_;
  std::array<ListHandle, 2> handles_;
  Clock::time_point check_due_;        // Set by the first poll that finds the command running.
  std::thread hang_check_;             // Waits on the event, so it ends before the event is reused.
  ze_event_handle_t event_ = nullptr;  // Set while the command runs.
  ze_result_t result_ = ZE_RESULT_SUCCESS;
};

Result<std::unique_ptr<Work>> CommandQueues::submit(QueueKind kind, const Append& append, Held held,
                                                    size_t size) {
  List& list = lists_[kind];
  if (list.hung) return fail_lost();
  auto command = std::make_unique<Command>(*this, list, std::move(held));
  const std::lock_guard lock(list.mutex);
  if (list.handle == nullptr || (list.replays && list.blits >= kBlitsInList)) {
    if (auto created = create_list(kind); !created) return fail(created);
  }
  const auto event = take_event();
  if (!event) return fail(event);
  if (auto appended = append(list.handle.get(), *event); !appended) {
    return_event(*event);
    // The driver reports the refusal of a banned queue as a lack of memory.
    const auto status = XE_ZE_RESULT(zeDeviceGetStatus, handle_of(device_));
    return status == ZE_RESULT_ERROR_DEVICE_LOST ? fail_lost() : fail(appended);
  }
  list.blits += 1 + size / kLargestBlit;
  command->start(*event);
  return command;
}

Result<std::unique_ptr<Work>> CommandQueues::copy(QueueKind kind, void* to, const void* from,
                                                  size_t size, Held held) {
  const auto append = [&](ze_command_list_handle_t list, ze_event_handle_t event) {
    return XE_ZE(zeCommandListAppendMemoryCopy, list, to, from, size, event, 0, nullptr);
  };
  return submit(kind, std::cref(append), std::move(held), size);
}

bool CommandQueues::has_copy_engine() const {
  const auto groups = groups_of(device_);
  return groups && find_group(*groups, false);
}

Status CommandQueues::create_list(QueueKind kind) {
  const auto groups = groups_of(device_);
  if (!groups) return fail(groups);
  auto ordinal = find_group(*groups, kind == compute);
  if (!ordinal) ordinal = find_group(*groups, true);
  if (!ordinal) return fail(FI_EOPNOTSUPP, "the GPU has no command queue");

  auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  queue.ordinal = *ordinal;
  queue.index = kind == compute ? 0 : kind % std::max((*groups)[*ordinal].numQueues, 1U);
  queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
  ze_command_list_handle_t handle = nullptr;
  auto created = XE_ZE(zeCommandListCreateImmediate, device_.driver().context, handle_of(device_),
                       &queue, &handle);
  if (!created) return created;
  List& list = lists_[kind];
  ListHandle fresh(handle, [&list](ze_command_list_handle_t old) {
    if (!list.hung) static_cast<void>(XE_ZE(zeCommandListDestroy, old));
  });
  list.replaced = std::exchange(list.handle, std::move(fresh));
  list.blits = 0;
  list.replays = device_.driver().replays_copies() && ordinal == find_group(*groups, false);
  return {};
}

Result<ze_event_handle_t> CommandQueues::take_event() {
  const std::lock_guard lock(events_mutex_);
  ze_event_handle_t event = nullptr;
  if (!idle_events_.empty()) {
    event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }
  if (unused_in_pool_ == 0) {
    // The room is reserved here so that return_event, which destructors call, never allocates.
    idle_events_.reserve(idle_events_.capacity() + kEventsInPool);
    auto pool = described<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    pool.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool.count = kEventsInPool;
    ze_device_handle_t device = handle_of(device_);
    auto created = XE_ZE(zeEventPoolCreate, device_.driver().context, &pool, 1, &device, &pool_);
    if (!created) return fail(created);
    unused_in_pool_ = kEventsInPool;
  }
  auto description = described<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
  description.index = kEventsInPool - unused_in_pool_;
  // Host scope flushes the GPU's caches, which is what a NIC and other devices need too.
  description.signal = ZE_EVENT_SCOPE_FLAG_HOST;
  description.wait = ZE_EVENT_SCOPE_FLAG_HOST;
  if (auto made = XE_ZE(zeEventCreate, pool_, &description, &event); !made) return fail(made);
  --unused_in_pool_;
  return event;
}

void CommandQueues::return_event(ze_event_handle_t event) {
  const std::lock_guard lock(events_mutex_);
  idle_events_.push_back(event);
}

}  // namespace xe::gpu
