// Times a halo exchange around a ring of MPI ranks, alone and with computation to hide it behind.
#include <mpi.h>

#include <algorithm>
#include <array>

#include "benchmarks/benchmarks.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

class Halo {
 public:
  Halo(const Options& options, Team& team) : team_(team), memory_(options, team.local_rank) {
    check_mpi_takes(memory_);
    const size_t largest = std::ranges::max(options.sizes);
    for (int side = 0; side < kSides; ++side) {
      edges_[side] = memory_.allocate(largest);
      ghosts_[side] = memory_.allocate(largest);
    }
  }

  const Memory& memory() const { return memory_; }

  // The computation keeps the core busy for that long, with no MPI call.
  void exchange(size_t size, double compute_seconds) {
    const int count = static_cast<int>(size);
    std::array<MPI_Request, size_t{2} * kSides> requests{};
    std::array<MPI_Status, size_t{2} * kSides> statuses;
    for (int side = 0; side < kSides; ++side) {
      MPI_Irecv(ghosts_[side].get(), count, MPI_BYTE, neighbour(side), 1 - side, MPI_COMM_WORLD,
                &requests[side]);
    }
    for (int side = 0; side < kSides; ++side) {
      MPI_Isend(edges_[side].get(), count, MPI_BYTE, neighbour(side), side, MPI_COMM_WORLD,
                &requests[kSides + side]);
    }
    if (compute_seconds > 0) {
      for (const Stopwatch watch; watch.seconds() < compute_seconds;) {
      }
    }
    MPI_Waitall(requests.size(), requests.data(), statuses.data());
  }

  void refill(size_t size) {
    ++round_;
    for (int side = 0; side < kSides; ++side) {
      memory_.write(edges_[side].get(), edge_of(team_.rank, side, size));
    }
  }

  void check(size_t size) {
    team_.together([&] {
      for (int side = 0; side < kSides; ++side) {
        memory_.expect(ghosts_[side].get(), edge_of(neighbour(side), 1 - side, size));
      }
    });
  }

 private:
  static constexpr int kSides = 2;

  int neighbour(int side) const { return (team_.rank + team_.size + 2 * side - 1) % team_.size; }
  std::vector<uint8_t> edge_of(int rank, int side, size_t size) const {
    return ze_app::pattern(size, (round_ * team_.size + rank) * kSides + side);
  }

  Team& team_;
  Memory memory_;
  std::array<Buffer, kSides> edges_;
  std::array<Buffer, kSides> ghosts_;
  uint32_t round_ = 0;
};

void benchmark(const Options& options, Team& team) {
  std::unique_ptr<Halo> halo;
  team.together([&] { halo = std::make_unique<Halo>(options, team); });
  Row facts{word("library", describe_mpi()), whole("ranks", team.size)};
  describe_memory(facts, options, halo->memory());
  Report report(options, team.rank, facts);

  for (const uint64_t size : options.sizes) {
    const auto measure = [&](double compute_seconds) {
      halo->refill(size);
      Timing timing = time_loop(options, team, halo->memory(), [&](uint64_t steps) {
        const Stopwatch watch;
        for (uint64_t i = 0; i < steps; ++i) halo->exchange(size, compute_seconds);
        return watch.seconds();
      });
      halo->check(size);
      return timing;
    };
    const Timing timing = measure(0);
    const double alone = std::ranges::max(timing.seconds);
    const double both = std::ranges::max(measure(alone).seconds);
    Row row{whole("bytes", size), figure("time_us", alone * 1e6, 2),
            figure("with_compute_us", both * 1e6, 2),
            figure("overlap_percent", 100 * std::clamp(2 - both / alone, 0.0, 1.0), 0)};
    timing.append_to(row, halo->memory().gpu() != nullptr);
    report.add(row);
  }
  report.finish();
}

}  // namespace

int run_halo(const Options& options) {
  return run_mpi_job(options, [&](Team& team) { benchmark(options, team); });
}

}  // namespace xe::bench
