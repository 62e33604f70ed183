// The liveness probe: /proc/PID/stat where the start time is known, and kill() where it is not.
#include "common/process_identity.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "common/unique_fd.hpp"

namespace xe {
namespace {

// Reads a process's start time. Returns zero if it has ended, and nullopt if /proc does not say.
std::optional<uint64_t> start_time_of(int64_t pid) {
  const UniqueFd file(::open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC));
  char text[1024] = {};
  if (!file || ::read(file.get(), text, sizeof text - 1) < 0)
    return errno == ENOENT || errno == ESRCH ? std::optional<uint64_t>(0) : std::nullopt;
  // Fields are numbered as in proc(5). Field 2, the name, may contain spaces and parentheses, so
  // counting starts at its closing parenthesis.
  const auto field = [&](int number) {
    const char* at = std::strrchr(text, ')');
    for (int i = 2; i < number && at != nullptr; i++) at = std::strchr(at + 1, ' ');
    return at != nullptr ? at + 1 : nullptr;
  };
  const char* state = field(3);
  const char* threads = field(20);
  const char* start = field(22);
  if (state == nullptr || threads == nullptr || start == nullptr) return std::nullopt;
  // The state is that of the main thread, which can be a zombie while other threads still run.
  if ((*state == 'Z' || *state == 'X') && std::strtol(threads, nullptr, 10) <= 1) return 0;
  return std::strtoull(start, nullptr, 10);
}

}  // namespace

ProcessIdentity ProcessIdentity::own() {
  return {::getpid(), start_time_of(::getpid()).value_or(0)};
}

bool ProcessIdentity::has_ended() const {
  if (start_time != 0) return start_time_of(pid).value_or(start_time) != start_time;
  return ::kill(static_cast<pid_t>(pid), 0) != 0 && errno == ESRCH;
}

}  // namespace xe
