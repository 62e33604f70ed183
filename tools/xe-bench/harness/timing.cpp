#include "harness/timing.hpp"

#include <dlfcn.h>
#include <rdma/fi_ext_xe_verbs.h>

#include <algorithm>
#include <cmath>

#include "harness/line_probe.hpp"

namespace xe::bench {
namespace {

constexpr std::array kNames{
    "eager_bytes",   "ipc_bytes",           "rdma_bytes",     "cma_bytes",     "stream_bytes",
    "staged_bytes",  "device_bounce_bytes", "registrations",  "driver_calls",  "driver_queries",
    "driver_copies", "driver_kernels",      "driver_exports", "driver_imports"};
constexpr size_t kProviderCounts = 8;
constexpr std::array<std::string_view, 4> kShown{"staged_bytes", "driver_calls", "driver_queries",
                                                 "driver_copies"};

// Two, so that both halves of anything double-buffered are set up.
constexpr uint64_t kWarmUp = 2;

// A sample is taken again if the ranks' cores were moved apart or together meanwhile, unless the
// user has fixed the number of iterations.
constexpr double kMaxDrift = 1.5;
constexpr uint64_t kMaxTries = 4;

// Null unless this process has an xe_verbs endpoint open.
const fi_xe_verbs_process_ops* provider_in_use() {
  void* library = ::dlopen("libxe_verbs-fi.so", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  const auto get = reinterpret_cast<decltype(&fi_xe_verbs_get_process_ops)>(
      ::dlsym(library, "fi_xe_verbs_get_process_ops"));
  ::dlclose(library);  // libfabric still holds it.
  return get != nullptr && get()->endpoint_count() > 0 ? get() : nullptr;
}

uint64_t fit_iterations(double target, Team& team, const std::function<double(uint64_t)>& loop) {
  for (uint64_t iterations = 1;; iterations *= 4) {
    const std::vector<double> all = team.gather_values(loop(iterations));
    const double slowest = *std::max_element(all.begin(), all.end());
    if (slowest >= target / 4) return std::ceil(iterations * target / slowest);
  }
}

}  // namespace

CounterSnapshot CounterSnapshot::now(const Memory& memory) {
  static_assert(kNames.size() == kCounts);
  CounterSnapshot counters;
  counters.values_.fill(NAN);
  if (const auto* provider = provider_in_use()) {
    for (size_t i = 0; i < kProviderCounts; ++i) {
      uint64_t value = 0;
      if (provider->read_counter(kNames[i], &value) == 0) counters.values_[i] = value;
    }
  }
  if (memory.simulated()) {
    const xe_sim_counts sim = ze_app::counts();
    const std::array counts{sim.calls,   sim.queries, sim.copies,
                            sim.kernels, sim.exports, sim.imports};
    std::copy(counts.begin(), counts.end(), counters.values_.begin() + kProviderCounts);
  }
  return counters;
}

double CounterSnapshot::operator[](std::string_view name) const {
  return values_.at(std::find(kNames.begin(), kNames.end(), name) - kNames.begin());
}

CounterSnapshot& CounterSnapshot::add(const CounterSnapshot& other, double factor) {
  for (size_t i = 0; i < kCounts; ++i) values_[i] += factor * other.values_[i];
  return *this;
}

CounterSnapshot CounterSnapshot::summed_over(Team& team) const {
  CounterSnapshot sum;
  for (const CounterSnapshot& each : team.gather_values(*this)) sum.add(each);
  return sum;
}

void CounterSnapshot::append_to(Row& row, bool on_gpu) const {
  for (size_t i = 0; i < kCounts; ++i) {
    if (std::isnan(values_[i])) continue;
    Cell& cell = row.emplace_back(figure(kNames[i], values_[i], 1));
    if (!on_gpu || std::find(kShown.begin(), kShown.end(), kNames[i]) == kShown.end()) {
      cell.text.clear();
    }
  }
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Timing time_loop(const Options& options, Team& team, const Memory& memory,
                 const std::function<double(uint64_t)>& loop) {
  team.barrier();
  loop(kWarmUp);
  const double target = std::chrono::duration<double>(options.time).count() / options.samples;
  const uint64_t iterations =
      options.iterations != 0 ? options.iterations : fit_iterations(target, team, loop);

  LineProbe probe(options, team);
  std::vector<Timing> samples;
  CounterSnapshot counted;
  uint64_t taken = 0;
  for (double line_before = probe.nanoseconds(); samples.size() < options.samples; ++taken) {
    counted.add(CounterSnapshot::now(memory), -1);
    const double seconds = loop(iterations) / iterations;
    counted.add(CounterSnapshot::now(memory));
    const double line = probe.nanoseconds();
    const bool moved = std::max(line, line_before) > kMaxDrift * std::min(line, line_before);
    if (!moved || options.iterations != 0 || taken >= kMaxTries * options.samples) {
      samples.push_back({team.gather_values(seconds), (line + line_before) / 2, {}});
    }
    line_before = line;
  }
  const auto slowest = [](const Timing& sample) { return std::ranges::max(sample.seconds); };
  std::ranges::sort(samples, {}, slowest);
  Timing timing = samples[samples.size() / 2];
  timing.counters.add(counted.summed_over(team), 1.0 / (iterations * taken));
  return timing;
}

void Timing::append_to(Row& row, bool on_gpu) const {
  if (!std::isnan(line_ns)) row.push_back(figure("line_ns", line_ns, 0));
  counters.append_to(row, on_gpu);
}

}  // namespace xe::bench
