// Command lists and queues.
#include "api/entry.hpp"
#include "api/handles.hpp"
#include "run/commands.hpp"

namespace xe::sim {
namespace {

// Flags of API 1.7 and 1.9.
constexpr uint32_t kQueueInOrder = 1U << 1;
constexpr uint32_t kListInOrder = 1U << 3;

struct Queue : Object {
  using Handle = ze_command_queue_handle_t;
  static constexpr const char* kNoun = "command queue";

  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
  bool synchronous = false;

  // A copy engine does one thing at a time. The compute engine overlaps whatever it may.
  Queue(const Device& device, const ze_command_queue_desc_t& descriptor)
      : synchronous(descriptor.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS) {
    require(descriptor.ordinal < device.queue_groups() &&
            descriptor.index < Device::queues_in(descriptor.ordinal));
    stream->in_order = descriptor.ordinal != 0 || (descriptor.flags & kQueueInOrder);
    stream->executor = backing().open_executor();
  }

  ze_result_t wait(uint64_t timeout) const {
    return wait_until([kept = stream] { return kept->idle(); }, timeout);
  }

  void finish_if_synchronous() const {
    if (!synchronous) return;
    const ze_result_t result = wait(UINT64_MAX);
    require(result == ZE_RESULT_SUCCESS, result);
  }

  void check_idle() const {
    if (!stream->idle() && !is_device_lost()) {
      violation("a command list or queue is destroyed before its commands have completed");
    }
  }
};

struct List : Object {
  using Handle = ze_command_list_handle_t;
  static constexpr const char* kNoun = "command list";

  Device* device = nullptr;
  bool computes = false;
  std::unique_ptr<Queue> immediate;
  std::vector<Command> recorded;
  bool in_order = false;
  bool closed = false;
  size_t submitted = 0;  // A reset does not lower it.
};

std::shared_ptr<List> new_list(ze_context_handle_t context, ze_device_handle_t device,
                               uint32_t ordinal) {
  auto list = std::make_shared<List>();
  list->device = find<Device>(device).get();
  require(list->device->driver == find<Context>(context)->driver);
  require(ordinal < list->device->queue_groups());
  list->computes = ordinal == 0;
  return list;
}

void create_list(ze_context_handle_t context, ze_device_handle_t device,
                 const ze_command_list_desc_t* descriptor, ze_command_list_handle_t* handle) {
  const auto list = new_list(context, device, given(descriptor).commandQueueGroupOrdinal);
  list->in_order = (descriptor->flags & kListInOrder) != 0;
  publish(list, handle);
}

void create_immediate(ze_context_handle_t context, ze_device_handle_t device,
                      const ze_command_queue_desc_t* descriptor, ze_command_list_handle_t* handle) {
  const auto list = new_list(context, device, given(descriptor).ordinal);
  list->immediate = std::make_unique<Queue>(*list->device, *descriptor);
  publish(list, handle);
}

void destroy_list(ze_command_list_handle_t handle) {
  if (const auto& queue = find<List>(handle)->immediate) queue->check_idle();
  destroy<List>(handle);
}

void close_list(ze_command_list_handle_t handle) { find<List>(handle)->closed = true; }

void reset_list(ze_command_list_handle_t handle) {
  const auto list = find<List>(handle);
  list->recorded.clear();
  list->closed = false;
}

ze_result_t synchronize_list(ze_command_list_handle_t handle, uint64_t timeout) {
  const auto list = find<List>(handle);
  require(list->immediate != nullptr);
  return list->immediate->wait(timeout);
}

// Intel's driver takes the kernel's refusal of a banned queue for a lack of memory.
void refuse_if_lost() { require(!is_device_lost(), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY); }

// An old driver never empties the command buffer of an asynchronous list on a copy engine. Once the
// buffer is full, each new command runs the buffer's first one again.
void count_submission(List& list) {
  constexpr size_t kCommandsInBuffer = 5000;
  if (!list.device->driver->replays_copies() || list.computes || list.immediate->synchronous)
    return;
  if (++list.submitted > kCommandsInBuffer) {
    violation("this release runs the first command of a long asynchronous copy list again");
  }
}

// Without direct submission, Linux blocks a submission while the engine's ring is full.
void wait_for_room(const List& list) {
  if (!list.computes || !settings().ring) return;
  wait_until([] { return counts().pending < *settings().ring; }, UINT64_MAX);
}

void append(List& list, Command command, ze_event_handle_t signal, uint32_t wait_count,
            ze_event_handle_t* waits) {
  refuse_if_lost();
  require(wait_count == 0 || waits, ZE_RESULT_ERROR_INVALID_SIZE);
  if (signal) command.signal = find<Event>(signal)->signal;
  for (uint32_t i = 0; i < wait_count; ++i) command.waits.push_back(find<Event>(waits[i])->signal);
  if (list.immediate) {
    count_submission(list);
    wait_for_room(list);
    submit(list.immediate->stream, std::move(command));
    list.immediate->finish_if_synchronous();
    return;
  }
  if (list.closed) reject("a command is appended to a closed list");
  if (list.in_order) list.recorded.emplace_back();
  list.recorded.push_back(std::move(command));
}

void append_copy(ze_command_list_handle_t handle, void* to, const void* from, size_t size,
                 ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  const auto list = find<List>(handle);
  append(*list, copy_command(*list->device, to, from, size), signal, wait_count, waits);
}

void append_copy_from_context(ze_command_list_handle_t list, void* to, ze_context_handle_t,
                              const void* from, size_t size, ze_event_handle_t signal,
                              uint32_t wait_count, ze_event_handle_t* waits) {
  append_copy(list, to, from, size, signal, wait_count, waits);
}

void append_region(ze_command_list_handle_t handle, void* to, const ze_copy_region_t* to_region,
                   uint32_t to_pitch, uint32_t to_slice_pitch, const void* from,
                   const ze_copy_region_t* from_region, uint32_t from_pitch,
                   uint32_t from_slice_pitch, ze_event_handle_t signal, uint32_t wait_count,
                   ze_event_handle_t* waits) {
  const auto list = find<List>(handle);
  const Box target{to, given(to_region), to_pitch, to_slice_pitch};
  const Box source{from, given(from_region), from_pitch, from_slice_pitch};
  append(*list, region_command(*list->device, target, source), signal, wait_count, waits);
}

void append_fill(ze_command_list_handle_t handle, void* to, const void* pattern,
                 size_t pattern_size, size_t size, ze_event_handle_t signal, uint32_t wait_count,
                 ze_event_handle_t* waits) {
  const auto list = find<List>(handle);
  require(pattern_size <= (list->computes ? 128 : 1), ZE_RESULT_ERROR_INVALID_SIZE);
  const std::span bytes(static_cast<const std::byte*>(pattern), pattern_size);
  append(*list, fill_command(*list->device, to, bytes, size), signal, wait_count, waits);
}

void append_kernel(ze_command_list_handle_t handle, ze_kernel_handle_t kernel,
                   const ze_group_count_t* groups, ze_event_handle_t signal, uint32_t wait_count,
                   ze_event_handle_t* waits) {
  const auto list = find<List>(handle);
  const auto prepared = find<Kernel>(kernel);
  Launch launch = prepared->launch;
  const std::string name = launch.program->kernels[launch.kernel].name;
  if (!list->computes) reject(name + " is launched on a copy engine");
  for (const auto& argument : launch.arguments) {
    if (argument.empty()) reject(name + " is launched before all its arguments are set");
  }
  launch.groups = {given(groups).groupCountX, groups->groupCountY, groups->groupCountZ};
  if (std::ranges::count(launch.groups, 0U) != 0) reject(name + " is launched with no groups");
  require(!launch.program->is_lowered || launch.is_linear(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  append(*list, kernel_command(*list->device, std::move(launch), prepared->indirect), signal,
         wait_count, waits);
}

void append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal, uint32_t wait_count,
                    ze_event_handle_t* waits) {
  append(*find<List>(list), {}, signal, wait_count, waits);
}

void append_range_barrier(ze_command_list_handle_t list, uint32_t, const size_t*, const void**,
                          ze_event_handle_t signal, uint32_t wait_count, ze_event_handle_t* waits) {
  append_barrier(list, signal, wait_count, waits);
}

void append_signal(ze_command_list_handle_t list, ze_event_handle_t event) {
  append_barrier(list, event, 0, nullptr);
}

void append_wait(ze_command_list_handle_t list, uint32_t count, ze_event_handle_t* events) {
  append_barrier(list, nullptr, count, events);
}

void append_reset(ze_command_list_handle_t list, ze_event_handle_t event) {
  Command command;
  command.work = [signal = find<Event>(event)->signal](Executor&) { signal->set = false; };
  append(*find<List>(list), std::move(command), nullptr, 0, nullptr);
}

void append_prefetch(ze_command_list_handle_t list, const void*, size_t) { find<List>(list); }

void append_advice(ze_command_list_handle_t list, ze_device_handle_t, const void*, size_t,
                   ze_memory_advice_t) {
  find<List>(list);
}

void create_queue(ze_context_handle_t, ze_device_handle_t device,
                  const ze_command_queue_desc_t* descriptor, ze_command_queue_handle_t* handle) {
  publish(std::make_shared<Queue>(*find<Device>(device), given(descriptor)), handle);
}

void destroy_queue(ze_command_queue_handle_t handle) {
  find<Queue>(handle)->check_idle();
  destroy<Queue>(handle);
}

void execute(ze_command_queue_handle_t handle, uint32_t count, ze_command_list_handle_t* lists,
             ze_fence_handle_t fence) {
  const auto queue = find<Queue>(handle);
  refuse_if_lost();
  // SYCL resets a fence once it has seen the events of all its commands.
  Command last;
  last.is_late = false;
  if (fence) last.signal = find<Fence>(fence)->signal;
  for (uint32_t i = 0; i < count; ++i) {
    const auto list = find<List>(lists[i]);
    if (!list->closed) reject("a command list is executed before it is closed");
    for (const Command& command : list->recorded) submit(queue->stream, command);
  }
  submit(queue->stream, std::move(last));
  queue->finish_if_synchronous();
}

ze_result_t synchronize_queue(ze_command_queue_handle_t handle, uint64_t timeout) {
  return find<Queue>(handle)->wait(timeout);
}

}  // namespace

TABLE(zeGetCommandListProcAddrTable, ze_command_list_dditable_t) {
  table.pfnCreate = ENTRY(zeCommandListCreate, create_list);
  table.pfnCreateImmediate = ENTRY(zeCommandListCreateImmediate, create_immediate);
  table.pfnDestroy = ENTRY(zeCommandListDestroy, destroy_list);
  table.pfnClose = ENTRY(zeCommandListClose, close_list);
  table.pfnReset = ENTRY(zeCommandListReset, reset_list);
  table.pfnAppendMemoryCopy = ENTRY(zeCommandListAppendMemoryCopy, append_copy);
  table.pfnAppendMemoryCopyFromContext =
      ENTRY(zeCommandListAppendMemoryCopyFromContext, append_copy_from_context);
  table.pfnAppendMemoryCopyRegion = ENTRY(zeCommandListAppendMemoryCopyRegion, append_region);
  table.pfnAppendMemoryFill = ENTRY(zeCommandListAppendMemoryFill, append_fill);
  table.pfnAppendLaunchKernel = ENTRY(zeCommandListAppendLaunchKernel, append_kernel);
  table.pfnAppendBarrier = ENTRY(zeCommandListAppendBarrier, append_barrier);
  table.pfnAppendMemoryRangesBarrier =
      ENTRY(zeCommandListAppendMemoryRangesBarrier, append_range_barrier);
  table.pfnAppendSignalEvent = ENTRY(zeCommandListAppendSignalEvent, append_signal);
  table.pfnAppendWaitOnEvents = ENTRY(zeCommandListAppendWaitOnEvents, append_wait);
  table.pfnAppendEventReset = ENTRY(zeCommandListAppendEventReset, append_reset);
  table.pfnAppendMemoryPrefetch = ENTRY(zeCommandListAppendMemoryPrefetch, append_prefetch);
  table.pfnAppendMemAdvise = ENTRY(zeCommandListAppendMemAdvise, append_advice);
  set_later_slot(version, table, 6, 28, ENTRY(zeCommandListHostSynchronize, synchronize_list));
}

TABLE(zeGetCommandQueueProcAddrTable, ze_command_queue_dditable_t) {
  table.pfnCreate = ENTRY(zeCommandQueueCreate, create_queue);
  table.pfnDestroy = ENTRY(zeCommandQueueDestroy, destroy_queue);
  table.pfnExecuteCommandLists = ENTRY(zeCommandQueueExecuteCommandLists, execute);
  table.pfnSynchronize = ENTRY(zeCommandQueueSynchronize, synchronize_queue);
}

}  // namespace xe::sim
