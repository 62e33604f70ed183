// The interface of xe_sim.h, and the report at exit.
#include <fcntl.h>

#include <cstdio>
#include <cstring>

#include "api/entry.hpp"
#include "memory/watch.hpp"
#include "run/engine.hpp"

namespace xe::sim {
namespace {

constinit std::atomic<pid_t> reporting_process = 0;

void read_counts(xe_sim_counts* out) {
  count_touched_pages();
#define XE_SIM_FIELD(name) out->name = counts().name;
  XE_SIM_TOTALS(XE_SIM_FIELD)
  XE_SIM_LEVELS(XE_SIM_FIELD)
#undef XE_SIM_FIELD
}

void reset_counts() {
  const std::lock_guard held(the<DriverLock>());
  count_touched_pages();
#define XE_SIM_FIELD(name) counts().name = 0;
  XE_SIM_TOTALS(XE_SIM_FIELD)
#undef XE_SIM_FIELD
  for (auto& [function, calls] : counts().by_function) calls = 0;
}

uint64_t calls_of(const char* function) {
  const std::lock_guard held(the<DriverLock>());
  const auto found = counts().by_function.find(function);
  return found == counts().by_function.end() ? UINT64_MAX : found->second;
}

int set(const char* name, const char* value) {
  const std::lock_guard held(the<DriverLock>());
  wake_engine();
  if (!change_setting(name, value)) return -1;
  if (faults_are_known()) return 0;
  settings().faults.clear();
  return -1;
}

void drain_all() {
  const std::lock_guard held(the<DriverLock>());
  drain();
}

std::string report() {
  xe_sim_counts now{};
  read_counts(&now);
  std::string line = "xe_sim: pid=" + std::to_string(getpid());
#define XE_SIM_FIELD(name) line += " " #name "=" + std::to_string(now.name);
  XE_SIM_TOTALS(XE_SIM_FIELD)
  XE_SIM_LEVELS(XE_SIM_FIELD)
#undef XE_SIM_FIELD
  for (const auto& [function, calls] : counts().by_function) {
    if (calls != 0) line += ' ' + function + '=' + std::to_string(calls);
  }
  return line + '\n';
}

// One write, so that the ranks of a job can share a file.
[[gnu::destructor]] void at_exit() {
  if (reporting_process != getpid()) return;
  const std::lock_guard held(the<DriverLock>());
  stop_background();
  const std::string& path = settings().stats;
  if (path.empty()) return;
  const UniqueFd file(path == "1" ? dup(STDERR_FILENO)
                                  : open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666));
  const std::string line = report();
  if (!file || write(file.get(), line.data(), line.size()) < 0) {
    std::fprintf(stderr, "xe_sim: XE_SIM_STATS=%s: %s\n", path.c_str(), std::strerror(errno));
  }
}

}  // namespace

void report_at_exit() { reporting_process = getpid(); }

}  // namespace xe::sim

const xe_sim_control xe_sim_control_table = {
    xe::sim::read_counts,
    xe::sim::reset_counts,
    xe::sim::calls_of,
    xe::sim::set,
    xe::sim::drain_all,
    [] { return xe::sim::is_preloaded() ? 1 : 0; },
    [] { return "a simulated driver, no GPU"; },
};
