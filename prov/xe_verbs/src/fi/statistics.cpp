// Counts open endpoints, so that the statistics are printed once when the last one closes.
#include "fi/statistics.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "common/run_variables.hpp"
#include "common/unique_fd.hpp"
#include "util/async_thread.hpp"
#include "util/counters.hpp"
#include "util/process.hpp"
#include "util/settings.hpp"

namespace xe::fi {
namespace {

constinit std::atomic<bool> unreported{false};

// The path holds a pid, which in another namespace, or later, may be another process's.
bool is_statistics_file(const char* path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored) ==
         fmt::format("/memfd:{} (deleted)", kRunStatisticsName);
}

// The copy of the statistics that xe-run prints if this process is killed. The async thread's lock
// guards it.
class Snapshot {
 public:
  void start() {
    const char* path = std::getenv(kRunStatisticsVariable);
    if (file_ || path == nullptr || !is_statistics_file(path)) return;
    UniqueFd file(::open(path, O_WRONLY | O_CLOEXEC));
    if (!file || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return;
    file_ = std::move(file);
    owner_ = ::getpid();
    update();
    if (auto timer = AsyncHandler::every(kPeriod, [this] { update(); })) timer_ = std::move(*timer);
  }

  void withdraw() {
    if (!file_ || owner_ != ::getpid()) return;
    timer_ = {};
    write("");
    file_ = {};
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{250};

  void update() {
    write(fmt::format("xe_verbs: process {} ended early; these are its last known counters\n{}",
                      owner_, counter_report()));
  }

  // The text ends at its zero, so one write replaces it.
  void write(const std::string& text) const {
    [[maybe_unused]] const ssize_t written =
        ::pwrite(file_.get(), text.c_str(), text.size() + 1, 0);
  }

  UniqueFd file_;
  pid_t owner_ = 0;
  AsyncHandler timer_;
};

Snapshot& snapshot() {
  static Snapshot& instance = *new Snapshot;
  return instance;
}

}  // namespace

void note_endpoint_opened() {
  ++open_endpoints;
  unreported = true;
  if (settings().stats) with_async_blocked([] { snapshot().start(); });
}

void note_endpoint_closed() {
  if (--open_endpoints == 0) print_statistics();
}

void print_statistics() {
  if (!unreported.exchange(false) || !settings().stats) return;
  with_async_blocked([] { snapshot().withdraw(); });
  std::fputs(counter_report().c_str(), stderr);
}

}  // namespace xe::fi
