// The latency, rate and bandwidth benchmarks between two ranks, over any Port. The demo is here
// too, since it is a ping-pong.
#include <algorithm>
#include <cmath>
#include <optional>

#include "benchmarks/benchmarks.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

// A window is the number of messages in flight at once. For large messages it is cut to this many
// bytes, to keep a sample short.
constexpr size_t kMaxBytesInWindow = 64 * kMiB;

size_t window_for(const Options& options, size_t size) {
  return std::clamp<size_t>(kMaxBytesInWindow / std::max<size_t>(size, 1), 1, options.window);
}

size_t bytes_used(const Options& options, size_t size) {
  return options.distinct ? size * window_for(options, size) : size;
}

void send_all(Port& port, size_t size, size_t count) {
  while ((count -= port.send(size, count)) != 0) port.poll();
}

void receive_all(Port& port, size_t size, size_t count) {
  while ((count -= port.receive(size, count)) != 0) port.poll();
}

void wait(Port& port) {
  while (port.poll() != 0) {
  }
}

// Each side posts its receive just after sending, while the message is under way.
void ping_pong(Port& port, int rank, size_t size, uint64_t iterations) {
  for (uint64_t i = 0; i < iterations; ++i) {
    if (rank == 0) send_all(port, size, 1);
    receive_all(port, size, 1);
    wait(port);
    if (rank == 1) send_all(port, size, 1);
  }
  wait(port);
}

// Rank 1 posts a window of receives, and then asks for the messages by sending an empty one. A last
// empty message tells rank 0 that everything has arrived.
void stream(Port& port, int rank, size_t size, size_t window, uint64_t iterations) {
  for (uint64_t i = 0; i <= iterations; ++i) {
    const size_t count = i < iterations ? window : 0;
    if (rank == 0) {
      receive_all(port, 0, 1);
      wait(port);
      send_all(port, size, count);
    } else {
      receive_all(port, size, count);
      send_all(port, 0, 1);
      wait(port);
    }
  }
}

// Two connected stations, one in each rank.
class Exchange {
 public:
  Exchange(const Options& options, Team& team, PortSetup::Use use)
      : options_(options), team_(team), use_(use), station_(open(options, team, use)) {
    const std::vector<std::string> addresses = team.gather(port().address());
    team.together([&] { port().connect(addresses[1 - team.rank]); });
    waiting_.emplace([this] { port().poll(); });
  }

  Port& port() { return *station_->port; }
  const Memory& memory() const { return station_->memory; }

  // Measures the time and the counters of one message, and verifies what arrived. It then sends and
  // verifies new bytes, to catch stale data in the caches that the run has filled.
  Timing measure(size_t size) {
    const bool streaming = use_ != PortSetup::ping_pong;
    const size_t window = window_for(options_, size);
    const size_t used = bytes_used(options_, size);
    const auto loop = [&](uint64_t iterations) {
      const Stopwatch watch;
      streaming ? stream(port(), team_.rank, size, window, iterations)
                : ping_pong(port(), team_.rank, size, iterations);
      return watch.seconds();
    };
    const auto checked = [&](const auto& send) {
      seed_ += 2;
      memory().write(station_->outgoing.get(), ze_app::pattern(used, seed_ + team_.rank));
      team_.barrier();
      send();
      team_.together([&] {
        if (streaming && team_.rank == 0) return;
        memory().expect(station_->incoming.get(), ze_app::pattern(used, seed_ + 1 - team_.rank));
      });
    };
    Timing timing{};
    checked([&] { timing = time_loop(options_, team_, memory(), loop); });
    checked([&] { loop(1); });
    const double share = 1.0 / (streaming ? window : 2);
    return {
        {timing.seconds[0] * share}, timing.line_ns, CounterSnapshot().add(timing.counters, share)};
  }

 private:
  static std::unique_ptr<Station> open(const Options& options, Team& team, PortSetup::Use use) {
    if (team.size != 2) {
      throw SharedFailure(
          fmt::format("{} takes 2 ranks, not {}: use mpiexec -n 2", options.benchmark, team.size));
    }
    size_t largest = 0;
    for (const size_t size : options.sizes) largest = std::max(largest, bytes_used(options, size));
    std::unique_ptr<Station> station;
    team.together(
        [&] { station = std::make_unique<Station>(options, team.local_rank, largest, use); });
    return station;
  }

  const Options& options_;
  Team& team_;
  PortSetup::Use use_;
  std::unique_ptr<Station> station_;
  std::optional<WhileWaiting> waiting_;
  uint32_t seed_ = 0;
};

std::string in_units(uint64_t bytes) {
  if (bytes != 0 && bytes % kMiB == 0) return fmt::format("{} MiB", bytes / kMiB);
  if (bytes != 0 && bytes % kKiB == 0) return fmt::format("{} KiB", bytes / kKiB);
  return fmt::format("{} B", bytes);
}

// The way that most of a message's bytes went, by the provider's counters.
std::string path_taken(const CounterSnapshot& message) {
  if (std::isnan(message["staged_bytes"])) return "not xe_verbs";
  if (message["staged_bytes"] > 0) return "staged through the host";
  constexpr std::array<std::pair<const char*, const char*>, 5> kPaths{
      {{"eager_bytes", "eager packet"},
       {"ipc_bytes", "device copy"},
       {"rdma_bytes", "RDMA read"},
       {"cma_bytes", "cross-memory attach"},
       {"stream_bytes", "packet stream"}}};
  const auto* busiest = std::max_element(kPaths.begin(), kPaths.end(), [&](auto left, auto right) {
    return message[left.first] < message[right.first];
  });
  if (message[busiest->first] == 0) return "not xe_verbs";
  return fmt::format("{}{}", busiest->second,
                     message["device_bounce_bytes"] > 0 ? " + device bounce" : "");
}

void demonstrate(const Options& options, Team& team) {
  Exchange exchange(options, team, PortSetup::ping_pong);
  const Memory& memory = exchange.memory();
  const auto say = [&](const std::string& line) {
    // MPICH makes stdout unbuffered, and puts would then write the newline by itself.
    if (team.rank == 0) std::fputs((line + '\n').c_str(), stdout);
    std::fflush(stdout);
  };
  say(fmt::format("MPI: {}", exchange.port().description()));
  say(fmt::format("GPU: {}, {}", memory.device_name(),
                  memory.simulated()
                      ? fmt::format("SIMULATED ({}): the speeds below say nothing about hardware",
                                    ze_app::sim().describe())
                      : "real hardware"));
  constexpr const char* kLine = "{:>8}  {:<28}{:>12}{:>12}{:>14}  {}";
  say(fmt::format(kLine, "size", "path", "one way, us", "MB/s", "bytes staged", "data"));
  for (const uint64_t size : options.sizes) {
    const CounterSnapshot before = CounterSnapshot::now(memory);
    const Timing message = exchange.measure(size);
    const double seconds = message.seconds[0];
    const double staged =
        CounterSnapshot::now(memory).add(before, -1).summed_over(team)["staged_bytes"];
    say(fmt::format(kLine, in_units(size), path_taken(message.counters),
                    fmt::format("{:.2f}", seconds * 1e6),
                    fmt::format("{:.2f}", size / seconds / 1e6),
                    std::isnan(staged) ? "unknown" : fmt::format("{:.0f}", staged), "verified"));
  }
}

void benchmark(const Options& options, Team& team) {
  const bool latency = options.benchmark == "latency";
  const auto streaming = options.distinct ? PortSetup::distinct : PortSetup::stream;
  Exchange exchange(options, team, latency ? PortSetup::ping_pong : streaming);
  Row facts{word("library", exchange.port().description())};
  describe_memory(facts, options, exchange.memory());
  Report report(options, team.rank, facts);
  for (const uint64_t size : options.sizes) {
    const Timing message = exchange.measure(size);
    const double seconds = message.seconds[0];
    Row row{whole("bytes", size),
            latency ? figure("latency_us", seconds * 1e6, 3)
                    : figure("million_per_s", 1e-6 / seconds, 6),
            figure("gb_per_s", size / seconds / 1e9, 3)};
    message.append_to(row, exchange.memory().gpu() != nullptr);
    report.add(row);
  }
  report.finish();
}

}  // namespace

int run_demo(const Options& options) {
  return run_mpi_job(options, [&](Team& team) { demonstrate(options, team); });
}

int run_point_to_point(const Options& options) {
  const auto run = options.api == "mpi" ? run_mpi_job : run_forked_pair;
  return run(options, [&](Team& team) { benchmark(options, team); });
}

}  // namespace xe::bench
