// Counts the instructions of one message with callgrind: posting the receive, sending, and reading
// both completions. For a one-sided operation it counts both ends too, until the operation is
// complete. They go 32 at a time between two endpoints of one process. The program runs
// itself again under callgrind, which collects only inside xe_bench_counted.
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "benchmarks/benchmarks.hpp"
#include "common/unique_fd.hpp"
#include "harness/report.hpp"
#include "harness/team.hpp"
#include "ports/open.hpp"

extern "C" [[gnu::noinline, gnu::visibility("default")]] void xe_bench_counted(
    const std::function<void()>& step) {
  step();
  asm volatile("");  // No tail call: callgrind must see this function return.
}

namespace xe::bench {
namespace {

constexpr size_t kWindow = 32;
constexpr uint64_t kWarmUpWindows = 40;
constexpr std::chrono::milliseconds kNap{2};
constexpr int kMaxNaps = 30000;

// Starts what it can, sleeps, and reads what has completed, until the window is done. Spinning
// instead would count the wait.
void run_window(Port& sender, Port& receiver, size_t size,
                void (*perform)(const std::function<void()>&)) {
  size_t receives = kWindow;
  size_t sends = kWindow;
  size_t receiving = 0;
  size_t sending = 0;
  const std::function<void()> start = [&] {
    receives -= receiver.receive(size, receives);
    if (receives == 0) sends -= sender.send(size, sends);
  };
  const std::function<void()> reap = [&] {
    receiving = receiver.poll();
    sending = sender.poll();
  };
  for (int naps = 0; naps < kMaxNaps; ++naps) {
    if (sends != 0) perform(start);
    const size_t unfinished = receiving + sending;
    // Only a poll that brought nothing is followed by a nap: some libraries take one message a
    // poll.
    if (naps == 0) std::this_thread::sleep_for(kNap);
    perform(reap);
    if (sends + receiving + sending == 0) return;
    if (receiving + sending == unfinished) std::this_thread::sleep_for(kNap);
  }
  throw std::runtime_error("a window of messages did not complete");
}

void exchange_windows(const Options& options) {
  const size_t size = options.sizes.front();
  const Station from(options, 0, size, PortSetup::every_completion);
  const Station to(options, 1, size, PortSetup::every_completion);
  from.port->connect(to.port->address());
  to.port->connect(from.port->address());
  from.memory.write(from.outgoing.get(), ze_app::pattern(size, 1));
  for (uint64_t i = 0; i < kWarmUpWindows; ++i) {
    run_window(*from.port, *to.port, size, [](const std::function<void()>& step) { step(); });
  }
  from.memory.write(from.outgoing.get(), ze_app::pattern(size, 2));
  for (uint64_t i = 0; i < options.iterations; ++i) {
    run_window(*from.port, *to.port, size, xe_bench_counted);
  }
  to.memory.expect(to.incoming.get(), ze_app::pattern(size, 2));
  std::ofstream(options.profile) << from.port->description() << '\n';
}

void run_window(RmaPort& initiator, RmaPort& target, RmaOperation operation, size_t size,
                void (*perform)(const std::function<void()>&)) {
  size_t left = kWindow;
  bool complete = false;
  for (int naps = 0; naps < kMaxNaps; ++naps) {
    if (left != 0) perform([&] { left -= initiator.start(operation, size, left); });
    std::this_thread::sleep_for(kNap);
    perform([&] {
      target.poll();
      complete = initiator.poll();
    });
    if (complete && left == 0) return;
  }
  throw std::runtime_error("a window of operations did not complete");
}

void access_windows(const Options& options) {
  const size_t size = options.sizes.front();
  const RmaOperation operation = rma_operation_named(options.operation);
  const RmaStation from(options, 0, size);
  const RmaStation to(options, 1, size);
  from.port->connect(to.port->address());
  to.port->connect(from.port->address());
  for (uint64_t i = 0; i < kWarmUpWindows; ++i) {
    run_window(*from.port, *to.port, operation, size,
               [](const std::function<void()>& step) { step(); });
  }
  // Only this thread is counted, so any helper thread that the first accesses woke must be asleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  for (const RmaStation* station : {&from, &to})
    station->prepare(operation, size, station == &from);
  for (uint64_t i = 0; i < options.iterations; ++i) {
    run_window(*from.port, *to.port, operation, size, xe_bench_counted);
  }
  for (const RmaStation* station : {&from, &to}) {
    station->verify(operation, size, station == &from, options.iterations * kWindow);
  }
  std::ofstream(options.profile) << from.port->description() << '\n';
}

// A file with no name, and a path to it that also works in a child.
struct ScratchFile {
  UniqueFd descriptor{::memfd_create(kTool, 0)};
  std::string path = fmt::format("/proc/self/fd/{}", descriptor.get());
};

// Returns the child's exit status.
int run_under_callgrind(const Options& options, const std::string& counts,
                        const std::string& description) {
  std::vector<std::string> words{"valgrind",
                                 "--quiet",
                                 "--tool=callgrind",
                                 "--toggle-collect=xe_bench_counted",
                                 "--callgrind-out-file=" + counts,
                                 fmt::format("/proc/{}/exe", ::getpid())};
  words.insert(words.end(), options.command_line.begin() + 1, options.command_line.end());
  words.insert(words.end(), {"--under-callgrind", "--profile", description});
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (const int error = ::posix_spawnp(&child, "valgrind", {}, {}, arguments.data(), environ)) {
    or_throw(Status(fail_call("valgrind", error)));
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

uint64_t collected(const std::string& counts) {
  constexpr std::string_view kTotal = "totals: ";
  std::ifstream file(counts);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(kTotal)) continue;
    if (const uint64_t total = std::stoull(line.substr(kTotal.size()))) return total;
  }
  throw std::runtime_error("callgrind collected nothing");
}

}  // namespace

int run_instructions(const Options& options) {
  if (options.under_callgrind) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    options.operation == "message" ? exchange_windows(options) : access_windows(options);
    return 0;
  }
  const ScratchFile counts;
  const ScratchFile description;
  if (const int status = run_under_callgrind(options, counts.path, description.path)) return status;
  if (!options.profile.empty() &&
      !(std::ofstream(options.profile) << std::ifstream(counts.path).rdbuf())) {
    throw std::runtime_error(fmt::format("cannot write {}", options.profile));
  }
  std::string library;
  std::getline(std::ifstream(description.path), library);
  const uint64_t messages = options.iterations * kWindow;
  Report report(options, 0,
                {word("library", library), word("memory", options.memory),
                 word("operation", options.operation)});
  report.add({whole("bytes", options.sizes.front()), whole("messages", messages),
              figure("instructions", static_cast<double>(collected(counts.path)) / messages, 1)});
  report.finish();
  return 0;
}

}  // namespace xe::bench
