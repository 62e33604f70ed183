#include "gpu/peer.hpp"

#include <algorithm>
#include <map>

#include "common/bytes.hpp"
#include "gpu/driver.hpp"
#include "gpu/engine.hpp"
#include "gpu/export.hpp"
#include "gpu/import.hpp"
#include "util/async_thread.hpp"
#include "util/random.hpp"

namespace xe::gpu {
namespace {

// A sample's first slot holds the pattern of seed zero. Trials write to the others.
constexpr size_t kSlotSize = 256;
constexpr uint32_t kSlots = 256;
constexpr size_t kRuns = 4;
constexpr size_t kRunSize = kSlotSize / kRuns;

// After any failure but wrong bytes, which is final.
constexpr std::chrono::seconds kRetryAfter{10};

using Slot = std::array<uint32_t, kSlotSize / sizeof(uint32_t)>;

uint32_t word_of_run(uint32_t seed, size_t run) { return seed + 0x9e3779b9U * (run + 1); }

// With fills, so that nothing crosses from the host.
Status write_pattern(Device& device, std::byte* slot, uint32_t seed) {
  for (size_t run = 0; run < kRuns; ++run) {
    const uint32_t word = word_of_run(seed, run);
    const auto fill = [&](ze_command_list_handle_t list, ze_event_handle_t event) {
      return XE_ZE(zeCommandListAppendMemoryFill, list, slot + run * kRunSize, &word, sizeof word,
                   kRunSize, event, 0, nullptr);
    };
    if (auto done = finish(device.engine().submit(Engine::compute, fill)); !done) return done;
  }
  return {};
}

bool has_pattern(const Slot& slot, uint32_t seed) {
  for (size_t i = 0; i < slot.size(); ++i) {
    if (slot[i] != word_of_run(seed, i * sizeof(uint32_t) / kRunSize)) return false;
  }
  return true;
}

// Reads the sample's pattern, then writes a fresh one and reads that back, all as transfers do it:
// from device memory to device memory.
Status try_copies(Device& user, std::byte* sample, uint32_t slot) {
  const auto scratch = Allocation::exportable(user, kSlots * kSlotSize);
  if (!scratch) return fail(scratch);
  std::byte* results = (*scratch)->address();
  std::byte* source = results + 2 * kSlotSize;
  std::byte* target = sample + (1 + slot % (kSlots - 1)) * kSlotSize;
  const auto seed = static_cast<uint32_t>(random_id());
  const auto copy = [&](std::byte* to, const std::byte* from) {
    return finish(user.engine().copy(Engine::on_device, to, from, kSlotSize));
  };

  std::array<Slot, 2> seen{};
  // Recycled scratch memory may still hold the results of an earlier trial.
  Status done = write_pattern(user, results, ~0U);
  if (done) done = write_pattern(user, source, seed);
  if (done) done = copy(results, sample);
  if (done) done = copy(target, source);
  if (done) done = copy(results + kSlotSize, target);
  if (done) done = finish(user.engine().copy(Engine::to_host, seen.data(), results, sizeof seen));
  if (!done)
    return fail(done.error().code, "copies between the GPUs fail ({})", done.error().cause);
  if (has_pattern(seen[0], 0) && has_pattern(seen[1], seed)) return {};
  return fail(FI_ECRC, "copies between the GPUs deliver wrong bytes");
}

Status check_claim(const Device& user, const Device& owner) {
  ze_bool_t can = false;
  if (&user.driver() == &owner.driver()) {
    auto asked = XE_ZE(zeDeviceCanAccessPeer, handle_of(user), handle_of(owner), &can);
    if (!asked) return asked;
  }
  if (!can) return fail(FI_EOPNOTSUPP, "the GPUs have no peer access");
  return {};
}

class Verdicts {
 public:
  std::optional<Status> find(const Device& user, const Uuid& owner) {
    if (user.info().uuid == owner) return Status();
    const std::lock_guard lock(mutex_);
    const auto found = verdicts_.find({&user, owner});
    if (found == verdicts_.end()) return std::nullopt;
    const auto& [status, when] = found->second;
    if (status || status.error().code == FI_ECRC || Clock::now() - when < kRetryAfter) {
      return status;
    }
    return std::nullopt;
  }

  Status decide(const Device& user, const Uuid& owner, const std::function<Status()>& trial) {
    if (auto known = find(user, owner)) return *known;
    const std::lock_guard one_at_a_time(trial_mutex_);
    if (auto known = find(user, owner)) return *known;
    Status status = trial();
    const std::lock_guard lock(mutex_);
    verdicts_[{&user, owner}] = {status, Clock::now()};
    return status;
  }

 private:
  std::mutex trial_mutex_;
  std::mutex mutex_;
  std::map<std::pair<const Device*, Uuid>, std::pair<Status, Clock::time_point>> verdicts_;
};

Verdicts& verdicts() {
  static Verdicts& instance = *new Verdicts;
  return instance;
}

}  // namespace

Result<const Sample*> sample_of(Device& owner) {
  static constinit std::mutex mutex;
  static auto& samples = *new std::map<const Device*, Sample>;
  const std::lock_guard lock(mutex);
  if (const auto found = samples.find(&owner); found != samples.end()) return &found->second;

  auto memory = Allocation::exportable(owner, kSlots * kSlotSize);
  if (!memory) return fail(memory);
  const Allocation& made = **memory;
  if (auto written = write_pattern(made.device(), made.address(), 0); !written) {
    return fail(written);
  }
  Export exported = export_own_memory(**memory);
  if (!exported.dmabuf) return fail(exported.dmabuf);
  return &(samples[&owner] = Sample{std::move(*memory), std::move(*exported.dmabuf)});
}

uint32_t next_sample_slot() {
  static constinit std::atomic<uint32_t> next{0};
  return next++;
}

Status check_peer_access(Device& user, Device& owner) {
  if (user.parent() == &owner || owner.parent() == &user) return {};
  return verdicts().decide(user, owner.info().uuid, [&]() -> Status {
    if (auto claimed = check_claim(user, owner); !claimed) return claimed;
    const auto sample = sample_of(owner);
    if (!sample) return fail(sample);
    return try_copies(user, (*sample)->memory->address(), next_sample_slot());
  });
}

Status check_imported_access(Device& user, const Uuid& owner, int sample, uint32_t slot) {
  return verdicts().decide(user, owner, [&]() -> Status {
    // An affinity mask may hide the owner, and then only the trial can tell.
    if (const Device* visible = device_of_uuid(owner)) {
      if (auto claimed = check_claim(user, *visible); !claimed) return claimed;
    }
    const auto imported = import_dmabuf(user, sample);
    if (!imported) return fail(imported);
    if ((*imported)->size() < kSlots * kSlotSize) {
      return fail(FI_EINVAL, "the peer's sample buffer is too small");
    }
    return try_copies(user, (*imported)->address(), slot);
  });
}

Status known_peer_access(const Device& user, const Uuid& owner) {
  return verdicts().find(user, owner).value_or(Status());
}

}  // namespace xe::gpu
