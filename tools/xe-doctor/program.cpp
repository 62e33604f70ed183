#include "xe-doctor/program.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <sstream>

#include "common/error.hpp"
#include "common/unique_fd.hpp"

namespace xe::doctor {
namespace {

constexpr int kTimedOut = 124;  // From timeout(1).
constexpr int kCannotRun = 126;
constexpr int kSignalled = 128;

Result<pid_t> spawn(std::vector<std::string> words, int output) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  pid_t process = 0;
  const int error =
      posix_spawnp(&process, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail_call(arguments[0], error);
  return process;
}

}  // namespace

bool Outcome::timed_out() const { return status == kTimedOut || status == kSignalled + SIGKILL; }

std::string Outcome::line_with(const std::string& text) const {
  for (const std::string& line : lines) {
    if (line.find(text) != std::string::npos) return line;
  }
  return {};
}

Outcome run_program(const std::vector<std::string>& words) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {kCannotRun, {fail_call("pipe").value().cause}};
  const UniqueFd output(ends[0]);
  std::vector<std::string> command{"timeout", "-k", "5", std::to_string(kPatienceSeconds), "env"};
  command.insert(command.end(), words.begin(), words.end());
  const auto process = spawn(command, UniqueFd(ends[1]).get());
  if (!process) return {kCannotRun, {process.error().cause}};

  std::stringstream text;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = ::read(output.get(), piece.data(), piece.size())) > 0;) {
    text.write(piece.data(), size);
  }
  int status = 0;
  ::waitpid(*process, &status, 0);
  Outcome outcome{WIFEXITED(status) ? WEXITSTATUS(status) : kSignalled + WTERMSIG(status), {}};
  for (std::string line; std::getline(text, line);) outcome.lines.push_back(line);
  return outcome;
}

}  // namespace xe::doctor
