#include "collective/liveness.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "common/unique_fd.hpp"

namespace xe::glue::collective {
namespace {

// Zero if the process has ended, and nothing if that cannot be told.
std::optional<uint64_t> start_time_of(int64_t pid) {
  const UniqueFd file(::open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC));
  char text[1024] = {};
  if (!file || ::read(file.get(), text, sizeof text - 1) < 0)
    return errno == ENOENT || errno == ESRCH ? std::optional<uint64_t>(0) : std::nullopt;
  // The name, which may hold anything, is field 2 of proc(5).
  const auto field = [&](int number) {
    const char* at = std::strrchr(text, ')');
    for (int i = 2; i < number && at != nullptr; i++) at = std::strchr(at + 1, ' ');
    return at != nullptr ? at + 1 : nullptr;
  };
  const char* state = field(3);
  const char* threads = field(20);
  const char* start = field(22);
  if (state == nullptr || threads == nullptr || start == nullptr) return std::nullopt;
  // The state is the first thread's, which may end before the others.
  if ((*state == 'Z' || *state == 'X') && std::strtol(threads, nullptr, 10) <= 1) return 0;
  return std::strtoull(start, nullptr, 10);
}

}  // namespace

Process Process::own() { return {::getpid(), start_time_of(::getpid()).value_or(0)}; }

bool Process::has_ended() const {
  return start_time != 0 && start_time_of(pid).value_or(start_time) != start_time;
}

}  // namespace xe::glue::collective
