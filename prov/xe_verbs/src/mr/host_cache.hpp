// Keeps host memory registered between transfers.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "mr/registrar.hpp"
#include "mr/watcher.hpp"
#include "util/async_thread.hpp"

namespace xe::mr {

// Any thread may call it. It outlives the regions that it gives out.
class HostCache {
 public:
  struct Limits {
    uint64_t bytes = 0;  // These two are on what is kept while not in use.
    uint64_t entries = 0;
    uint64_t locked = UINT64_MAX;  // On all that is registered, cached or not.
  };

  // With no watcher, nothing is kept.
  HostCache(Limits limits, std::unique_ptr<Watcher> watcher)
      : limits_(limits), watcher_(std::move(watcher)) {}

  // A registration of the pages that are in the range now.
  Result<Region> acquire(Registrar& nic, const Range& range, Access access);

  // Lets go of what has changed, and of what has not been used since `time`. Returns whether that
  // was anything.
  bool expire(Clock::time_point time);
  bool shed() { return expire(Clock::time_point::max()); }

  uint64_t locked_bytes() const { return locked_; }

  // Nothing cached so far is given out again. Takes no lock.
  void distrust() { distrusted_ = true; }

 private:
  struct Entry;
  using EntryRef = std::shared_ptr<Entry>;
  using Index = std::map<uintptr_t, EntryRef>;

  struct Entry {
    Range range;
    std::vector<std::pair<Registrar*, Region>> regions;
    size_t users = 0;
    bool indexed = true;
    Clock::time_point released;
    std::list<Entry*>::iterator place;  // In busy_ or idle_, while indexed.
  };

  bool drop_changed();
  void drop_overlapping(const Range& range);
  Index::iterator drop(Index::iterator position);
  bool drop_idle(Clock::time_point time);
  EntryRef find(const Range& range) const;
  EntryRef insert(const Range& range);
  Result<Region> use(const EntryRef& entry, Registrar& nic);
  void release(Entry& entry);
  Result<Region> register_range(Registrar& nic, const Range& range, Access access);
  Result<Region> register_within_limit(Registrar& nic, const Range& range, Access access);

  const Limits limits_;
  const std::unique_ptr<Watcher> watcher_;
  std::atomic<bool> distrusted_{false};
  std::atomic<uint64_t> locked_{0};
  std::recursive_mutex mutex_;  // A lease that cannot be allocated is released on the spot.
  // By start. No entry contains another, so the ends are in order too.
  Index index_;
  std::list<Entry*> busy_;
  std::list<Entry*> idle_;  // Oldest first.
  uint64_t idle_bytes_ = 0;
};

}  // namespace xe::mr
