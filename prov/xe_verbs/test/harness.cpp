#include "harness.hpp"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <memory>
#include <sstream>
#include <thread>

#include "../../../fabtests/intel/machine/differences.hpp"
#include "stop_child.hpp"

namespace xe::test {
namespace {

bool is_child = false;

bool on_flex() {
  const char* const chosen = std::getenv("XE_SIM_INTEL");
  return chosen != nullptr && std::string_view(chosen) == "flex";
}

// One release of Intel's driver serves as Max and as Battlemage, so the test still chooses. The
// older one has only Flex, of which as many cards as Max has tiles stand in for Max.
void use_intel_machine(const std::string& variables) {
  const bool is_flex = on_flex();
  set_variables(is_flex ? "XE_SIM_DEVICES=4" : "XE_SIM_INTEL=max");
  std::istringstream words(variables);
  for (std::string word; words >> word;) {
    const std::string name = word.substr(0, word.find('='));
    const std::string value = word.substr(name.size() + 1);
    if (word == "XE_SIM_PROFILE=max") continue;
    if (is_flex && (word == "XE_SIM_PROFILE=battlemage" || value == "COMPOSITE")) {
      cr_skip_test("Flex has no %s", word.c_str());
    } else if (word == "XE_SIM_PROFILE=battlemage") {
      word = "XE_SIM_INTEL=battlemage";
    } else if (intel::is_simulator_only(name, value)) {
      needs_simulator(word);
    }
    set_variables(word);
  }
}

}  // namespace

void set_variables(const std::string& variables) {
  std::istringstream words(variables);
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    ::setenv(word.substr(0, equals).c_str(), word.substr(equals + 1).c_str(), 1);
  }
}

void use_machine(const std::string& variables) {
  set_variables(
      "ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1 XE_SIM_VIOLATIONS=abort");
  if (on_intel_driver()) return use_intel_machine(variables);
  ::setenv("ZE_ENABLE_ALT_DRIVERS", XE_SIM_DRIVER_PATH, 1);
  set_variables(variables);
}

bool on_intel_driver() { return std::getenv("XE_SIM_INTEL") != nullptr; }

void needs_simulator(const std::string& what) {
  if (!on_intel_driver()) return;
  if (is_child) throw std::runtime_error("the test must first call needs_simulator, for " + what);
  cr_skip_test("only the simulator has %s", what.c_str());
}

void needs_exports() {
  if (on_flex())
    cr_skip_test("release 22.43 takes a bounce on the device for the application's memory");
}

void keep_copies_on_the_gpu() {
  if (on_intel_driver()) set_variables("NEOReadDebugKeys=1 ExperimentalCopyThroughLock=0");
}

bool is_full_run() {
  const char* level = std::getenv("XE_LEVEL");
  return level != nullptr && std::string_view(level) == "full";
}

void expect_phrase(const std::string& text, const char* phrase) {
  cr_expect(text.find(phrase) != std::string::npos, "\"%s\" lacks \"%s\"", text.c_str(), phrase);
}

size_t open_descriptors() {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc/self/fd"), ::closedir);
  size_t entries = 0;
  while (const dirent* entry = ::readdir(folder.get())) {
    const long fd = std::strtol(entry->d_name, nullptr, 10);
    if (!on_intel_driver() || fd < intel::kFirstHandleDescriptor) ++entries;
  }
  return entries - 3;  // Dot, dot-dot and the folder's own.
}

void limit_descriptors(size_t most) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = most;
  if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) throw std::runtime_error("setrlimit");
}

bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 60000; ++tries) {
    if (holds()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

void Pipe::send_bytes(const void* bytes, size_t size) {
  if (::send(socket_.get(), bytes, size, MSG_NOSIGNAL) < 0) throw std::runtime_error("send");
}

bool Pipe::receive_bytes(void* bytes, size_t size) {
  return ::recv(socket_.get(), bytes, size, 0) == static_cast<ssize_t>(size);
}

Child::Child(const std::function<void(Pipe&)>& body) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) {
    throw std::runtime_error("socketpair");
  }
  process_ = ::fork();
  if (process_ < 0) throw std::runtime_error("fork");
  ::close(ends[process_ == 0 ? 0 : 1]);
  pipe = Pipe(ends[process_ == 0 ? 1 : 0]);
  if (process_ != 0) return;
  is_child = true;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The last exit handler to run: those before it are Criterion's, and belong to the parent.
  static int status = 0;
  std::atexit([] { ::_exit(status); });
  try {
    body(pipe);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "child: %s\n", error.what());
    status = 1;
  }
  std::exit(status);
}

Child::~Child() { kill(); }

bool Child::succeeded() {
  pipe = Pipe();
  int status = -1;
  ::waitpid(std::exchange(process_, 0), &status, 0);
  return status == 0;
}

void Child::stop() const { stop_child(process_); }

void Child::resume() const { ::kill(process_, SIGCONT); }

void Child::kill() {
  if (process_ == 0) return;
  ::kill(process_, SIGKILL);
  succeeded();
}

}  // namespace xe::test
