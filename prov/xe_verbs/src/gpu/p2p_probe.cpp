#include "gpu/p2p_probe.hpp"

#include <algorithm>
#include <map>

#include "common/bytes.hpp"
#include "gpu/command_queues.hpp"
#include "gpu/dmabuf_export.hpp"
#include "gpu/dmabuf_import.hpp"
#include "gpu/driver.hpp"
#include "util/async_thread.hpp"
#include "util/random.hpp"
#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

// A probe buffer's first slot holds kOwnersPattern. Probes write to the others.
constexpr size_t kSlotSize = 256;
constexpr uint32_t kSlots = 256;
constexpr size_t kRuns = 4;
constexpr size_t kRunSize = kSlotSize / kRuns;

// A failed probe is repeated after this time, unless it delivered wrong bytes, which is final.
constexpr std::chrono::seconds kRetryAfter{10};

using Slot = std::array<uint32_t, kSlotSize / sizeof(uint32_t)>;

// The word that fills each run of a slot.
using Pattern = std::array<uint32_t, kRuns>;
constexpr uint32_t kStep = 0x9e3779b9;
constexpr Pattern kOwnersPattern{kStep, 2 * kStep, 3 * kStep, 4 * kStep};

// Each run repeats one byte of the seed.
Pattern byte_pattern(uint32_t seed) {
  Pattern pattern{};
  for (size_t run = 0; run < kRuns; ++run) pattern[run] = (seed >> 8 * run & 0xff) * 0x01010101;
  return pattern;
}

// Writes a pattern with fill commands, so that no byte crosses from the host. A copy engine fills
// with single bytes only. A probe uses one, since an ApplicationList may hold up the compute
// engine.
Status write_pattern(Device& device, CommandQueues::QueueKind engine, std::byte* slot,
                     const Pattern& pattern) {
  const size_t unit = engine == CommandQueues::compute ? sizeof(uint32_t) : 1;
  for (size_t run = 0; run < kRuns; ++run) {
    const auto fill = [&](ze_command_list_handle_t list, ze_event_handle_t event) {
      return XE_ZE(zeCommandListAppendMemoryFill, list, slot + run * kRunSize, &pattern[run], unit,
                   kRunSize, event, 0, nullptr);
    };
    if (auto done = finish(device.queues().submit(engine, fill)); !done) return done;
  }
  return {};
}

bool has_pattern(const Slot& slot, const Pattern& pattern) {
  for (size_t i = 0; i < slot.size(); ++i) {
    if (slot[i] != pattern[i * sizeof(uint32_t) / kRunSize]) return false;
  }
  return true;
}

// Reads the probe buffer's pattern, then writes a fresh one and reads that back. Every copy goes
// from device memory to device memory, as in a transfer.
Status try_copies(Device& user, std::byte* probe_buffer, uint32_t slot) {
  const auto scratch = OwnedAllocation::exportable(user, kSlots * kSlotSize);
  if (!scratch) return fail(scratch);
  std::byte* results = (*scratch)->address();
  std::byte* source = results + 2 * kSlotSize;
  std::byte* target = probe_buffer + (1 + slot % (kSlots - 1)) * kSlotSize;
  const Pattern fresh = byte_pattern(static_cast<uint32_t>(random_id()));
  const auto copy = [&](std::byte* to, const std::byte* from) {
    return finish(user.queues().copy(CommandQueues::on_device, to, from, kSlotSize));
  };

  std::array<Slot, 2> seen{};
  // Recycled scratch memory may still hold the results of an earlier probe.
  Status done = write_pattern(user, CommandQueues::on_device, results, {});
  if (done) done = write_pattern(user, CommandQueues::on_device, source, fresh);
  if (done) done = copy(results, probe_buffer);
  if (done) done = copy(target, source);
  if (done) done = copy(results + kSlotSize, target);
  if (done)
    done = finish(user.queues().copy(CommandQueues::to_host, seen.data(), results, sizeof seen));
  if (!done)
    return fail(done.error().code, "copies between the GPUs fail ({})", done.error().cause);
  if (has_pattern(seen[0], kOwnersPattern) && has_pattern(seen[1], fresh)) return {};
  return fail(FI_ECRC, StagingReason::peer_access_corrupts);
}

Status check_claim(const Device& user, const Device& owner) {
  ze_bool_t can = false;
  if (&user.driver() == &owner.driver()) {
    auto asked = XE_ZE(zeDeviceCanAccessPeer, handle_of(user), handle_of(owner), &can);
    if (!asked) return asked;
  }
  if (!can) return fail(FI_EOPNOTSUPP, StagingReason::no_peer_access);
  return {};
}

class P2pCache {
 public:
  std::optional<Status> find(const Device& user, const Uuid& owner) {
    if (user.info().uuid == owner) return Status();
    const std::lock_guard lock(mutex_);
    const auto found = results_.find({&user, owner});
    if (found == results_.end()) return std::nullopt;
    const auto& [status, when] = found->second;
    if (status || status.error().code == FI_ECRC || Clock::now() - when < kRetryAfter) {
      return status;
    }
    return std::nullopt;
  }

  Status decide(const Device& user, const Uuid& owner, const std::function<Status()>& probe) {
    if (auto known = find(user, owner)) return *known;
    const std::lock_guard one_at_a_time(probe_mutex_);
    if (auto known = find(user, owner)) return *known;
    Status status = probe();
    const std::lock_guard lock(mutex_);
    results_[{&user, owner}] = {status, Clock::now()};
    return status;
  }

 private:
  std::mutex probe_mutex_;
  std::mutex mutex_;
  std::map<std::pair<const Device*, Uuid>, std::pair<Status, Clock::time_point>> results_;
};

P2pCache& p2p_cache() {
  static P2pCache& instance = *new P2pCache;
  return instance;
}

}  // namespace

Result<const ProbeBuffer*> probe_buffer_of(Device& owner) {
  static constinit std::mutex mutex;
  static auto& buffers = *new std::map<const Device*, ProbeBuffer>;
  const std::lock_guard lock(mutex);
  if (const auto found = buffers.find(&owner); found != buffers.end()) return &found->second;

  auto memory = OwnedAllocation::exportable(owner, kSlots * kSlotSize);
  if (!memory) return fail(memory);
  const OwnedAllocation& made = **memory;
  const Status written =
      write_pattern(made.device(), CommandQueues::compute, made.address(), kOwnersPattern);
  if (!written) return fail(written);
  Export exported = export_own_memory(**memory);
  if (!exported.dmabuf) return fail(exported.dmabuf);
  return &(buffers[&owner] = ProbeBuffer{std::move(*memory), std::move(*exported.dmabuf)});
}

uint32_t next_probe_slot() {
  static constinit std::atomic<uint32_t> next{0};
  return next++;
}

Status check_peer_access(Device& user, Device& owner) {
  if (user.parent() == &owner || owner.parent() == &user) return {};
  return p2p_cache().decide(user, owner.info().uuid, [&]() -> Status {
    if (auto claimed = check_claim(user, owner); !claimed) return claimed;
    const auto probe_buffer = probe_buffer_of(owner);
    if (!probe_buffer) return fail(probe_buffer);
    return try_copies(user, (*probe_buffer)->memory->address(), next_probe_slot());
  });
}

Status check_imported_access(Device& user, const Uuid& owner, int probe_buffer, uint32_t slot) {
  return p2p_cache().decide(user, owner, [&]() -> Status {
    // An affinity mask may hide the owner, and then only the probe can tell.
    if (const Device* visible = device_of_uuid(owner)) {
      if (auto claimed = check_claim(user, *visible); !claimed) return claimed;
    }
    const auto imported = import_dmabuf(user, probe_buffer);
    if (!imported) return fail(imported);
    if ((*imported)->size() < kSlots * kSlotSize) {
      return fail(FI_EINVAL, StagingReason::probe_buffer_too_small);
    }
    return try_copies(user, (*imported)->address(), slot);
  });
}

Status known_peer_access(const Device& user, const Uuid& owner) {
  return p2p_cache().find(user, owner).value_or(Status());
}

}  // namespace xe::gpu
