// Times a loop that all ranks run, and counts what the provider and the driver did in it.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <string_view>
#include <vector>

#include "harness/memory.hpp"
#include "harness/report.hpp"
#include "harness/team.hpp"

namespace xe::bench {

// The provider's counters, then the simulated driver's. NaN where there is nobody to ask.
class CounterSnapshot {
 public:
  static CounterSnapshot now(const Memory& memory);

  double operator[](std::string_view name) const;
  // Adds `factor` times the other.
  CounterSnapshot& add(const CounterSnapshot& other, double factor = 1);
  CounterSnapshot summed_over(Team& team) const;
  // Those that are known; the few that matter most also show in a table.
  void append_to(Row& row, bool on_gpu) const;

 private:
  static constexpr size_t kCounts = 14;
  std::array<double, kCounts> values_{};
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

double median(std::vector<double> values);

// For one iteration.
struct Timing {
  // Adds the counts, and the cost of a cache line where it is known.
  void append_to(Row& row, bool on_gpu) const;

  std::vector<double> seconds;  // Each rank's, in the median sample.
  double line_ns;               // Around that sample; see LineProbe.
  CounterSnapshot counters;     // All ranks together.
};

// `loop` runs so many iterations and returns the seconds that count.
Timing time_loop(const Options& options, Team& team, const Memory& memory,
                 const std::function<double(uint64_t iterations)>& loop);

}  // namespace xe::bench
