// The entry points of xe-bench's commands. Each returns the exit status.
#pragma once

#include "harness/options.hpp"

namespace xe::bench {

int run_demo(const Options& options);
int run_point_to_point(const Options& options);  // latency, rate, bandwidth
int run_one_sided(const Options& options);       // put, get, atomic
int run_collective(const Options& options);
int run_halo(const Options& options);
int run_window(const Options& options);  // window-put, window-get
int run_coherence(const Options& options);
int run_instructions(const Options& options);
int run_footprint(const Options& options);
int run_matching(const Options& options);

}  // namespace xe::bench
