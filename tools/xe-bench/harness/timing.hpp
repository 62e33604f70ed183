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

// The values of the provider's counters and of the simulated driver's. A value is NaN if that
// library is not in use.
class CounterSnapshot {
 public:
  static CounterSnapshot now(const Memory& memory);

  double operator[](std::string_view name) const;
  // Adds `factor` times each value of `other`.
  CounterSnapshot& add(const CounterSnapshot& other, double factor = 1);
  CounterSnapshot summed_over(Team& team) const;
  // Appends the counters that have a value. All go in the JSON, and the most important few in the
  // table too.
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

// The result of time_loop, divided down to one iteration.
struct Timing {
  // Adds the counts, and the cost of a cache line where it is known.
  void append_to(Row& row, bool on_gpu) const;

  std::vector<double> seconds;  // Each rank's, in the median sample.
  double line_ns;               // Around that sample; see LineProbe.
  CounterSnapshot counters;     // All ranks together.
};

// Takes several samples on all ranks. `loop` runs the given number of iterations, and returns the
// seconds that it measured.
Timing time_loop(const Options& options, Team& team, const Memory& memory,
                 const std::function<double(uint64_t iterations)>& loop);

}  // namespace xe::bench
