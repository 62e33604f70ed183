// Asynchronous immediate lists and their events, on a healthy device and on a lost one.
#include "support.hpp"

namespace {

constexpr size_t kSize = kMiB;  // Large enough that no driver copies it with the CPU.

// A copy that the loss of the device has left pending, after one that completed.
struct Stranded {
  Stranded() {
    cr_assert_eq(wait_for(completed), ZE_RESULT_SUCCESS);
    change("XE_SIM_LOSE_DEVICE", "1");
    auto* gate = async.event();
    async.copy(to.get(), from.get(), kSize, gate);
    pending = async.copy(to.get(), from.get(), kSize);
    ZE_APP_CALL(zeEventHostSignal, gate);
  }

  Gpu gpu;
  Memory from = gpu.alloc(kSize);
  Memory to = gpu.alloc(kSize);
  Async async{gpu, copy_group(gpu)};
  ze_event_handle_t completed = async.copy(to.get(), from.get(), kSize);
  ze_event_handle_t pending = nullptr;
};

}  // namespace

TestSuite(commands, .timeout = 60);

Test(commands, polling_alone_sees_a_copy_complete_and_the_event_can_be_used_again) {
  const Gpu gpu;
  const Gpu other;
  const auto memory = other.alloc(kSize);
  Async async(gpu, copy_group(gpu));
  auto* done = async.event();
  for (const uint32_t seed : {1, 2}) {
    other.upload(memory.get(), pattern(kSize, seed));
    Bytes seen(kSize);
    ZE_APP_CALL(zeCommandListAppendMemoryCopy, async.list, seen.data(), memory.get(), kSize, done,
                0, nullptr);
    while (zeEventQueryStatus(done) == ZE_RESULT_NOT_READY) sched_yield();
    cr_expect(seen == pattern(kSize, seed));
    ZE_APP_CALL(zeEventHostReset, done);
    cr_expect_eq(zeEventQueryStatus(done), ZE_RESULT_NOT_READY);
  }
}

Test(commands, a_healthy_device_has_a_status_from_23_26) {
  cr_expect_eq(zeDeviceGetStatus(devices().front()),
               release() >= 2326 ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
}

Test(commands, the_compute_engine_fills_with_a_word) {
  const Gpu gpu;
  const auto memory = gpu.alloc(256);
  const uint32_t word = 0x01020304;
  ZE_APP_CALL(zeCommandListAppendMemoryFill, gpu.list(), memory.get(), &word, sizeof word, 256,
              nullptr, 0, nullptr);
  cr_expect(gpu.download<uint32_t>(memory.get(), 64) == std::vector(64, word));
}

Test(commands, only_a_long_wait_or_the_devices_status_shows_a_loss) {
  const Stranded lost;
  cr_assert_eq(wait_for(lost.pending), ZE_RESULT_ERROR_DEVICE_LOST);
  cr_expect_eq(zeEventQueryStatus(lost.pending), ZE_RESULT_NOT_READY);
  cr_expect_eq(zeEventHostSynchronize(lost.pending, kSecond / 1000), ZE_RESULT_NOT_READY);
  cr_expect_eq(zeEventHostSynchronize(lost.pending, kSecond), ZE_RESULT_ERROR_DEVICE_LOST);
  cr_expect_eq(zeEventQueryStatus(lost.completed), ZE_RESULT_SUCCESS);
  cr_expect_eq(zeContextGetStatus(lost.gpu.context()), ZE_RESULT_SUCCESS);
  cr_expect_eq(zeDeviceGetStatus(lost.gpu.device()) == ZE_RESULT_ERROR_DEVICE_LOST,
               release() >= 2330);
}

Test(commands, after_a_loss_allocation_works_and_no_copy_completes) {
  Stranded lost;
  cr_assert_eq(wait_for(lost.pending), ZE_RESULT_ERROR_DEVICE_LOST);
  const auto memory = lost.gpu.alloc(4 * kSize);
  auto* done = lost.async.event();
  const auto result = zeCommandListAppendMemoryCopy(lost.async.list, memory.get(), lost.from.get(),
                                                    kSize, done, 0, nullptr);
  cr_expect(result != ZE_RESULT_SUCCESS || wait_for(done) == ZE_RESULT_ERROR_DEVICE_LOST);
}
