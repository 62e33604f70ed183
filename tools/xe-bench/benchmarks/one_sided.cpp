// The put, get and atomic benchmarks. Rank 0 posts a window of operations and waits until they are
// complete at both ends. Rank 1 only polls, for the libraries that need it to.
#include <algorithm>

#include "benchmarks/benchmarks.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

void benchmark(const Options& options, Team& team) {
  const RmaOperation operation = rma_operation_named(options.benchmark);
  std::optional<RmaStation> opened;
  team.together(
      [&] { opened.emplace(options, team.local_rank, *std::ranges::max_element(options.sizes)); });
  RmaStation& station = opened.value();
  RmaPort& port = *station.port;
  const std::vector<std::string> addresses = team.gather(port.address());
  team.together([&] { port.connect(addresses[1 - team.rank]); });
  const WhileWaiting waiting([&] { port.poll(); });

  Row facts{word("library", port.description())};
  describe_memory(facts, options, station.memory);
  Report report(options, team.rank, facts);
  for (const uint64_t size : options.sizes) {
    uint64_t operations = 0;
    const auto loop = [&](uint64_t iterations) {
      const Stopwatch watch;
      for (uint64_t i = 0; i < iterations && team.rank == 0; ++i) {
        for (size_t left = options.window; (left -= port.start(operation, size, left)) != 0;) {
          port.poll();
        }
        while (!port.poll()) {
        }
      }
      const double seconds = watch.seconds();
      operations += iterations * options.window;
      team.barrier();
      return seconds;
    };
    station.prepare(operation, size, team.rank == 0);
    const Timing timing = time_loop(options, team, station.memory, loop);
    team.together([&] { station.verify(operation, size, team.rank == 0, operations); });
    const double seconds = timing.seconds[0] / static_cast<double>(options.window);
    Row row{whole("bytes", size), figure("time_us", seconds * 1e6, 3),
            figure("gb_per_s", size / seconds / 1e9, 3)};
    Timing{{}, timing.line_ns, CounterSnapshot().add(timing.counters, 1.0 / options.window)}
        .append_to(row, station.memory.gpu() != nullptr);
    report.add(row);
  }
  report.finish();
}

}  // namespace

int run_one_sided(const Options& options) {
  return run_forked_pair(options, [&](Team& team) { benchmark(options, team); });
}

}  // namespace xe::bench
