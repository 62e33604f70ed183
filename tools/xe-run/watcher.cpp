#include "xe-run/watcher.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>
#include <vector>

#include "common/run_variables.hpp"
#include "common/unique_fd.hpp"
#include "common/values.hpp"
#include "support/command_line.hpp"
#include "support/environment.hpp"

namespace xe::run {
namespace {

constexpr std::chrono::milliseconds kPeriod{25};

// The launcher takes the end of a rank from the closing of its sockets.
void close_all_but(int kept) {
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int fd : open) {
    if (fd != kept && fd != STDERR_FILENO) ::close(fd);
  }
}

}  // namespace

Result<ProcessIdentity> start_watcher(int kept, const std::function<bool()>& is_due,
                                      const std::function<void()>& report) {
  const ProcessIdentity rank = ProcessIdentity::own();
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) return fail_call("pipe");
  const UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return fail_call("fork");
  if (child != 0) {
    writing = {};
    ::waitpid(child, nullptr, 0);
    ProcessIdentity watcher{};
    if (::read(reading.get(), &watcher, sizeof watcher) == sizeof watcher) return watcher;
    return fail(FI_EAGAIN, "a process could not be started (see ulimit -u)");
  }

  if (::setsid() < 0 || ::fork() != 0) ::_exit(0);
  // A scheduler sends these to all of a job's processes, and a launcher may stop reading.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) {
    std::signal(signal, SIG_IGN);
  }
  try {
    const ProcessIdentity own = ProcessIdentity::own();
    if (::write(writing.get(), &own, sizeof own) != sizeof own) ::_exit(1);
    close_all_but(kept);
    while (!is_due() && !rank.has_ended()) std::this_thread::sleep_for(kPeriod);
    report();
  } catch (const std::exception& error) {
    tools::complain("xe-run", error.what());
  }
  ::_exit(0);
}

Status watch_statistics() {
  if (!parse_switch(tools::variable("FI_XE_VERBS_STATS")).value_or(false)) return {};
  const UniqueFd file(::memfd_create(kRunStatisticsName, MFD_CLOEXEC));
  if (!file) return fail_call("memfd_create");
  const auto print = [&] {
    std::string text(::lseek(file.get(), 0, SEEK_END), '\0');
    if (::pread(file.get(), text.data(), text.size(), 0) > 0) std::fputs(text.c_str(), stderr);
  };
  return start_watcher(
             file.get(), [] { return false; }, print)
      .map([&](const ProcessIdentity& watcher) {
        tools::set_variable(kRunStatisticsVariable,
                            fmt::format("/proc/{}/fd/{}", watcher.pid, file.get()));
      });
}

}  // namespace xe::run
