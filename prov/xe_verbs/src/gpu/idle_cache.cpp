#include "gpu/idle_cache.hpp"

#include <algorithm>
#include <vector>

#include "util/settings.hpp"

namespace xe::gpu {

using namespace std::chrono_literals;

IdleCache::Limits IdleCache::users_limits() {
  return {settings().cache_entries, settings().device_cache_size, settings().cache_idle,
          settings().caches_expire};
}

std::shared_ptr<Cached> IdleCache::find_entry(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.value->touch();
  return found->second.value;
}

Status IdleCache::insert(const Key& key, std::shared_ptr<Cached> value) {
  if (auto started = start_timer(); !started) return started;
  {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[key];
    entry.value.swap(value);
    entry.last_use = Clock::now();
  }
  trim(false);
  return {};
}

void IdleCache::erase(const Key& key) {
  decltype(entries_)::node_type dropped;
  const std::lock_guard lock(mutex_);
  dropped = entries_.extract(key);
}

void IdleCache::drop(const std::function<bool(const Key&, const Cached&)>& unwanted) {
  decltype(entries_) dropped;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (unwanted(entry->first, *entry->second.value)) dropped.insert(entries_.extract(entry));
  }
}

bool IdleCache::drop_idle() {
  decltype(entries_) dropped;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.value.use_count() == 1) dropped.insert(entries_.extract(entry));
  }
  return !dropped.empty();
}

bool IdleCache::empty() {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

Status IdleCache::start_timer() {
  Status started;
  if (timer_runs_) return started;
  with_async_blocked([&] {
    if (timer_runs_) return;
    auto timer = AsyncHandler::every(std::max<std::chrono::milliseconds>(limits_.idle / 40, 10ms),
                                     [this] { trim(true); });
    if (!timer) {
      started = fail(timer);
      return;
    }
    timer_ = std::move(*timer);
    timer_runs_ = true;
  });
  return started;
}

void IdleCache::trim(bool looks_for_stale) {
  decltype(entries_) dropped;
  const std::lock_guard lock(mutex_);
  const auto now = Clock::now();
  std::vector<decltype(entries_)::iterator> idle;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    auto& [value, last_use] = entry->second;
    const bool in_use = value.use_count() > 1;
    if (value->touched_.exchange(in_use, std::memory_order_relaxed) || in_use) last_use = now;
    if (!in_use) idle.push_back(entry);
  }
  std::sort(idle.begin(), idle.end(),
            [](auto a, auto b) { return a->second.last_use > b->second.last_use; });

  uint64_t kept = 0;
  uint64_t bytes = 0;
  for (const auto entry : idle) {
    const auto& [value, last_use] = entry->second;
    const size_t size = value->retained();
    // Asking costs a driver call, so what was used since the last look is passed over.
    const bool stale = looks_for_stale && last_use != now && value->stale();
    const bool expired =
        now - last_use >= limits_.idle && (limits_.expires_watched || !value->is_watched());
    if (!stale && !expired && kept < limits_.entries && size <= limits_.bytes - bytes) {
      ++kept;
      bytes += size;
    } else {
      dropped.insert(entries_.extract(entry));
    }
  }
}

}  // namespace xe::gpu
