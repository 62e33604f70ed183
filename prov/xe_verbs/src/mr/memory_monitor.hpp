// The memory monitor, which tells the registration cache when the pages behind an address change. A
// cached MR would otherwise go on naming the old pages.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "mr/registrar.hpp"

namespace xe::mr {

// Only one thread at a time may call it.
class MemoryMonitor {
 public:
  virtual ~MemoryMonitor() = default;

  struct Subscription {
    // The pages that may be pinned and cached. They include those that were needed.
    Range range;
    // Pages that were not monitored until now. Whatever is cached about them is stale.
    Range unmonitored;
  };

  // Starts to monitor `needed`, and as much of the wider range `wanted` as is safe to pin. Returns
  // nullopt if changes to `needed` could go unseen, so that it must not be cached.
  virtual std::optional<Subscription> subscribe(const Range& needed, const Range& wanted) = 0;

  // Returns whether all of `range` is still monitored. shmat(SHM_REMAP) replaces pages with no
  // event, and is noticed only here.
  virtual bool is_subscribed(const Range& range) const = 0;

  // Calls `changed` for each subscribed range that has changed since the last call, and perhaps for
  // others. Returns false if a change is in progress whose range is not known yet.
  virtual bool collect(const std::function<void(const Range&)>& changed) = 0;
};

constexpr Range kAllAddresses{0, UINTPTR_MAX};

// Starts a monitor, with its own thread, that sees munmap, mremap, madvise, brk and a fixed mmap
// through userfaultfd. It accepts only private anonymous memory, because the pages of a file or a
// shared segment can change without any of these calls.
Result<std::unique_ptr<MemoryMonitor>> start_uffd_monitor();

}  // namespace xe::mr
