// The memory monitor, which tells the registration cache when the pages behind an address change. A
// cached MR would otherwise go on naming the old pages.
#pragma once

#include <functional>
#include <memory>

#include "mr/registrar.hpp"

namespace xe::mr {

// Only one thread at a time may call it.
class MemoryMonitor {
 public:
  virtual ~MemoryMonitor() = default;

  // Starts to monitor `range`. Returns false if changes to it could go unseen, so that it must not
  // be cached.
  virtual bool subscribe(const Range& range) = 0;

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
