// Learns when addresses stop meaning the pages that they meant.
#pragma once

#include <functional>
#include <memory>

#include "mr/registrar.hpp"

namespace xe::mr {

// One thread at a time calls it.
class Watcher {
 public:
  virtual ~Watcher() = default;

  // False if changes to the range could go unseen.
  virtual bool watch(const Range& range) = 0;

  // Reports each range that has changed since the last call, and perhaps others. False if a change
  // is under way whose range is not known yet.
  virtual bool collect(const std::function<void(const Range&)>& changed) = 0;
};

constexpr Range kEverywhere{0, UINTPTR_MAX};

// Sees munmap, mremap, madvise, brk and a fixed mmap, through userfaultfd. Only private anonymous
// memory can be watched: the pages of a file or a shared segment change without any of these.
Result<std::unique_ptr<Watcher>> watch_unmaps();

}  // namespace xe::mr
