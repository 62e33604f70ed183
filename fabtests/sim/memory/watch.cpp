// A page of a shared mapping has a page-table entry only once it has been touched. So counting is
// reading the entries and dropping them again: it needs no signal handler, and sees every kind of
// access, the kernel's included.
#include "memory/watch.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "core/state.hpp"
#include "memory/files.hpp"

namespace xe::sim {
namespace {

struct Watched {
  std::mutex lock;
  std::map<uint64_t, uint64_t> ends;  // By first address.
};

// Lets munmap skip the lock, and any allocation, in a process that maps no device memory.
constinit std::atomic<bool> watching = false;

void count_range(uint64_t begin, uint64_t end) {
  constexpr uint64_t kPresent = 1ULL << 63;
  const UniqueFd pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  // Pages that cannot be looked up count as touched: a zero must be believable.
  std::vector<uint64_t> entries((end - begin) / kPage, kPresent);
  std::ignore = pread(pagemap.get(), entries.data(), entries.size() * sizeof entries[0],
                      begin / kPage * sizeof entries[0]);
  const auto touched = std::count_if(entries.begin(), entries.end(),
                                     [](uint64_t entry) { return entry & kPresent; });
  counts().mapped_bytes += touched * kPage;
  if (touched > 0) madvise(pointer_to(begin), end - begin, MADV_DONTNEED);
}

}  // namespace

void watch_mapping(void* at, size_t size) {
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  watched.ends[address_of(at)] = address_of(at) + round_up(size, kPage);
  watching = true;
  ++counts().mappings;
  counts().live_mappings = watched.ends.size();
}

void forget_mappings(void* at, size_t size) {
  if (!watching) return;
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  const uint64_t from = address_of(at);
  const uint64_t to = from + round_up(size, kPage);
  for (auto next = watched.ends.begin(); next != watched.ends.end() && next->first < to;) {
    const auto [begin, end] = *next;
    if (end <= from) {
      ++next;
      continue;
    }
    count_range(std::max(begin, from), std::min(end, to));
    next = watched.ends.erase(next);
    if (begin < from) watched.ends[begin] = from;
    if (end > to) watched.ends[to] = end;
  }
  counts().live_mappings = watched.ends.size();
}

void count_touched_pages() {
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  for (const auto& [begin, end] : watched.ends) count_range(begin, end);
}

bool is_preloaded() { return dlsym(dlopen(nullptr, RTLD_LAZY), XE_SIM_CONTROL) != nullptr; }

}  // namespace xe::sim
