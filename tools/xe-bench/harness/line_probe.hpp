// Measures the time for one cache line to pass between two ranks. Every time measured within a node
// depends on it, and under a hypervisor it changes from one moment to the next.
#pragma once

#include <cstdint>

#include "harness/team.hpp"
#include "util/mapping.hpp"

namespace xe::bench {

// Its constructor and its method are collective: all ranks must call them together.
class LineProbe {
 public:
  LineProbe(const Options& options, Team& team);

  // Returns the one-way time, which is the same on both ranks. It is NaN unless the job has two
  // ranks, on two CPUs of one host.
  double nanoseconds();

 private:
  Team& team_;
  Mapping line_;
  uint64_t passes_ = 0;
};

}  // namespace xe::bench
