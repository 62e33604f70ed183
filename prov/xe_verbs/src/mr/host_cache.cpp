#include "mr/host_cache.hpp"

#include <algorithm>

namespace xe::mr {

Result<Region> HostCache::acquire(Registrar& nic, const Range& range, Access access) {
  const std::lock_guard lock(mutex_);
  if (watcher_ && drop_changed()) {
    EntryRef entry = find(range);
    // Watching starts before the pages are pinned, so that no change falls between the two.
    if (!entry && watcher_->watch(range)) entry = insert(range);
    if (entry) {
      auto region = use(entry, nic);
      const bool nothing_else_to_try = !region && entry->range.size() == range.size() &&
                                       (region.error().code != EFAULT || access == Access::write);
      if (region || nothing_else_to_try) return region;
    }
  }
  return register_range(nic, range, access);
}

bool HostCache::expire(Clock::time_point time) {
  const std::lock_guard lock(mutex_);
  const size_t before = index_.size();
  if (watcher_) drop_changed();
  drop_idle(time);
  return index_.size() < before;
}

bool HostCache::drop_changed() {
  if (distrusted_.exchange(false)) drop_overlapping(kEverywhere);
  return watcher_->collect([this](const Range& range) { drop_overlapping(range); });
}

void HostCache::drop_overlapping(const Range& range) {
  auto position = index_.lower_bound(range.end);
  while (position != index_.begin() && std::prev(position)->second->range.end > range.start) {
    position = drop(std::prev(position));
  }
}

// An entry in use lives on in its leases.
HostCache::Index::iterator HostCache::drop(Index::iterator position) {
  Entry& entry = *position->second;
  if (entry.users == 0) idle_bytes_ -= entry.range.size();
  (entry.users == 0 ? idle_ : busy_).erase(entry.place);
  entry.indexed = false;
  return index_.erase(position);
}

bool HostCache::drop_idle(Clock::time_point time) {
  const size_t before = idle_.size();
  while (!idle_.empty() && (idle_.front()->released <= time || idle_.size() > limits_.entries ||
                            idle_bytes_ > limits_.bytes)) {
    drop(index_.find(idle_.front()->range.start));
  }
  return idle_.size() < before;
}

HostCache::EntryRef HostCache::find(const Range& range) const {
  const auto after = index_.upper_bound(range.start);
  if (after == index_.begin()) return nullptr;
  const EntryRef& entry = std::prev(after)->second;
  return entry->range.contains(range) ? entry : nullptr;
}

// Neighbours are not merged: walking through an array would register its beginning again and again.
HostCache::EntryRef HostCache::insert(const Range& range) {
  auto position = index_.lower_bound(range.start);
  while (position != index_.end() && range.contains(position->second->range)) {
    position = drop(position);
  }
  auto entry = std::make_shared<Entry>();
  entry->range = range;
  std::list<Entry*> node{entry.get()};
  entry->place = node.begin();
  index_.emplace_hint(position, range.start, entry);
  idle_.splice(idle_.end(), node);
  idle_bytes_ += range.size();
  return entry;
}

Result<Region> HostCache::use(const EntryRef& entry, Registrar& nic) {
  if (entry->users++ == 0) {
    busy_.splice(busy_.end(), idle_, entry->place);
    idle_bytes_ -= entry->range.size();
  }
  const std::shared_ptr<void> lease(nullptr, [this, entry](void*) { release(*entry); });
  for (const auto& [owner, region] : entry->regions) {
    if (owner == &nic) return Region(lease, region.get());
  }
  // Writable, so that one entry serves both directions.
  auto region = register_range(nic, entry->range, Access::write);
  if (!region) return region;
  entry->regions.emplace_back(&nic, *region);
  return Region(lease, region->get());
}

void HostCache::release(Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (--entry.users > 0 || !entry.indexed) return;
  entry.released = Clock::now();
  idle_.splice(idle_.end(), busy_, entry.place);
  idle_bytes_ += entry.range.size();
  if (entry.regions.empty() || entry.range.size() > limits_.bytes) {
    drop(index_.find(entry.range.start));
  }
  drop_idle(Clock::time_point::min());
}

Result<Region> HostCache::register_range(Registrar& nic, const Range& range, Access access) {
  auto region = register_within_limit(nic, range, access);
  if (!region && is_out_of_locked_memory(region.error().code) &&
      drop_idle(Clock::time_point::max())) {
    return register_within_limit(nic, range, access);
  }
  return region;
}

Result<Region> HostCache::register_within_limit(Registrar& nic, const Range& range, Access access) {
  const size_t size = range.size();
  if (size > limits_.locked - locked_) return fail(ENOMEM, "the limit on registered memory");
  return nic.register_host(range, access).map([&](Region region) {
    locked_ += size;
    const Keys* keys = region.get();
    return Region(keys, [this, size, region = std::move(region)](const Keys*) mutable {
      region.reset();
      locked_ -= size;
    });
  });
}

}  // namespace xe::mr
