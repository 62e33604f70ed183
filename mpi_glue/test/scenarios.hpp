// What the scenarios of the `scenarios` program share.
#pragma once

#include <functional>
#include <map>

#include "rank.hpp"

namespace test {

using Scenarios = std::map<std::string, void (*)()>;
Scenarios message_scenarios();
Scenarios memory_scenarios();

using ze_app::Gpu;
using ze_app::pattern;

inline std::string argument;

inline int next_rank() { return (rank_in() + 1) % ranks_in(); }
inline int previous_rank() { return (rank_in() + ranks_in() - 1) % ranks_in(); }

// The bytes that pass through the host while `work` runs a second time. The first use of a device
// or a peer tests the path with bytes of its own.
inline uint64_t bytes_through_host(const std::function<void()>& prepare,
                                   const std::function<void()>& work) {
  work();
  MPI_Barrier(MPI_COMM_WORLD);
  prepare();
  MPI_Barrier(MPI_COMM_WORLD);
  ze_app::sim().reset();
  work();
  MPI_Barrier(MPI_COMM_WORLD);
  return ze_app::bytes_through_host();
}

}  // namespace test
