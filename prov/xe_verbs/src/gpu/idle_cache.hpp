// The cache behind device exports and imports. It keeps entries between uses, within limits, and
// drops those that have been idle or are stale.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "util/async_thread.hpp"

namespace xe::gpu {

class Cached {
 public:
  virtual ~Cached() = default;

  // Returns the bytes of device memory that this entry keeps from being freed.
  virtual size_t retained() const { return 0; }

  // Whether what it stands for is gone, so that it will never be used again.
  virtual bool stale() const { return false; }

  // Whether the end of its memory will be noticed, so that it need not expire for being idle.
  virtual bool is_watched() const { return false; }

  // Records a use that did not go through the cache, so that the entry does not look idle.
  void touch() { touched_.store(true, std::memory_order_relaxed); }

 private:
  friend class IdleCache;
  std::atomic<bool> touched_{false};
};

// An entry is in use while anyone else refers to it. Such entries stay, and count against no limit.
// Entries are destroyed outside the cache's lock. The cache itself must never be destroyed.
class IdleCache {
 public:
  // A key is an id together with the driver or device that it belongs to.
  using Key = std::pair<const void*, uint64_t>;

  struct Limits {
    uint64_t entries;
    uint64_t bytes;
    std::chrono::milliseconds idle;
    bool expires_watched = true;
  };

  // Returns the limits that FI_XE_VERBS_CACHE_ENTRIES, DEVICE_CACHE_SIZE and CACHE_IDLE set.
  static Limits users_limits();

  explicit IdleCache(Limits limits) : limits_(limits) {}

  template <class T>
  std::shared_ptr<T> find(const Key& key) {
    return std::static_pointer_cast<T>(find_entry(key));
  }

  // Replaces what the key held. Fails, keeping nothing, if the timer for expiry cannot be started.
  Status insert(const Key& key, std::shared_ptr<Cached> value);
  void erase(const Key& key);

  // Forgets entries whether or not they are in use.
  void drop(const std::function<bool(const Key&, const Cached&)>& unwanted);

  // Drops every entry that is not in use, and returns whether there were any.
  bool drop_idle();
  bool empty();

 private:
  struct Entry {
    std::shared_ptr<Cached> value;
    Clock::time_point last_use;
  };

  std::shared_ptr<Cached> find_entry(const Key& key);
  Status start_timer();
  void trim(bool looks_for_stale);

  const Limits limits_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::atomic<bool> timer_runs_{false};
  AsyncHandler timer_;
};

}  // namespace xe::gpu
