// Lookup, invalidation and eviction in the registration cache.
#include "mr/registration_cache.hpp"

#include <algorithm>

#include "common/bytes.hpp"

namespace xe::mr {

Result<MrRef> RegistrationCache::acquire(Registrar& nic, const Range& range, Access access) {
  const std::lock_guard lock(mutex_);
  if (monitor_ && drop_changed()) {
    EntryRef entry = find_valid(range);
    if (!entry) entry = subscribe(range, nic.may_register_more() ? limits_.chunk : 1);
    if (entry && entry->range.size() != range.size()) {
      if (auto mr_ref = use(entry, nic)) return mr_ref;
      // The range alone may still fit the limits, or avoid a protected page.
      entry = find(range) ? nullptr : subscribe(range, 1);
    }
    if (entry) {
      auto mr_ref = use(entry, nic);
      // An uncached MR can still succeed if the memory is read-only and need not be written.
      if (mr_ref || mr_ref.error().code != EFAULT || access == Access::write) return mr_ref;
    }
  }
  return register_range(nic, range, access);
}

bool RegistrationCache::expire(Clock::time_point time) {
  const std::lock_guard lock(mutex_);
  const size_t before = index_.size();
  if (monitor_) drop_changed();
  drop_idle(time);
  return index_.size() < before;
}

// Drops the entries whose pages have changed. Returns false if the monitor cannot tell yet, and
// then the cache must be bypassed.
bool RegistrationCache::drop_changed() {
  if (all_invalid_.exchange(false)) drop_overlapping(kAllAddresses);
  return monitor_->collect([this](const Range& range) { drop_overlapping(range); });
}

void RegistrationCache::drop_overlapping(const Range& range) {
  auto position = index_.lower_bound(range.end);
  while (position != index_.begin() && std::prev(position)->second->range.end > range.start) {
    position = drop(std::prev(position));
  }
}

// Removes an entry from the index. If it is in use, its MRs live until the last MrRef to them is
// released.
RegistrationCache::Index::iterator RegistrationCache::drop(Index::iterator position) {
  Entry& entry = *position->second;
  if (entry.users == 0) idle_bytes_ -= entry.range.size();
  (entry.users == 0 ? idle_ : busy_).erase(entry.position);
  entry.indexed = false;
  return index_.erase(position);
}

// Evicts idle entries, oldest first: those released by `time`, and any that exceed the limits.
// Returns whether it evicted any.
bool RegistrationCache::drop_idle(Clock::time_point time) {
  const size_t before = idle_.size();
  while (!idle_.empty() && (idle_.front()->released <= time || idle_.size() > limits_.entries ||
                            idle_bytes_ > limits_.bytes)) {
    drop(index_.find(idle_.front()->range.start));
  }
  return idle_.size() < before;
}

RegistrationCache::EntryRef RegistrationCache::find(const Range& range) const {
  const auto after = index_.upper_bound(range.start);
  if (after == index_.begin()) return nullptr;
  const EntryRef& entry = std::prev(after)->second;
  return entry->range.contains(range) ? entry : nullptr;
}

RegistrationCache::EntryRef RegistrationCache::find_valid(const Range& range) {
  EntryRef entry = find(range);
  if (!entry || monitor_->is_subscribed(range)) return entry;
  drop_overlapping(range);
  return nullptr;
}

// Adds an entry for the chunks around `range`, or returns null if it cannot be monitored. The pages
// are subscribed before they are pinned, so that no change can fall between the two.
RegistrationCache::EntryRef RegistrationCache::subscribe(const Range& range, uint64_t chunk) {
  const auto subscription =
      monitor_->subscribe(range, {range.start & ~(chunk - 1), round_up(range.end, chunk)});
  if (!subscription) return nullptr;
  drop_overlapping(subscription->unmonitored);
  return insert(subscription->range);
}

// Adds an entry that has no MR yet, replacing the entries that it contains. Neighbours are not
// merged, because a walk through an array would then register its beginning again and again.
RegistrationCache::EntryRef RegistrationCache::insert(const Range& range) {
  auto position = index_.lower_bound(range.start);
  while (position != index_.end() && range.contains(position->second->range)) {
    position = drop(position);
  }
  auto entry = std::make_shared<Entry>();
  entry->range = range;
  std::list<Entry*> node{entry.get()};
  entry->position = node.begin();
  index_.emplace_hint(position, range.start, entry);
  idle_.splice(idle_.end(), node);
  idle_bytes_ += range.size();
  return entry;
}

// Returns the entry's MR for `nic`, registering it if need be. The entry is busy while the result
// is held.
Result<MrRef> RegistrationCache::use(const EntryRef& entry, Registrar& nic) {
  if (entry->users++ == 0) {
    busy_.splice(busy_.end(), idle_, entry->position);
    idle_bytes_ -= entry->range.size();
  }
  const std::shared_ptr<void> in_use(nullptr, [this, entry](void*) { release(*entry); });
  for (const auto& [owner, mr_ref] : entry->mrs) {
    if (owner == &nic) return MrRef(in_use, mr_ref.get());
  }
  // A cached MR is always locally writable, so that one entry serves both sends and receives.
  auto mr_ref = register_range(nic, entry->range, Access::write);
  if (!mr_ref) return mr_ref;
  entry->mrs.emplace_back(&nic, *mr_ref);
  return MrRef(in_use, mr_ref->get());
}

void RegistrationCache::release(Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (--entry.users > 0 || !entry.indexed) return;
  entry.released = Clock::now();
  idle_.splice(idle_.end(), busy_, entry.position);
  idle_bytes_ += entry.range.size();
  if (entry.mrs.empty() || entry.range.size() > limits_.bytes) {
    drop(index_.find(entry.range.start));
  }
  drop_idle(Clock::time_point::min());
}

// Registers a range. If locked memory has run out, it evicts all idle entries and tries once more.
Result<MrRef> RegistrationCache::register_range(Registrar& nic, const Range& range, Access access) {
  auto mr_ref = register_within_limit(nic, range, access);
  if (!mr_ref && is_out_of_locked_memory(mr_ref.error().code) &&
      drop_idle(Clock::time_point::max())) {
    return register_within_limit(nic, range, access);
  }
  return mr_ref;
}

// Registers a range, and counts it against `limits_.locked` for as long as the MR lives.
Result<MrRef> RegistrationCache::register_within_limit(Registrar& nic, const Range& range,
                                                       Access access) {
  const size_t size = range.size();
  if (size > limits_.locked - locked_) return fail(ENOMEM, "the limit on registered memory");
  return nic.register_host(range, access).map([&](MrRef mr_ref) {
    locked_ += size;
    const MrKeys* keys = mr_ref.get();
    return MrRef(keys, [this, size, mr_ref = std::move(mr_ref)](const MrKeys*) mutable {
      mr_ref.reset();
      locked_ -= size;
    });
  });
}

}  // namespace xe::mr
