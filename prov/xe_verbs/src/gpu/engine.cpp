#include "gpu/engine.hpp"

#include <optional>
#include <thread>

#include "gpu/describe.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

constexpr uint32_t kEventsInPool = 64;

using QueueGroup = ze_command_queue_group_properties_t;

std::optional<uint32_t> find_group(const std::vector<QueueGroup>& groups, bool computes) {
  for (uint32_t ordinal = 0; ordinal < groups.size(); ++ordinal) {
    const auto flags = groups[ordinal].flags;
    if (bool(flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) != computes) continue;
    if (computes || (flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY)) return ordinal;
  }
  return std::nullopt;
}

}  // namespace

// An error is reported only once the device has let go of the memory, or is lost.
class Engine::Command final : public Work {
 public:
  Command(Engine& engine, Held held) : engine_(engine), held_(std::move(held)) {}
  ~Command() override { settle(); }

  void start(ze_event_handle_t event) { event_ = event; }

  Result<bool> done() override {
    if (event_ != nullptr) {
      const ze_result_t result = XE_ZE_RESULT(zeEventQueryStatus, event_);
      if (result == ZE_RESULT_NOT_READY) return false;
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
  void settle() noexcept {
    if (event_ == nullptr) return;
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
    result_ = result;
    if (result == ZE_RESULT_SUCCESS &&
        XE_ZE_RESULT(zeEventHostReset, event_) == ZE_RESULT_SUCCESS) {
      engine_.return_event(event_);
    }
    event_ = nullptr;
  }

  Engine& engine_;
  Held held_;
  ze_event_handle_t event_ = nullptr;  // Set while the command runs.
  ze_result_t result_ = ZE_RESULT_SUCCESS;
};

Result<std::unique_ptr<Work>> Engine::submit(Lane lane, const Append& append, Held held) {
  auto command = std::make_unique<Command>(*this, std::move(held));
  List& list = lists_[lane];
  const std::lock_guard lock(list.mutex);
  if (list.handle == nullptr) {
    if (auto created = create_list(lane); !created) return fail(created);
  }
  const auto event = take_event();
  if (!event) return fail(event);
  if (auto appended = append(list.handle, *event); !appended) {
    return_event(*event);
    return fail(appended);
  }
  command->start(*event);
  return command;
}

Result<std::unique_ptr<Work>> Engine::copy(Lane lane, void* to, const void* from, size_t size,
                                           Held held) {
  const auto append = [&](ze_command_list_handle_t list, ze_event_handle_t event) {
    return XE_ZE(zeCommandListAppendMemoryCopy, list, to, from, size, event, 0, nullptr);
  };
  return submit(lane, std::cref(append), std::move(held));
}

Status Engine::create_list(Lane lane) {
  const auto groups = list_all<std::vector<QueueGroup>>(
      described<QueueGroup>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES),
      [&](uint32_t* count, QueueGroup* items) {
        return XE_ZE(zeDeviceGetCommandQueueGroupProperties, handle_of(device_), count, items);
      });
  if (!groups) return fail(groups);
  auto ordinal = find_group(*groups, lane == compute);
  if (!ordinal) ordinal = find_group(*groups, true);
  if (!ordinal) return fail(FI_EOPNOTSUPP, "the GPU has no command queue");

  auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  queue.ordinal = *ordinal;
  queue.index = lane == compute ? 0 : lane % std::max((*groups)[*ordinal].numQueues, 1U);
  queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
  ze_command_list_handle_t list = nullptr;
  auto created = XE_ZE(zeCommandListCreateImmediate, device_.driver().context, handle_of(device_),
                       &queue, &list);
  if (created) lists_[lane].handle = list;
  return created;
}

Result<ze_event_handle_t> Engine::take_event() {
  const std::lock_guard lock(events_mutex_);
  ze_event_handle_t event = nullptr;
  if (!idle_events_.empty()) {
    event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }
  if (unused_in_pool_ == 0) {
    // So that return_event never allocates.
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

void Engine::return_event(ze_event_handle_t event) {
  const std::lock_guard lock(events_mutex_);
  idle_events_.push_back(event);
}

}  // namespace xe::gpu
