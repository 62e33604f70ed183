// What it costs two ranks to pass a cache line. Every node-local time follows it, and under a
// hypervisor it changes from one moment to the next.
#pragma once

#include <cstdint>

#include "harness/team.hpp"
#include "util/mapping.hpp"

namespace xe::bench {

// All ranks make it and use it together.
class LineProbe {
 public:
  LineProbe(const Options& options, Team& team);

  // One way, and the same on both ranks. NaN unless they are two, on two CPUs of one host.
  double nanoseconds();

 private:
  Team& team_;
  Mapping line_;
  uint64_t passes_ = 0;
};

}  // namespace xe::bench
