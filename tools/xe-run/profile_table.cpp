#include "xe-run/profile_table.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "xe-run/cures.hpp"

namespace xe::run {
namespace {

using profile::Row;

// So many ranks are named for what they were doing when the job ended.
constexpr size_t kMaxUnfinished = 16;

double seconds(uint64_t nanoseconds) { return double(nanoseconds) / 1e9; }

std::string size_text(uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return bytes == 0 ? "-" : fmt::format("{} B", bytes);
  auto value = double(bytes);
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

std::string_view or_dash(std::string_view text) { return text.empty() ? "-" : text; }

// A quantity's sum over the ranks, and the rank that has most of it.
class Shares {
 public:
  void add(const RankRecord& rank, uint64_t amount) {
    total_ += amount;
    by_rank_[&rank] += amount;
  }
  uint64_t total() const { return total_; }
  std::pair<const RankRecord*, uint64_t> largest() const {
    return *std::ranges::max_element(by_rank_, {}, [](const auto& share) { return share.second; });
  }

 private:
  uint64_t total_ = 0;
  std::map<const RankRecord*, uint64_t> by_rank_;
};

struct Line {
  uint64_t calls = 0;
  uint64_t bytes = 0;
  uint64_t moved = 0;
  Shares time;
};

std::string call_lines(const Job& job) {
  using Key = std::array<std::string_view, 3>;
  std::map<Key, Line> by_key;
  for (const RankRecord& rank : job.ranks) {
    for (const Row& row : std::span(rank.rows).first(rank.row_count)) {
      for (const Key& key :
           {Key{row.call.view(), row.memory.view(), row.path.view()}, Key{"all"}}) {
        Line& line = by_key[key];
        line.calls += row.calls;
        line.bytes += row.bytes;
        line.moved += row.moved;
        line.time.add(rank, row.nanoseconds);
      }
    }
  }
  std::vector<std::pair<Key, Line>> lines(by_key.begin(), by_key.end());
  std::ranges::sort(lines, std::greater(), [](const auto& line) {
    return std::pair(line.second.time.total(), line.second.calls);
  });
  size_t width = 0;
  for (const auto& [key, line] : lines) width = std::max(width, key[0].size());

  std::string text = fmt::format("{:{}}  memory  path    {:>9}  {:>10}  {:>10}  {:>9}  slowest\n",
                                 "call", width, "count", "bytes", "moved", "seconds");
  for (const auto& [key, line] : lines) {
    const auto [rank, time] = line.time.largest();
    text +=
        fmt::format("{:{}}  {:6}  {:6}  {:9}  {:>10}  {:>10}  {:9.3f}  {:.3f} s, {}\n", key[0],
                    width, or_dash(key[1]), or_dash(key[2]), line.calls, size_text(line.bytes),
                    size_text(line.moved), seconds(line.time.total()), seconds(time), rank->name());
  }
  return text;
}

std::string path_line(const Job& job) {
  std::string text;
  for (size_t path = 0; path < profile::kPaths.size(); ++path) {
    uint64_t bytes = 0;
    for (const RankRecord& rank : job.ranks) bytes += rank.moved[path];
    if (bytes == 0) continue;
    text += fmt::format("{} {} {}", text.empty() ? "Moved in all:" : ",",
                        profile::kPaths[path].name, size_text(bytes));
  }
  return text.empty() ? text : text + ".\n";
}

std::string staging_lines(const Job& job) {
  std::map<std::pair<std::string_view, std::string_view>, Shares> by_call_and_reason;
  for (const RankRecord& rank : job.ranks) {
    for (const auto& staging : std::span(rank.stagings).first(rank.staging_count)) {
      by_call_and_reason[{staging.call.view(), staging.reason.view()}].add(rank, staging.bytes);
    }
  }
  std::string text;
  for (const auto& [key, bytes] : by_call_and_reason) {
    const auto [call, reason] = key;
    text += fmt::format("{} staged {}, most at {}: {}\n  Cure: {}\n",
                        call.empty() ? "A progress thread" : call, size_text(bytes.total()),
                        bytes.largest().first->name(), reason, cure_for(reason));
  }
  return text.empty() ? "Nothing was staged.\n" : text;
}

std::string unfinished_lines(const Job& job) {
  std::string text;
  size_t unfinished = 0;
  for (const RankRecord& rank : job.ranks) {
    if (rank.finalized != 0 || rank.is_in_finalize() || ++unfinished > kMaxUnfinished) continue;
    std::string state;
    for (const auto& [call, start] : rank.threads) {
      if (call.view().empty()) continue;
      state += fmt::format("{}in {} since {:.3f} s", state.empty() ? "" : ", and ", call.view(),
                           seconds(start - job.start));
    }
    if (state.empty()) {
      state = fmt::format("outside MPI since {:.3f} s", seconds(rank.last_end - job.start));
    }
    text += fmt::format("Unfinished: {} was {}.\n", rank.name(), state);
  }
  if (unfinished <= kMaxUnfinished) return text;
  return text + fmt::format("Unfinished: {} more ranks.\n", unfinished - kMaxUnfinished);
}

}  // namespace

std::string profile_table(const Job& job) {
  if (job.ranks.empty()) return "xe-run: no MPI call was recorded\n";
  uint64_t end = job.start;
  for (const RankRecord& rank : job.ranks) end = std::max(end, rank.last_end);
  std::string text = fmt::format("xe-run: profile of {} rank{} over {:.3f} s\n", job.size,
                                 job.size == 1 ? "" : "s", seconds(end - job.start));
  if (job.ranks.size() < job.size) {
    text += fmt::format(
        "Only {} of them left a record here. Each needs --profile, and a folder that all share.\n",
        job.ranks.size());
  }
  return text + call_lines(job) + path_line(job) + staging_lines(job) + unfinished_lines(job);
}

}  // namespace xe::run
