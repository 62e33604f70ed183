// Tests the provider under low resource limits, and with system calls that are denied or fail.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <thread>

#include "echo.hpp"

using namespace xe::test;

namespace {

long filter_call(long call, uint32_t action, unsigned flags) {
  std::array<sock_filter, 4> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 1),
       BPF_STMT(BPF_RET | BPF_K, action), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  REQUIRE(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  const long result = ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
  REQUIRE(result >= 0);
  return result;
}

// Denies system calls from now on in every thread, as a container's filter would.
void deny(long call, int error = EPERM) {
  filter_call(call, SECCOMP_RET_ERRNO | error, SECCOMP_FILTER_FLAG_TSYNC);
}

// Fails the nth use of a call, counted over this thread and those that it starts. Like its filter,
// it lasts as long as the process.
class Saboteur {
 public:
  static Saboteur& start(long call, unsigned nth) {
    static Saboteur self;
    self.left_ = nth;
    std::thread([] { self.serve(); }).detach();
    while (!self.serving_) std::this_thread::yield();
    self.listener_ = static_cast<int>(
        filter_call(call, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER));
    return self;
  }

  // Returns whether the nth use was reached.
  bool stop() { return left_.exchange(0) <= 0; }

 private:
  void serve() {
    serving_ = true;
    while (listener_ < 0) std::this_thread::yield();
    for (;;) {
      seccomp_notif request{};
      if (::ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) continue;
      seccomp_notif_resp result{request.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      if (--left_ == 0) result = {request.id, 0, -ENOMEM, 0};
      ::ioctl(listener_, SECCOMP_IOCTL_NOTIF_SEND, &result);
    }
  }

  std::atomic<long> left_{0};
  std::atomic<bool> serving_{false};
  std::atomic<int> listener_{-1};
};

void load_provider() {
  fi_info* found = nullptr;
  MUST(fi_getinfo(fi_version(), nullptr, nullptr, 0, make_hints().get(), &found));
  fi_freeinfo(found);
}

// Loads the provider first, since the build may lie where the user cannot read.
void become_ordinary_user() {
  load_provider();
  limit_descriptors(1024);
  rlimit locked{};
  ::getrlimit(RLIMIT_MEMLOCK, &locked);
  locked.rlim_cur = std::min<rlim_t>(locked.rlim_max, 8 * kMi);
  REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &locked) == 0);
  if (::geteuid() == 0) {
    REQUIRE(::setgid(65534) == 0 && ::setuid(65534) == 0 && ::prctl(PR_SET_DUMPABLE, 1) == 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  }
  deny(SYS_userfaultfd);
  int yama_scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> yama_scope;
  if (yama_scope > 0) return;
  // This is the error that Yama gives between two ranks.
  for (const long call : {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd}) deny(call);
}

// Runs two processes of which neither is the other's parent, as with MPI ranks.
bool both_succeed(const std::function<void(Pipe&)>& first,
                  const std::function<void(Pipe&)>& second) {
  Child far(second);
  Child near([&](Pipe& /*pipe*/) { first(far.pipe); });
  return near.succeeded() && far.succeeded();
}

// Sends the data to the peer, which does the same, and checks what comes.
void swap(Node& node, Buffer& sent, Buffer& got, const Data& data) {
  sent.write(data);
  node.receive(got.get(), data.size(), 0);
  node.send(sent.get(), data.size(), 0);
  node.success();
  node.success();
  REQUIRE(got.read() == data);
}

enum class Outcome { not_reached, survived, reported, wrong };

// Exchanges one host message and one device message in each direction.
class Conversation {
 public:
  Conversation() {
    for (const auto kind : {Buffer::host, Buffer::device}) {
      buffers_.emplace_back(&gpu_, kind, data_.size()).write(data_);
      buffers_.emplace_back(&gpu_, kind, data_.size());
    }
    load_provider();
  }

  // Returns false if an error was reported.
  bool hold(Pipe& pipe) try {
    node_.emplace().meet(pipe);
    for (size_t i = 0; i < buffers_.size(); i += 2) {
      node_->receive(buffers_[i + 1].get(), data_.size(), 0, i);
      node_->send(buffers_[i].get(), data_.size(), 0, i);
    }
    for (size_t i = 0; i < buffers_.size(); ++i) node_->success();
    pipe.send(true);
    return pipe.receive<bool>();
  } catch (const std::runtime_error&) {
    return false;
  }

  bool is_right() { return buffers_[1].read() == data_ && buffers_[3].read() == data_; }

 private:
  const ze_app::Gpu gpu_;
  const Data data_ = pattern(300 * kKi, 1);
  std::deque<Buffer> buffers_;
  std::optional<Node> node_;
};

// This must run in a process of its own, because the filter cannot be removed.
Outcome converse_with_a_failing_call(long call, unsigned nth) {
  Child peer([](Pipe& pipe) {
    // It never closes its endpoint, since that would leave our receives posted.
    Conversation conversation;
    ::_exit(conversation.hold(pipe) && conversation.is_right() ? 0 : 1);
  });
  Conversation conversation;
  Saboteur& saboteur = Saboteur::start(call, nth);
  const auto start = std::chrono::steady_clock::now();
  const bool held = conversation.hold(peer.pipe);
  const bool failed = saboteur.stop();
  if (std::chrono::steady_clock::now() - start > std::chrono::seconds(30)) return Outcome::wrong;
  if (!held) return failed ? Outcome::reported : Outcome::wrong;
  if (!conversation.is_right() || !peer.succeeded()) return Outcome::wrong;
  return failed ? Outcome::survived : Outcome::not_reached;
}

}  // namespace

Test(confinement, works_where_pidfd_cma_and_userfaultfd_are_denied) {
  const std::vector<long> filters[] = {{SYS_process_vm_writev},
                                       {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open,
                                        SYS_pidfd_getfd, SYS_userfaultfd}};
  for (const auto& denied : filters) {
    const auto confine = [&] {
      std::for_each(denied.begin(), denied.end(), [](long call) { deny(call); });
    };
    cr_expect(both_succeed(
        [&](Pipe& pipe) {
          confine();
          Node node;
          node.meet(pipe);
          for (const size_t size : {2 * kMi, 2 * kMi, 50 * kKi, size_t{0}}) {
            expect_echo(node, 0, size);
          }
        },
        [&](Pipe& pipe) {
          confine();
          echo(pipe);
        }));
  }
}

// The message is larger than the limit on locked memory, and there are more allocations than
// descriptors.
Test(confinement, an_ordinary_user_sends_more_than_the_limits_hold) {
  use_machine("XE_SIM_PROFILE=max XE_SIM_POOLING=0 XE_SIM_COMPLETION=eager");
  const auto play = [](Pipe& pipe) {
    const ze_app::Gpu gpu;
    become_ordinary_user();
    Node node;
    node.meet(pipe);
    Buffer large(&gpu, Buffer::host, 9 * kMi);
    Buffer landed(&gpu, Buffer::host, large.size());
    swap(node, large, landed, pattern(large.size(), 1));
    // The NIC may read the message's tail, once that fits in half of the locked memory.
    REQUIRE(node.counted("cma_bytes") == 0 && node.counted("rdma_bytes") <= 4 * kMi);
    Buffer got(&gpu, Buffer::device, 9000);
    for (uint32_t i = 0; i < (std::getenv("XE_GUEST_NODES") != nullptr ? 20 : 1200); ++i) {
      Buffer sent(&gpu, Buffer::device, got.size());
      swap(node, sent, got, pattern(got.size(), i));
    }
    REQUIRE(node.counted("staged_bytes") == 0);
    pipe.send(true);
    pipe.receive<bool>();
  };
  cr_expect(both_succeed(play, play));
}

Test(confinement, an_ordinary_user_with_too_many_endpoints_is_told_the_limit_to_raise) {
  Child user([](Pipe& /*pipe*/) {
    become_ordinary_user();
    set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=1s");
    REQUIRE(::dup2(::memfd_create("said", 0), STDERR_FILENO) >= 0);
    Pair first;
    char byte = 1;
    first.transfer(&byte, "", 1);
    std::deque<Node> more;
    try {
      while (more.size() < 1024) more.emplace_back();
    } catch (const std::runtime_error&) {
      first.transfer(&byte, "x", 1);
    }
    std::array<char, 4096> text{};
    REQUIRE(::pread(STDERR_FILENO, text.data(), text.size() - 1, 0) > 0 && byte == 'x');
    REQUIRE(std::strstr(text.data(), over_verbs() ? "ulimit -l" : "ulimit -n") != nullptr);
  });
  cr_expect(user.succeeded());
}

// A denied call may cause an error, but never a hang or a crash.
Test(confinement, each_system_call_may_be_denied) {
  if (over_verbs()) cr_skip_test("these are the shared-memory transport's calls");
  for (const long call : {SYS_socket, SYS_bind, SYS_listen, SYS_connect, SYS_accept4,
                          SYS_getsockopt, SYS_memfd_create, SYS_ftruncate, SYS_sendmsg, SYS_recvmsg,
                          SYS_epoll_create1, SYS_epoll_ctl, SYS_eventfd2, SYS_getrandom}) {
    Child child([&](Pipe& /*pipe*/) {
      set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=1s");
      load_provider();
      deny(call, ENOBUFS);
      const auto start = std::chrono::steady_clock::now();
      try {
        Pair pair;
        const Data sent = pattern(100 * kKi, 1);
        Data got(sent.size());
        pair.transfer(got.data(), sent.data(), sent.size());
        ::_exit(1);
      } catch (const std::runtime_error&) {
        ::_exit(std::chrono::steady_clock::now() - start > std::chrono::seconds(30));
      }
    });
    cr_expect(child.succeeded(), "system call %ld", call);
  }
}

// Fails the first use of each call, then the second, and so on. Each run must deliver the right
// bytes or report an error.
Test(confinement, each_system_call_fails_in_turn) {
  if (over_verbs()) cr_skip_test("these are the shared-memory transport's calls");
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_CONNECT_TIMEOUT=10s");
  std::vector<long> calls{
      SYS_socket,     SYS_bind,       SYS_listen,          SYS_connect,      SYS_accept4,
      SYS_getsockopt, SYS_sendmsg,    SYS_recvmsg,         SYS_memfd_create, SYS_ftruncate,
      SYS_fcntl,      SYS_lseek,      SYS_epoll_create1,   SYS_epoll_ctl,    SYS_eventfd2,
      SYS_getrandom,  SYS_newfstatat, SYS_process_vm_readv};
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // Whose own calls must work.
  calls.insert(calls.end(), {SYS_mmap, SYS_clone3});
#endif
  std::map<Outcome, int> seen;
  for (const long call : calls) {
    for (unsigned nth = 1; nth <= (is_full_run() ? 40 : 2); ++nth) {
      Child tried([&](Pipe& pipe) { pipe.send(converse_with_a_failing_call(call, nth)); });
      const auto outcome = tried.pipe.receive<Outcome>();
      cr_expect(tried.succeeded() && outcome != Outcome::wrong, "system call %ld, use %u", call,
                nth);
      ++seen[outcome];
      if (outcome == Outcome::not_reached) break;
    }
  }
  cr_log_info("%d survived, %d reported", seen[Outcome::survived], seen[Outcome::reported]);
  cr_expect(seen[Outcome::survived] > 0 && seen[Outcome::reported] > 0);
}
