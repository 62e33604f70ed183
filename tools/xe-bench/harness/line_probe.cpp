#include "harness/line_probe.hpp"

#include <fcntl.h>
#include <sched.h>

#include <atomic>
#include <cmath>

#include "harness/timing.hpp"
#include "util/process.hpp"

namespace xe::bench {
namespace {

struct Whereabouts {
  uint64_t node;
  int cpu;
  pid_t process;
  int segment;
};

}  // namespace

LineProbe::LineProbe(const Options& options, Team& team) : team_(team) {
  if (team.size != 2 || options.cpus.empty()) return;
  const UniqueFd own = or_throw(create_segment("xe-bench line", kCacheLine));
  const auto ranks =
      team.gather_values(Whereabouts{node_id(), ::sched_getcpu(), ::getpid(), own.get()});
  if (ranks[0].node != ranks[1].node || ranks[0].cpu == ranks[1].cpu) return;
  team.together([&] {
    const std::string path = fmt::format("/proc/{}/fd/{}", ranks[0].process, ranks[0].segment);
    const UniqueFd first(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!first) or_throw(Status(fail_call("opening the other rank's cache line")));
    line_ = or_throw(map_segment(first.get(), kCacheLine));
  });
}

double LineProbe::nanoseconds() {
  if (line_.data() == nullptr) return NAN;
  constexpr size_t kBatches = 5;
  constexpr uint64_t kPasses = 200;
  const std::atomic_ref<uint64_t> count(*reinterpret_cast<uint64_t*>(line_.data()));
  team_.barrier();
  std::vector<double> batches(kBatches);
  for (double& batch : batches) {
    const Stopwatch watch;
    for (uint64_t turn = passes_ + team_.rank; turn < passes_ + kPasses; turn += 2) {
      while (count.load(std::memory_order_acquire) != turn) {
      }
      count.store(turn + 1, std::memory_order_release);
    }
    passes_ += kPasses;
    batch = watch.seconds() * 1e9 / kPasses;
  }
  return team_.gather_values(median(batches))[0];
}

}  // namespace xe::bench
