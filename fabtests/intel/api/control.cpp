#include "api/control.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "api/calls.hpp"
#include "core/settings.hpp"
#include "gpu/activity.hpp"
#include "machine/common.hpp"
#include "machine/differences.hpp"
#include "memory/watch.hpp"

namespace xe::intel {
namespace {

constinit std::atomic<pid_t> reporting_process = 0;

// It grows by more than any test would tolerate as a difference.
uint64_t not_counted() {
  static constinit std::atomic<uint64_t> readings = 0;
  return XE_SIM_NOT_COUNTED + (++readings << 32);
}

void read_counts(xe_sim_counts* now) {
  sim::count_touched_pages();
#define XE_READ(name) now->name = counts().name;
  XE_SIM_TOTALS(XE_READ)
  XE_SIM_LEVELS(XE_READ)
#undef XE_READ
  // Only the driver knows these.
  now->live_objects = not_counted();
  now->pending = not_counted();
}

void reset_counts() {
  sim::count_touched_pages();
#define XE_RESET(name) counts().name = 0;
  XE_SIM_TOTALS(XE_RESET)
#undef XE_RESET
  reset_calls();
}

int set(const char* name, const char* value) {
  const std::lock_guard held(the<sim::DriverLock>());
  return !is_simulator_only(name, value) && sim::change_setting(name, value) ? 0 : -1;
}

// A count that is not kept is left out.
std::string report() {
  xe_sim_counts now{};
  read_counts(&now);
  std::string line = fmt::format("xe_sim: pid={}", getpid());
#define XE_REPORT(name) \
  if (now.name < XE_SIM_NOT_COUNTED) line += fmt::format(" " #name "={}", now.name);
  XE_SIM_TOTALS(XE_REPORT)
  XE_SIM_LEVELS(XE_REPORT)
#undef XE_REPORT
  return line + describe_calls() + '\n';
}

// The line is shorter than a stream's buffer, so it is one write, and ranks can share a file.
[[gnu::destructor]] void at_exit() {
  if (reporting_process != getpid()) return;
  const std::string& path = sim::settings().stats;
  if (path == "1") {
    std::fputs(report().c_str(), stderr);
  } else if (!path.empty() && !(std::ofstream(path, std::ios::app) << report() << std::flush)) {
    fmt::print(stderr, "xe_sim: XE_SIM_STATS={}: {}\n", path, std::strerror(errno));
  }
}

}  // namespace

void report_at_exit() { reporting_process = getpid(); }

}  // namespace xe::intel

const xe_sim_control xe_sim_control_table = {
    .read = xe::intel::read_counts,
    .reset = xe::intel::reset_counts,
    .calls = [](const char* function) { return xe::intel::calls_of(function); },
    .set = xe::intel::set,
    .drain = xe::intel::drain_queues,
    .sees_mappings = [] { return 1; },
    .describe = [] { return "Intel's driver over a fake kernel, no GPU"; },
};
