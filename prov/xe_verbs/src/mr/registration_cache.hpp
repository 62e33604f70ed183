// The registration cache for host memory. It keeps MRs between messages, because registering is
// slow, and drops them when the memory monitor reports that their pages have changed.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "mr/memory_monitor.hpp"
#include "mr/registrar.hpp"
#include "util/async_thread.hpp"

namespace xe::mr {

// Any thread may call it. It must outlive the MrRefs that it returns.
class RegistrationCache {
 public:
  struct Limits {
    // `bytes` and `entries` limit the idle entries: those that are cached but not in use.
    uint64_t bytes = 0;
    uint64_t entries = 0;
    // This limits the bytes of all host MRs, cached or not.
    uint64_t locked = UINT64_MAX;
    // A miss registers the whole aligned chunks of this size around its range, so that neighbouring
    // buffers share an entry. It is a power of two.
    uint64_t chunk = 1;
  };

  // If `monitor` is null, nothing is cached.
  RegistrationCache(Limits limits, std::unique_ptr<MemoryMonitor> monitor)
      : limits_(limits), monitor_(std::move(monitor)) {}

  // Returns an MR that covers the pages now mapped at `range`, from the cache if possible.
  Result<MrRef> acquire(Registrar& nic, const Range& range, Access access);

  // Evicts the entries whose pages have changed, and those that have been idle since `time`.
  // Returns whether there were any.
  bool expire(Clock::time_point time);
  bool evict_idle() { return expire(Clock::time_point::max()); }

  uint64_t locked_bytes() const { return locked_; }

  // Ensures that nothing cached so far is returned again. It takes no lock, so a fork handler may
  // call it.
  void invalidate_all() { all_invalid_ = true; }

 private:
  struct Entry;
  using EntryRef = std::shared_ptr<Entry>;
  using Index = std::map<uintptr_t, EntryRef>;

  // One range of pages, with an MR for each NIC that has used it.
  struct Entry {
    Range range;
    std::vector<std::pair<Registrar*, MrRef>> mrs;
    size_t users = 0;
    bool indexed = true;
    Clock::time_point released;
    // The entry's node in `busy_` or `idle_`. It is valid while the entry is indexed.
    std::list<Entry*>::iterator position;
  };

  bool drop_changed();
  void drop_overlapping(const Range& range);
  Index::iterator drop(Index::iterator position);
  bool drop_idle(Clock::time_point time);
  EntryRef find(const Range& range) const;
  EntryRef find_valid(const Range& range);
  EntryRef subscribe(const Range& range, uint64_t chunk);
  EntryRef insert(const Range& range);
  Result<MrRef> use(const EntryRef& entry, Registrar& nic);
  void release(Entry& entry);
  Result<MrRef> register_range(Registrar& nic, const Range& range, Access access);
  Result<MrRef> register_within_limit(Registrar& nic, const Range& range, Access access);

  const Limits limits_;
  const std::unique_ptr<MemoryMonitor> monitor_;
  std::atomic<bool> all_invalid_{false};
  std::atomic<uint64_t> locked_{0};
  // It is recursive because, if use() cannot allocate its reference, release() runs at once with
  // the lock held.
  std::recursive_mutex mutex_;
  // The key is the start address. No entry contains another, so the end addresses are in order too.
  Index index_;
  std::list<Entry*> busy_;
  // The least recently used entry comes first.
  std::list<Entry*> idle_;
  uint64_t idle_bytes_ = 0;
};

}  // namespace xe::mr
