// Times a collective over all ranks, called back to back.
#include <algorithm>
#include <climits>
#include <cstdlib>
#include <deque>

#include "benchmarks/benchmarks.hpp"
#include "benchmarks/collective_call.hpp"
#include "benchmarks/elements.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

class Collective {
 public:
  Collective(const Options& options, Team& team)
      : team_(team),
        pattern_(Pattern::named(options.benchmark)),
        form_(options.form),
        memory_(options, team.local_rank),
        elements_(options.datatype, options.baseline) {
    const size_t largest = *std::max_element(options.counts.begin(), options.counts.end());
    if (form_ == "varying" && (!pattern_.has_varying_form || largest * team.size > INT_MAX)) {
      throw std::runtime_error("this collective has no v form for so many elements");
    }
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
  size_t input_size(size_t count) const {
    return count * elements_.size() * (pattern_.splits ? team_.size : 1);
  }
  size_t output_size(size_t count) const {
    return count * elements_.size() * (pattern_.result == Pattern::every_block ? team_.size : 1);
  }

  // The bytes that the busiest link carries, as nccl-tests defines them for its bus bandwidth. This
  // makes jobs of different sizes comparable.
  double bus_bytes(size_t count) const {
    const double others = (team_.size - 1.0) / team_.size;
    const size_t bytes = std::max(input_size(count), output_size(count));
    if (pattern_.name == "allreduce") return 2 * others * bytes;
    return bytes > count * elements_.size() ? others * bytes : bytes;
  }

  // The root moves on with each call, so that calls cannot overlap.
  void prepare(size_t count) {
    calls_.clear();
    void* input = host_input_ ? host_input_.get() : input_.get();
    void* output = host_input_ ? host_output_.get() : output_.get();
    for (int root = 0; root < team_.size; ++root) {
      const bool sends_only = pattern_.receivers == Pattern::others && root == team_.rank;
      calls_.emplace_back(pattern_, form_,
                          CollectiveCall::Arguments{input, sends_only ? input : output, int(count),
                                                    elements_.datatype(), elements_.sum(), root});
    }
  }

  void call(size_t count) {
    root_ = (root_ + 1) % team_.size;
    if (host_input_ && (pattern_.result != Pattern::one_block || team_.rank == root_)) {
      memory_.gpu()->copy(host_input_.get(), input_.get(), input_size(count));
    }
    calls_[root_].run();
    if (host_input_ && receives()) {
      memory_.gpu()->copy(output_.get(), host_output_.get(), output_size(count));
    }
  }

  // Gives this rank new data for the calls that follow. Each block has other values.
  void refill(size_t count) {
    ++round_;
    for (int block = 0; block < (pattern_.splits ? team_.size : 1); ++block) {
      memory_.write(input_.get() + block * count * elements_.size(),
                    elements_.values(count, team_.rank, team_.rank + 1, round_ + block));
    }
  }

  void check_last_call(size_t count) {
    const auto expect = [&](int block, int first, int last) {
      const uint64_t round = round_ + (pattern_.splits ? team_.rank : 0);
      memory_.expect(output_.get() + block * count * elements_.size(),
                     elements_.values(count, first, last + 1, round));
    };
    team_.together([&] {
      if (!receives()) return;
      if (pattern_.result == Pattern::one_block) expect(0, root_, root_);
      if (pattern_.result == Pattern::sum) expect(0, 0, team_.size - 1);
      if (pattern_.result == Pattern::prefix_sum) expect(0, 0, team_.rank);
      for (int rank = 0; pattern_.result == Pattern::every_block && rank < team_.size; ++rank) {
        expect(rank, rank, rank);
      }
    });
  }

 private:
  bool receives() const {
    return pattern_.receivers == Pattern::all ||
           (pattern_.receivers == Pattern::root) == (team_.rank == root_);
  }

  Team& team_;
  const Pattern& pattern_;
  std::string form_;
  Memory memory_;
  Elements elements_;
  Buffer input_;
  Buffer output_;
  Buffer host_input_;  // For the baseline only.
  Buffer host_output_;
  std::deque<CollectiveCall> calls_;  // One for each root.
  int root_ = 0;
  uint64_t round_ = 0;
};

Timing measure(const Options& options, Team& team, Collective& collective, size_t count) {
  collective.prepare(count);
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
  if (options.form != "blocking") facts.push_back(word("form", options.form));
  if (!options.algorithm.empty()) facts.push_back(word("algorithm", options.algorithm));
  if (options.host_route) facts.push_back(word("route", "shared host memory"));
  if (options.baseline) facts.push_back(word("route", "copy to the host, stock MPI, copy back"));
  describe_memory(facts, options, collective->memory());
  Report report(options, team.rank, facts);

  for (const uint64_t count : options.counts) {
    const Timing timing = measure(options, team, *collective, count);
    const double slowest = *std::max_element(timing.seconds.begin(), timing.seconds.end());
    Row row{whole("count", count),
            whole("bytes", std::max(collective->input_size(count), collective->output_size(count))),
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
