// Events and fences.
#include "api/entry.hpp"
#include "api/handles.hpp"

namespace xe::sim {
namespace {

struct EventPool : Object {
  using Handle = ze_event_pool_handle_t;
  static constexpr const char* kNoun = "event pool";

  uint32_t size = 0;
  bool has_timestamps = false;
};

void create_pool(ze_context_handle_t context, const ze_event_pool_desc_t* descriptor, uint32_t,
                 ze_device_handle_t*, ze_event_pool_handle_t* handle) {
  find<Context>(context);
  auto pool = std::make_shared<EventPool>();
  pool->size = given(descriptor).count;
  pool->has_timestamps = (descriptor->flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP) != 0;
  require(pool->size != 0, ZE_RESULT_ERROR_INVALID_SIZE);
  publish(pool, handle);
}

void create_event(ze_event_pool_handle_t pool, const ze_event_desc_t* descriptor,
                  ze_event_handle_t* handle) {
  const auto owner = find<EventPool>(pool);
  require(given(descriptor).index < owner->size);
  const auto event = std::make_shared<Event>();
  event->has_timestamps = owner->has_timestamps;
  publish(event, handle);
}

void create_fence(ze_command_queue_handle_t, const ze_fence_desc_t* descriptor,
                  ze_fence_handle_t* handle) {
  auto fence = std::make_shared<Fence>();
  fence->signal->set = (given(descriptor).flags & ZE_FENCE_FLAG_SIGNALED) != 0;
  publish(fence, handle);
}

template <class T>
Signal& at_rest(typename T::Handle handle, const char* deed) {
  Signal& signal = *find<T>(handle)->signal;
  if (signal.promised != 0 && !is_device_lost()) {
    violation(std::string("an event or fence is ") + deed + " before its command has completed");
  }
  return signal;
}

template <class T>
void destroy_at_rest(typename T::Handle handle) {
  at_rest<T>(handle, "destroyed");
  destroy<T>(handle);
}

template <class T>
void reset(typename T::Handle handle) {
  at_rest<T>(handle, "reset").set = false;
}

template <class T>
ze_result_t synchronize(typename T::Handle handle, uint64_t timeout) {
  return wait_until([signal = find<T>(handle)->signal] { return signal->set; }, timeout);
}

template <class T>
ze_result_t query(typename T::Handle handle) {
  return synchronize<T>(handle, 0);
}

ze_result_t query_timestamps(ze_event_handle_t handle, ze_kernel_timestamp_result_t* times) {
  const auto event = find<Event>(handle);
  require(event->has_timestamps, ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT);
  require(times, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  const ze_result_t result = query<Event>(handle);
  if (result == ZE_RESULT_SUCCESS)
    times->global = times->context = {event->signal->started, event->signal->ended};
  return result;
}

void signal_from_host(ze_event_handle_t handle) {
  find<Event>(handle)->signal->set = true;
  wake_engine();
}

}  // namespace

TABLE(zeGetEventPoolProcAddrTable, ze_event_pool_dditable_t) {
  table.pfnCreate = ENTRY(zeEventPoolCreate, create_pool);
  table.pfnDestroy = ENTRY(zeEventPoolDestroy, destroy<EventPool>);
}

TABLE(zeGetEventProcAddrTable, ze_event_dditable_t) {
  table.pfnCreate = ENTRY(zeEventCreate, create_event);
  table.pfnDestroy = ENTRY(zeEventDestroy, destroy_at_rest<Event>);
  table.pfnHostSignal = ENTRY(zeEventHostSignal, signal_from_host);
  table.pfnHostSynchronize = ENTRY(zeEventHostSynchronize, synchronize<Event>);
  table.pfnQueryStatus = ENTRY(zeEventQueryStatus, query<Event>);
  table.pfnQueryKernelTimestamp = ENTRY(zeEventQueryKernelTimestamp, query_timestamps);
  table.pfnHostReset = ENTRY(zeEventHostReset, reset<Event>);
}

TABLE(zeGetFenceProcAddrTable, ze_fence_dditable_t) {
  table.pfnCreate = ENTRY(zeFenceCreate, create_fence);
  table.pfnDestroy = ENTRY(zeFenceDestroy, destroy_at_rest<Fence>);
  table.pfnHostSynchronize = ENTRY(zeFenceHostSynchronize, synchronize<Fence>);
  table.pfnQueryStatus = ENTRY(zeFenceQueryStatus, query<Fence>);
  table.pfnReset = ENTRY(zeFenceReset, reset<Fence>);
}

}  // namespace xe::sim
