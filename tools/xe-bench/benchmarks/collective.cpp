// Times MPI_Allreduce, MPI_Allgather and MPI_Bcast over all ranks, called back to back.
#include <algorithm>
#include <cstdlib>

#include "benchmarks/benchmarks.hpp"
#include "benchmarks/elements.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

enum class Operation { allreduce, allgather, bcast };

class Collective {
 public:
  Collective(const Options& options, Team& team)
      : team_(team),
        operation_(options.benchmark == "allreduce"   ? Operation::allreduce
                   : options.benchmark == "allgather" ? Operation::allgather
                                                      : Operation::bcast),
        memory_(options, team.local_rank),
        elements_(options.datatype, options.baseline) {
    const size_t largest = *std::max_element(options.counts.begin(), options.counts.end());
    input_ = memory_.allocate(input_size(largest));
    output_ = memory_.allocate(output_size(largest));
    if (!options.baseline) {
      check_mpi_takes(memory_);
      return;
    }
    host_input_ = memory_.gpu()->alloc(input_size(largest), ze_app::Kind::host);
    host_output_ = memory_.gpu()->alloc(output_size(largest), ze_app::Kind::host);
  }

  const Memory& memory() const { return memory_; }
  size_t input_size(size_t count) const { return count * elements_.size(); }
  size_t output_size(size_t count) const {
    return input_size(count) * (operation_ == Operation::allgather ? team_.size : 1);
  }

  // The bytes that the busiest link carries, as nccl-tests defines them for its bus bandwidth. This
  // makes jobs of different sizes comparable.
  double bus_bytes(size_t count) const {
    const double others = (team_.size - 1.0) / team_.size;
    const double factor = operation_ == Operation::allreduce   ? 2 * others
                          : operation_ == Operation::allgather ? others
                                                               : 1;
    return factor * output_size(count);
  }

  // The root of a broadcast moves on with each call, so that calls cannot overlap.
  void call(size_t count) {
    root_ = (root_ + 1) % team_.size;
    if (!host_input_) return call_mpi(input_.get(), output_.get(), count);
    const bool broadcast = operation_ == Operation::bcast;
    const bool root = team_.rank == root_;
    if (!broadcast || root) memory_.gpu()->copy(host_input_.get(), input_.get(), input_size(count));
    call_mpi(host_input_.get(), host_output_.get(), count);
    if (!broadcast || !root) {
      memory_.gpu()->copy(output_.get(), host_output_.get(), output_size(count));
    }
  }

  // Gives this rank new data for the calls that follow.
  void refill(size_t count) {
    memory_.write(input_.get(), elements_.values(count, team_.rank, team_.rank + 1, ++round_));
  }

  void check_last_call(size_t count) {
    team_.together([&] {
      if (operation_ == Operation::allreduce) {
        memory_.expect(output_.get(), elements_.values(count, 0, team_.size, round_));
      } else if (operation_ == Operation::allgather) {
        for (int rank = 0; rank < team_.size; ++rank) {
          memory_.expect(output_.get() + rank * input_size(count),
                         elements_.values(count, rank, rank + 1, round_));
        }
      } else if (team_.rank != root_) {
        memory_.expect(output_.get(), elements_.values(count, root_, root_ + 1, round_));
      }
    });
  }

 private:
  void call_mpi(void* input, void* output, size_t elements) const {
    const int count = static_cast<int>(elements);
    MPI_Datatype type = elements_.datatype();
    if (operation_ == Operation::allreduce) {
      MPI_Allreduce(input, output, count, type, elements_.sum(), MPI_COMM_WORLD);
    } else if (operation_ == Operation::allgather) {
      MPI_Allgather(input, count, type, output, count, type, MPI_COMM_WORLD);
    } else {
      MPI_Bcast(team_.rank == root_ ? input : output, count, type, root_, MPI_COMM_WORLD);
    }
  }

  Team& team_;
  Operation operation_;
  Memory memory_;
  Elements elements_;
  Buffer input_;
  Buffer output_;
  Buffer host_input_;  // For the baseline only.
  Buffer host_output_;
  int root_ = 0;
  uint64_t round_ = 0;
};

Timing measure(const Options& options, Team& team, Collective& collective, size_t count) {
  const auto timed_calls = [&](uint64_t calls) {
    const Stopwatch watch;
    for (uint64_t i = 0; i < calls; ++i) collective.call(count);
    return watch.seconds();
  };
  const auto checked_calls = [&](uint64_t calls) {
    double seconds = 0;
    for (uint64_t i = 0; i < calls; ++i) {
      collective.refill(count);
      team.barrier();
      seconds += timed_calls(1);
      collective.check_last_call(count);
    }
    return seconds;
  };
  if (options.verify) return time_loop(options, team, collective.memory(), checked_calls);
  collective.refill(count);
  Timing timing = time_loop(options, team, collective.memory(), timed_calls);
  collective.check_last_call(count);
  return timing;
}

void benchmark(const Options& options, Team& team) {
  std::unique_ptr<Collective> collective;
  team.together([&] { collective = std::make_unique<Collective>(options, team); });
  Row facts{word("library", describe_mpi()), whole("ranks", team.size),
            word("datatype", options.datatype)};
  if (!options.algorithm.empty()) facts.push_back(word("algorithm", options.algorithm));
  if (options.host_route) facts.push_back(word("route", "shared host memory"));
  if (options.baseline) facts.push_back(word("route", "copy to the host, stock MPI, copy back"));
  describe_memory(facts, options, collective->memory());
  Report report(options, team.rank, facts);

  for (const uint64_t count : options.counts) {
    const Timing timing = measure(options, team, *collective, count);
    const double slowest = *std::max_element(timing.seconds.begin(), timing.seconds.end());
    Row row{whole("count", count), whole("bytes", collective->output_size(count)),
            figure("time_us", slowest * 1e6, 2),
            figure("bus_gb_per_s", collective->bus_bytes(count) / slowest / 1e9, 3)};
    // With --verify the counts would include the checker's own copies.
    if (!options.verify) timing.append_to(row, collective->memory().gpu() != nullptr);
    row.push_back({"verified", true, "yes"});
    Cell& ranks = row.emplace_back(Cell{"rank_time_us", tools::Json::array(), " "});
    for (const double seconds : timing.seconds) {
      ranks.value.append(seconds * 1e6);
      ranks.text += fmt::format(" {:.2f}", seconds * 1e6);
    }
    report.add(row);
  }
  report.finish();
}

}  // namespace

int run_collective(const Options& options) {
  if (!options.algorithm.empty()) ::setenv("XE_MPI_GLUE_ALGORITHM", options.algorithm.c_str(), 1);
  if (options.host_route) ::setenv("XE_MPI_GLUE_HOST_ROUTE", "yes", 1);
  return run_mpi_job(options, [&](Team& team) { benchmark(options, team); });
}

}  // namespace xe::bench
