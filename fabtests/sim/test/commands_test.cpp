// Lateness, order, counts, misuse and injected faults.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "support.hpp"

namespace {

// Of 40 tries, how often the second of two dependent copies saw the first one's result.
template <class Between>
int times_in_order(Async& first, Async& second, const Between& between) {
  int times = 0;
  for (int i = 0; i < 40; ++i) {
    const uint8_t source = 1;
    uint8_t middle = 0;
    uint8_t last = 0;
    second.copy(&last, &middle, 1, between(first.copy(&middle, &source, 1)));
    sim().drain();
    times += last;
  }
  return times;
}

ze_event_handle_t unordered(ze_event_handle_t) { return nullptr; }

// Stops the background thread, whose ticks would make the order depend on timing.
void held() { with("XE_SIM_COMPLETION", "held"); }

}  // namespace

TestSuite(commands, .timeout = 60);

Test(commands, copies_are_counted_by_direction) {
  const Gpu gpu;
  const auto one = gpu.alloc(1000);
  const auto other = gpu.alloc(1000);
  const auto host = gpu.alloc(1000, Kind::host);
  sim().reset();
  gpu.fill(one.get(), 5, 1000);
  gpu.copy(other.get(), one.get(), 300);
  gpu.copy(host.get(), other.get(), 20);
  gpu.upload(one.get(), Bytes(1));
  properties_of(gpu, one.get());
  const auto now = counts();
  cr_assert(Bytes(host.get(), host.get() + 20) == Bytes(20, 5));
  cr_assert(now.device_to_device_bytes == 300 && now.device_to_host_bytes == 20);
  cr_assert(now.host_to_device_bytes == 1 && bytes_through_host(now) == 21);
  cr_assert(now.copies == 4 && now.calls == 5 && now.queries == 1 && now.live_allocations == 3);
  cr_assert_eq(sim().calls("zeCommandListAppendMemoryCopy"), 3);
}

Test(commands, a_held_copy_reads_its_source_only_when_waited_for, .init = held) {
  const Gpu gpu;
  Async async(gpu);
  uint8_t source = 1;
  uint8_t target = 0;
  auto* done = async.copy(&target, &source, 1);
  for (int i = 0; i < 100; ++i) cr_assert_eq(zeEventQueryStatus(done), ZE_RESULT_NOT_READY);
  source = 2;
  cr_assert_eq(counts().pending, 1);
  cr_assert(wait_for(done) == ZE_RESULT_SUCCESS && target == 2);
}

Test(commands, a_late_copy_misses_the_first_poll_and_makes_the_fifth) {
  need_host_backing();
  const Gpu gpu;
  Async async(gpu);
  const auto memory = gpu.alloc(2);
  int late = 0;
  for (int i = 0; i < 100; ++i) {
    auto* done = async.copy(memory.get(), memory.get() + 1, 1);
    late += zeEventQueryStatus(done) == ZE_RESULT_NOT_READY ? 1 : 0;
    for (int poll = 0; poll < 3; ++poll) zeEventQueryStatus(done);
    cr_assert_eq(zeEventQueryStatus(done), ZE_RESULT_SUCCESS);
  }
  cr_assert_gt(late, 50, "only a stall between the two calls makes one punctual");
}

Test(commands, a_copy_completes_without_polling) {
  const Gpu gpu;
  Async async(gpu);
  const auto memory = gpu.alloc(2);
  async.copy(memory.get(), memory.get() + 1, 1);
  while (counts().pending != 0) usleep(1000);
  cr_assert_eq(counts().copies, 1);
}

Test(commands, an_eager_copy_is_over_at_once) {
  with("XE_SIM_COMPLETION", "eager");
  const Gpu gpu;
  Async async(gpu);
  const uint8_t source = 1;
  uint8_t target = 0;
  async.copy(&target, &source, 1);
  cr_assert_eq(target, 1);
}

Test(commands, only_events_barriers_and_copy_engines_keep_order, .init = held) {
  const Gpu gpu;
  Async one(gpu, 1);
  Async other(gpu, 1);
  Async compute(gpu, 0);
  cr_assert_lt(times_in_order(one, other, unordered), 40);
  cr_assert_lt(times_in_order(compute, compute, unordered), 40);
  cr_assert_eq(times_in_order(one, one, unordered), 40);
  cr_assert_eq(times_in_order(one, other, [](auto* event) { return event; }), 40);
  const auto barrier = [&](auto* event) {
    ZE_APP_CALL(zeCommandListAppendBarrier, compute.list, nullptr, 0, nullptr);
    return unordered(event);
  };
  cr_assert_eq(times_in_order(compute, compute, barrier), 40);
}

Test(commands, a_recorded_list_runs_each_time_it_is_executed) {
  const Gpu gpu;
  auto queue_descriptor = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  auto list_descriptor = described<ze_command_list_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
  ze_command_queue_handle_t queue = nullptr;
  ze_command_list_handle_t list = nullptr;
  ZE_APP_CALL(zeCommandQueueCreate, gpu.context(), gpu.device(), &queue_descriptor, &queue);
  ZE_APP_CALL(zeCommandListCreate, gpu.context(), gpu.device(), &list_descriptor, &list);
  uint8_t source = 0;
  uint8_t target = 0;
  ZE_APP_CALL(zeCommandListAppendMemoryCopy, list, &target, &source, 1, nullptr, 0, nullptr);
  cr_assert_neq(zeCommandQueueExecuteCommandLists(queue, 1, &list, nullptr), ZE_RESULT_SUCCESS);
  ZE_APP_CALL(zeCommandListClose, list);
  for (source = 1; source < 3; ++source) {
    ZE_APP_CALL(zeCommandQueueExecuteCommandLists, queue, 1, &list, nullptr);
    ZE_APP_CALL(zeCommandQueueSynchronize, queue, UINT64_MAX);
    cr_assert_eq(target, source);
  }
}

Test(commands, two_threads_cannot_use_one_list) {
  const Gpu gpu;
  Async async(gpu);
  auto* gate = async.event();
  std::thread blocked([&] { zeCommandListAppendWaitOnEvents(gpu.list(), 1, &gate); });
  while (counts().pending == 0) usleep(1000);
  cr_expect_eq(zeCommandListAppendBarrier(gpu.list(), nullptr, 0, nullptr),
               ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE);
  ZE_APP_CALL(zeEventHostSignal, gate);
  blocked.join();
  cr_assert_eq(counts().violations, 1);
}

Test(commands, each_misuse_is_a_violation, .init = held) {
  const Gpu gpu;
  Bytes host(200);  // Outlives the copy that is left pending.
  Async async(gpu);
  auto memory = gpu.alloc(100);
  uint8_t* address = memory.get();
  uint64_t expected = 0;
  const auto one_more = [&] { return counts().violations == ++expected; };

  cr_assert(try_copy(gpu, host.data(), address + 1, 100) != ZE_RESULT_SUCCESS && one_more());
  cr_assert(try_copy(gpu, address, address + 1, 2) != ZE_RESULT_SUCCESS && one_more());
  zeEventHostReset(async.copy(host.data(), address, 100));
  cr_assert(one_more());
  memory.reset();
  cr_assert(one_more());
  cr_assert(try_copy(gpu, host.data(), address, 1) != ZE_RESULT_SUCCESS && one_more());
  cr_assert(zeMemFree(gpu.context(), address) != ZE_RESULT_SUCCESS && one_more());
}

Test(commands, a_violation_can_abort, .signal = SIGABRT) {
  with("XE_SIM_VIOLATIONS", "abort");
  const Gpu gpu;
  const auto memory = gpu.alloc(1);
  gpu.download(memory.get(), 2);
}

Test(commands, the_nth_call_fails) {
  const Gpu gpu;
  change("XE_SIM_FAIL", "zeMemAllocDevice:2");
  cr_assert_no_throw(gpu.alloc(1), std::runtime_error);
  cr_assert_throw(gpu.alloc(1), std::runtime_error);
  cr_assert_no_throw(gpu.alloc(1), std::runtime_error);
  change("XE_SIM_FAIL", "*:2+:0x70000001");
  cr_assert_eq(zeContextGetStatus(gpu.context()), ZE_RESULT_SUCCESS);
  cr_assert_eq(zeDeviceGetStatus(gpu.device()), ZE_RESULT_ERROR_DEVICE_LOST);
  cr_assert_eq(zeContextGetStatus(gpu.context()), ZE_RESULT_ERROR_DEVICE_LOST);
}

Test(commands, a_lost_device_fails_what_is_pending_and_what_follows, .init = held) {
  const Gpu gpu;
  Async async(gpu, 1);
  const uint8_t source = 1;
  Bytes target(2);
  change("XE_SIM_LOSE_DEVICE", "1");
  async.copy(target.data(), &source, 1);
  cr_assert_eq(wait_for(async.copy(&target[1], &source, 1)), ZE_RESULT_ERROR_DEVICE_LOST);
  cr_assert(target == Bytes({1, 0}));
  cr_assert_eq(try_copy(gpu, target.data(), &source, 1), ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
  cr_assert_eq(zeDeviceGetStatus(gpu.device()), ZE_RESULT_ERROR_DEVICE_LOST);
}
