// xe-bench: the commands, their options and their defaults.
#include <sched.h>

#include <algorithm>
#include <climits>

#include "benchmarks/benchmarks.hpp"
#include "common/launcher.hpp"
#include "common/values.hpp"
#include "harness/team.hpp"
#include "ports/port.hpp"
#include "support/command_line.hpp"

namespace xe::bench {
namespace {

using tools::amount;
using tools::amounts;
using tools::choice;
using tools::flag;
using tools::Option;
using tools::text;

constexpr uint64_t kMillion = 1000000;

struct Benchmark {
  tools::Command command;
  int (*run)(const Options&);
};

std::vector<Option> join(std::initializer_list<std::vector<Option>> groups) {
  std::vector<Option> all;
  for (const auto& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

std::vector<Benchmark> benchmarks(Options& o) {
  const Option json = flag("--json", o.json, "Print one JSON object in place of the table");
  const Option provider = text("--provider", o.provider, "NAME",
                               "The libfabric provider (default: FI_PROVIDER, else xe_verbs)");
  const Option plugin = text("--plugin", o.plugin, "FILE", "Measure another library through this");
  const Option sizes = amounts("--sizes", o.sizes, 0, kGiB, "Message sizes in bytes, as in 8,64K");
  const Option max_size =
      amount("--max-size", o.max_size, 8, kGiB, "The largest of the default sizes (default: 64M)");
  const Option devices =
      amounts("--devices", o.devices, 0, 4095, "The device of each local rank, in turn");
  const Option memory = choice(
      "--memory", o.memory, {"host", "device", "exportable", "pinned", "shared"},
      "Where the buffers lie (default: device for collectives, halo and windows, else host)");
  const auto iterations = [&o](const char* help) {
    return amount("--iterations", o.iterations, 1, 1000 * kMillion, help);
  };
  const std::vector<Option> timing{
      {"--time", "TIME", "How long to measure each size (default: 200ms)",
       "a time from 1ms to 60m, such as 2s",
       [&o](const std::string& given) {
         o.time = parse_duration(given).value_or(std::chrono::milliseconds(0));
         return o.time.count() > 0 && o.time <= std::chrono::hours(1);
       }},
      iterations("Iterations in a sample, in place of --time"),
      amount("--samples", o.samples, 1, 1000, "Samples to take the median of (default: 5)"),
      amounts("--cpus", o.cpus, 0, CPU_SETSIZE - 1, "The CPU of each local rank, in turn")};
  const std::vector<Option> messages =
      join({{choice("--api", o.api, {"fabric", "mpi", "bare-copy", "staged-copy"},
                    "What carries the messages; mpi needs mpiexec -n 2"),
             provider, plugin, memory, devices, sizes, max_size, json},
            timing});
  const std::vector<Option> streams =
      join({messages,
            {amount("--window", o.window, 1, kMaxWindow, "Messages in flight (default: 64)"),
             flag("--distinct", o.distinct,
                  "Give each message of a window its own buffers; needs --api=mpi")}});
  const std::vector<Option> accesses =
      join({{provider, plugin, memory, devices, sizes, max_size, json,
             amount("--window", o.window, 1, kMaxWindow, "Operations in flight (default: 64)")},
            timing});
  const std::vector<Option> collectives =
      join({{amounts("--counts,--count", o.counts, 1, INT_MAX, "Elements a rank (default: 8K,8M)"),
             choice("--datatype", o.datatype,
                    {"int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"},
                    "The type of an element"),
             choice("--form", o.form, {"blocking", "nonblocking", "persistent", "varying"},
                    "Which form to call; varying is the blocking v form, with equal counts"),
             choice("--algorithm", o.algorithm, {"auto", "one-step", "two-step", "mpi"},
                    "The glue's algorithm"),
             flag("--host-route", o.host_route, "Have the glue go through host memory"),
             flag("--baseline", o.baseline, "Copy to the host, call MPI there, and copy back"),
             flag("--verify", o.verify, "Check every call, on new data, and not only the last"),
             memory, devices, json},
            timing});
  const std::vector<Option> windows = join(
      {{amount("--run", o.run, 1, kGiB, "Make the target runs of so many bytes, with gaps as long"),
        memory, devices, sizes, max_size, json},
       timing});
  return {
      {{"demo", "Exchange and verify device buffers between two MPI ranks; show each size's path",
        join({{max_size, devices}, timing})},
       run_demo},
      {{"latency", "Half the round trip of a ping-pong", messages}, run_point_to_point},
      {{"rate", "Small messages a second, one way", streams}, run_point_to_point},
      {{"bandwidth", "Bytes a second, one way", streams}, run_point_to_point},
      {{"put", "The time of one RMA write, in a window of them", accesses}, run_one_sided},
      {{"get", "The same for an RMA read", accesses}, run_one_sided},
      {{"atomic", "The same for a 64-bit fetch-and-add", accesses}, run_one_sided},
      {{"allreduce", "MPI_Allreduce with MPI_SUM", collectives}, run_collective},
      {{"allgather", "MPI_Allgather", collectives}, run_collective},
      {{"alltoall", "MPI_Alltoall", collectives}, run_collective},
      {{"reduce-scatter", "MPI_Reduce_scatter_block with MPI_SUM", collectives}, run_collective},
      {{"scan", "MPI_Scan with MPI_SUM", collectives}, run_collective},
      {{"reduce", "MPI_Reduce with MPI_SUM, to each rank in turn", collectives}, run_collective},
      {{"gather", "MPI_Gather, to each rank in turn", collectives}, run_collective},
      {{"scatter", "MPI_Scatter, from each rank in turn", collectives}, run_collective},
      {{"bcast", "MPI_Bcast, from each rank in turn", collectives}, run_collective},
      {{"halo", "An exchange with two neighbours, alone and overlapped with computation",
        join({{memory, devices, sizes, max_size, json}, timing})},
       run_halo},
      {{"window-put", "MPI_Put and MPI_Win_flush, from the first rank to the last", windows},
       run_window},
      {{"window-get", "The same for MPI_Get", windows}, run_window},
      {{"coherence",
        "Check that a kernel sees what another MPI rank wrote to a buffer that it had read",
        {choice("--memory", o.memory, {"device", "exportable", "virtual"},
                "Where the buffers lie (default: device); virtual ones span two mappings"),
         amounts("--sizes", o.sizes, 8, 64 * kMiB, "Multiples of 8 (default: 8,256,4K,32K,256K)"),
         iterations("Rounds for each size and transfer (default: 500)"), devices, json}},
       run_coherence},
      {{"instructions",
        "Instructions a message, counted by callgrind",
        {provider, plugin, memory, devices, sizes, json,
         choice("--operation", o.operation, {"message", "put", "get", "atomic"}, "What to count"),
         iterations("Windows of 32 messages to count (default: 100)"),
         text("--profile", o.profile, "FILE", "Keep callgrind's output, for callgrind_annotate"),
         flag("--under-callgrind", o.under_callgrind, "Given by xe-bench to its own child")}},
       run_instructions},
      {{"memory",
        "Resident memory for each peer of an endpoint",
        {provider, json,
         amount("--unconnected", o.unconnected, 0, 10 * kMillion,
                "Peers that are only known (default: 100000)"),
         amount("--connected", o.connected, 0, 100000, "Peers that talk to it (default: 1000)"),
         amount("--traffic", o.traffic, 0, kGiB,
                "Bytes each way that make a peer busy (default: 256K)")}},
       run_footprint},
      {{"matching",
        "The cost of a match against the number of entries that wait",
        {provider, json, amount("--sources", o.sources, 1, 10000, "Senders (default: 100)"),
         amounts("--depths", o.depths, 1, 10 * kMillion, "Waiting entries (default: 100,10000)"),
         iterations("Rounds to take the median of (default: 200)")}},
       run_matching}};
}

// The default sizes fit in a GPU's caches, and take each of the provider's paths.
const char* complete_coherence(Options& o) {
  if (o.memory.empty()) o.memory = "device";
  if (o.iterations == 0) o.iterations = 500;
  if (o.sizes.empty()) o.sizes = {8, 256, 4 * kKiB, 32 * kKiB, 256 * kKiB};
  const bool aligned = std::ranges::all_of(o.sizes, [](uint64_t size) { return size % 8 == 0; });
  return aligned ? nullptr : "coherence takes sizes that are multiples of 8";
}

// Fills in the defaults that depend on the command. Returns a message if some options cannot go
// together, and null otherwise.
const char* complete(Options& o, const Benchmark& benchmark) {
  const bool window = benchmark.run == run_window;
  const bool collective = benchmark.run == run_collective || benchmark.run == run_halo;
  const bool demo = benchmark.run == run_demo;
  const bool counting = benchmark.run == run_instructions;
  const bool bare = o.api.ends_with("-copy");
  if (benchmark.run == run_coherence) return complete_coherence(o);
  if (demo) o.api = "mpi";
  const bool on_device = collective || window || demo;
  if (o.memory.empty()) o.memory = bare ? "exportable" : on_device ? "device" : "host";
  if (o.iterations == 0 && counting) o.iterations = 100;
  if (o.iterations == 0 && benchmark.run == run_matching) o.iterations = 200;
  const bool atomic = o.benchmark == "atomic" || o.operation == "atomic";
  if (o.sizes.empty() && (counting || atomic || o.benchmark == "rate")) o.sizes = {8};
  if (o.sizes.empty()) {
    for (uint64_t size = std::max<uint64_t>(8, o.run); size < o.max_size; size *= demo ? 8 : 2) {
      o.sizes.push_back(size);
    }
    o.sizes.push_back(o.max_size);
  }

  const bool host = o.memory == "host";
  if (atomic && o.sizes != std::vector<uint64_t>{8}) return "an atomic has 8 bytes";
  if (window && std::ranges::min(o.sizes) < std::max<uint64_t>(o.run, 1)) {
    return "each size must hold a byte, and a whole run";
  }
  if (counting && o.sizes.size() > 1) return "instructions takes one size";
  if (bare && o.memory != "exportable") return "the copy baselines take only --memory=exportable";
  if (host && !o.devices.empty()) return "--devices needs a --memory other than host";
  if (host && (o.baseline || o.host_route)) return "--baseline and --host-route need GPU memory";
  if (o.baseline && (o.host_route || !o.algorithm.empty())) {
    return "--baseline takes neither --algorithm nor --host-route";
  }
  if (o.distinct && o.api != "mpi") return "--distinct needs --api=mpi";
  if (o.api != "fabric" && !(o.provider.empty() && o.plugin.empty())) {
    return "--provider and --plugin need --api=fabric; MPI reads FI_PROVIDER";
  }
  return nullptr;
}

int run(int argc, char** argv) {
  Options options;
  options.command_line.assign(argv, argv + argc);
  const std::vector<Benchmark> all = benchmarks(options);
  tools::Command command{kTool, "Measures xe_verbs and its peers; see xe-bench(1)"};
  for (const Benchmark& benchmark : all) command.subcommands.push_back(benchmark.command);

  // Under a launcher only rank 0 reports a usage error. If another rank failed too, the launcher
  // could kill rank 0 before it has printed.
  const bool silent = or_throw(xe::world_rank()).value_or(0) != 0;
  const tools::Invocation given = tools::parse(command, argc, argv, silent);
  if (given.exit_status) return silent ? 0 : *given.exit_status;
  options.benchmark = given.subcommand;
  const Benchmark& chosen = *std::find_if(all.begin(), all.end(), [&](const Benchmark& benchmark) {
    return benchmark.command.name == given.subcommand;
  });
  if (const char* conflict = complete(options, chosen)) {
    return silent ? 0 : tools::complain(kTool, conflict, tools::kUsageStatus);
  }
  return chosen.run(options);
}

}  // namespace
}  // namespace xe::bench

int main(int argc, char** argv) try {
  return xe::bench::run(argc, argv);
} catch (const std::exception& error) {
  return xe::tools::complain(xe::bench::kTool, error.what());
}
