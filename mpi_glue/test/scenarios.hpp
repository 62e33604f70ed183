// What the scenarios of the `scenarios` program share.
#pragma once

#include <functional>

#include "rank.hpp"

namespace test {

using ze_app::Gpu;
using ze_app::pattern;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

inline int next_rank() { return (rank_in() + 1) % ranks_in(); }
inline int previous_rank() { return (rank_in() + ranks_in() - 1) % ranks_in(); }

// From rank 0 to rank 1. Returns MPI's code.
inline int send_to_rank_one(void* buffer, size_t size) {
  const int count = static_cast<int>(size);
  if (rank_in() == 0) return MPI_Send(buffer, count, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  return MPI_Recv(buffer, count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// The same, with a pattern that rank 1 checks.
inline void send_pattern(const Gpu& gpu, uint8_t* buffer, size_t size, uint32_t seed) {
  if (rank_in() == 0) gpu.upload(buffer, pattern(size, seed));
  EXPECT(send_to_rank_one(buffer, size) == MPI_SUCCESS);
  EXPECT(gpu.download(buffer, size) == pattern(size, seed));
}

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
