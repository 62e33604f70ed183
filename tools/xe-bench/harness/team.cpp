#include "harness/team.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "common/unique_fd.hpp"
#include "support/command_line.hpp"

namespace xe::bench {
namespace {

std::function<void()>& waiting_progress() {
  static std::function<void()> progress;
  return progress;
}

void check_call(bool succeeded, const char* call) {
  if (!succeeded) or_throw(Status(fail_call(call)));
}

class ForkedPair : public Team {
 public:
  ForkedPair(int rank, int socket) : Team(rank, 2, rank), socket_(socket) {}

  std::vector<std::string> gather(const std::string& mine) override {
    const std::string framed = '.' + mine;  // An empty datagram would read as a hang-up.
    check_call(::send(socket_, framed.data(), framed.size(), MSG_NOSIGNAL) > 0, "send");
    ssize_t length = 0;
    while ((length = ::recv(socket_, nullptr, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT)) < 0) {
      check_call(errno == EAGAIN, "recv");
      if (waiting_progress()) waiting_progress()();
      ::sched_yield();
    }
    std::string theirs(length, '\0');
    check_call(::recv(socket_, theirs.data(), theirs.size(), 0) > 0, "recv");
    theirs.erase(0, 1);
    return rank == 0 ? std::vector{mine, theirs} : std::vector{theirs, mine};
  }

 private:
  int socket_;
};

pid_t fork_rank(int rank, int socket, const Options& options, const Work& work) {
  const pid_t child = ::fork();
  check_call(child >= 0, "fork");
  if (child > 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ForkedPair team(rank, socket);
  try {
    std::exit(run_rank(options, team, work));
  } catch (const std::exception& error) {
    std::exit(tools::complain(kTool, error.what()));
  }
}

void pin(uint64_t cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  if (::sched_setaffinity(0, sizeof only, &only) == 0) return;
  throw std::runtime_error(fmt::format("--cpus: this process may not run on CPU {}", cpu));
}

}  // namespace

WhileWaiting::WhileWaiting(std::function<void()> progress) {
  waiting_progress() = std::move(progress);
}

WhileWaiting::~WhileWaiting() { waiting_progress() = nullptr; }

void Team::together(const std::function<void()>& step) {
  std::string failure;
  try {
    step();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  for (const std::string& cause : gather(failure)) {
    if (!cause.empty()) throw SharedFailure(cause);
  }
}

int run_rank(const Options& options, Team& team, const Work& work) {
  try {
    team.together([&] {
      if (!options.cpus.empty()) pin(options.cpus[team.local_rank % options.cpus.size()]);
    });
    work(team);
    return 0;
  } catch (const SharedFailure& failure) {
    if (team.rank == 0) tools::complain(kTool, failure.what());
    team.barrier();  // Otherwise the launcher could kill rank 0 before it has printed.
    return 1;
  }
}

int run_forked_pair(const Options& options, const Work& work) {
  std::array<int, 2> ends{};
  check_call(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0,
             "socketpair");
  const std::array sockets{UniqueFd(ends[0]), UniqueFd(ends[1])};
  const std::array ranks{fork_rank(0, ends[0], options, work),
                         fork_rank(1, ends[1], options, work)};
  int first = 0;
  const pid_t other = ::wait(&first) == ranks[0] ? ranks[1] : ranks[0];
  if (first != 0) ::kill(other, SIGTERM);
  int second = 0;
  ::waitpid(other, &second, 0);
  const int status = first != 0 ? first : second;
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  return tools::complain(kTool, fmt::format("a rank died: {}", ::strsignal(WTERMSIG(status))));
}

}  // namespace xe::bench
