#include "mr/areas.hpp"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <cstring>

namespace xe::mr {
namespace {

constexpr size_t kMaxKnown = 64;
constexpr unsigned kUsesUnwatched = 64;

std::optional<Area> read_around(const Range& range) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> maps(std::fopen("/proc/self/maps", "re"));
  std::optional<Area> whole;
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
    if (!whole) whole = Area{here, true};
    whole->range.end = here.end;
    whole->anonymous = whole->anonymous && nameless && sharing == 'p';
    if (here.end >= range.end) return whole;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Area> Areas::around(const Range& range) {
  const auto found = std::find_if(known_.begin(), known_.end(), [&](const Known& known) {
    return known.area.range.contains(range);
  });
  if (found != known_.end()) {
    if (found->area.anonymous || found->uses_left-- > 0) return found->area;
    known_.erase(found);
  }
  const auto area = read_around(range);
  if (!area) return area;
  if (known_.size() == kMaxKnown) known_.erase(known_.begin());
  known_.push_back({*area, kUsesUnwatched});
  return area;
}

void Areas::unmapped(const Range& range) {
  // Keeping the part below spares a new look at the heap each time it shrinks.
  for (Known& known : known_) {
    if (known.area.range.overlaps(range)) known.area.range.end = range.start;
  }
  std::erase_if(known_,
                [](const Known& known) { return known.area.range.end <= known.area.range.start; });
}

}  // namespace xe::mr
