// Looks up VMAs in /proc/self/maps, and caches the answers.
#include "mr/vma_cache.hpp"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>

namespace xe::mr {
namespace {

constexpr size_t kMaxEntries = 64;
// How often an entry for a VMA that is not anonymous is used before it is looked up again.
constexpr unsigned kUnmonitoredUses = 64;

// Reads the VMAs that overlap `range` from the kernel, and merges them into one.
std::optional<Vma> read_vmas(const Range& range) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> maps(std::fopen("/proc/self/maps", "re"));
  std::optional<Vma> whole;
  std::array<char, PATH_MAX + 128> line{};
  while (maps && std::fgets(line.data(), line.size(), maps.get()) != nullptr) {
    Range here;
    char sharing = 0;
    uint64_t inode = 0;
    if (std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64, &here.start,
                    &here.end, &sharing, &inode) != 4 ||
        !here.overlaps(range)) {
      continue;
    }
    const bool nameless = inode == 0 || std::strstr(line.data(), " /anon_hugepage") != nullptr;
    if (!whole) whole = Vma{here, true};
    whole->range.end = here.end;
    whole->anonymous = whole->anonymous && nameless && sharing == 'p';
    if (here.end >= range.end) return whole;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Vma> VmaCache::find(const Range& range) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.vma.range.contains(range);
  });
  if (found != entries_.end()) {
    if (found->vma.anonymous || found->uses_left-- > 0) return found->vma;
    entries_.erase(found);
  }
  const auto vma = read_vmas(range);
  if (!vma) return vma;
  if (entries_.size() == kMaxEntries) entries_.erase(entries_.begin());
  entries_.push_back({*vma, kUnmonitoredUses});
  return vma;
}

void VmaCache::unmapped(const Range& range) {
  // The part below the range stays cached. That saves reading the maps again each time the heap
  // shrinks.
  for (Entry& entry : entries_) {
    if (entry.vma.range.overlaps(range)) entry.vma.range.end = range.start;
  }
  std::erase_if(entries_,
                [](const Entry& entry) { return entry.vma.range.end <= entry.vma.range.start; });
}

}  // namespace xe::mr
