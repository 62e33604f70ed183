// Peers that die or stall, calls that fail, and strangers.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <map>
#include <optional>
#include <thread>

#include "node.hpp"

using namespace xe::test;

namespace {

// From now on, in every thread, as a container's filter would.
void deny(long call, int error = EPERM) {
  std::array<sock_filter, 4> filter{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{filter.size(), filter.data()};
  REQUIRE(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  REQUIRE(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
          0);
}

// Each context from 1 to `count` ends once, and each failure names the peer.
size_t failures_among(Node& node, size_t count) {
  std::map<void*, int> ends;
  size_t failures = 0;
  for (size_t i = 0; i < count; ++i) {
    const Entry entry = node.next();
    ++ends[entry.op_context];
    if (entry.err != 0) expect_phrase(entry.cause, "peer xe_verbs://");
    failures += entry.err != 0;
  }
  settle();
  cr_expect(ends.size() == count && node.entries.empty() && node.traffic().pending == 0);
  return failures;
}

void expect_others_carry_on(Node& node) {
  Node other;
  const Data sent = pattern(100 * kKi, 1);
  Data got(sent.size());
  other.receive(got.data(), got.size());
  node.send(sent.data(), sent.size(), node.insert(other.name()));
  node.success();
  other.success();
  cr_expect(got == sent);
}

// Answers each message with the same bytes, until the line closes or an empty one comes.
void echo(Line& line) {
  Node node;
  const fi_addr_t peer = node.meet(line);
  Data data(2 * kMi);
  for (size_t size = 1; size != 0;) {
    node.receive(data.data(), data.size(), peer);
    size = node.success().len;
    node.send(data.data(), size, peer);
    node.success();
  }
}

void expect_echo(Node& node, fi_addr_t peer, size_t size) {
  const Data sent = pattern(size, 2);
  Data got(size);
  node.receive(got.data(), size, peer);
  node.send(sent.data(), size, peer);
  node.success();
  node.success();
  REQUIRE(got == sent);
}

}  // namespace

Test(faults, a_killed_peer_fails_each_pending_operation_once) {
  Child victim([](Line& line) {
    Node node;
    const fi_addr_t peer = node.meet(line);
    const Data offered(kMi);
    node.send(offered.data(), offered.size(), peer, 1);
    node.send("", 1, peer, 2);
    node.success();
    line.send(true);
    line.await_close();
  });
  Node node;
  const fi_addr_t peer = node.meet(victim.line);
  poll_until([&] { return node.traffic().received == 2; });
  victim.line.receive<bool>();

  Data data(kMi);
  node.send(data.data(), data.size(), peer, 3, context_of(1));
  node.receive(data.data(), 8, peer, 4, context_of(2));
  MUST(fi_read(node.ep.get(), data.data(), 8, nullptr, peer, 0, 0, context_of(3)));
  // More than the peer's queues hold, so that some wait on our side.
  constexpr size_t kFlood = 1000;
  for (size_t i = 0; i < kFlood; ++i) node.send(data.data(), 4000, peer, 5, context_of(4 + i));
  victim.kill();
  cr_expect_geq(failures_among(node, 3 + kFlood), 3);

  // What had arrived whole is still there; what was only announced is not.
  node.receive(data.data(), 1, peer, 2);
  cr_expect_eq(node.next().err, 0);
  node.receive(data.data(), data.size(), FI_ADDR_UNSPEC, 1);
  cr_expect_neq(node.next().err, 0);
  cr_expect_lt(fi_tinject(node.ep.get(), "", 1, peer, 0), 0);
  expect_others_carry_on(node);
}

Test(faults, a_peer_killed_before_first_contact_fails_the_receive_that_waits_for_it) {
  set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=3s");
  Child victim(echo);
  Child successor(echo);
  Node node;
  char byte = 0;
  node.receive(&byte, 1, node.meet(victim.line), 0, context_of(1));
  victim.kill();
  cr_expect_eq(failures_among(node, 1), 1);

  const fi_addr_t restarted = node.meet(successor.line);
  expect_echo(node, restarted, 100);
}

Test(faults, a_stopped_peer_is_not_declared_dead) {
  set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=2s");
  Child peer(echo);
  Node node;
  node.meet(peer.line);
  expect_echo(node, 0, 1);
  peer.stop();
  std::jthread debugger([&] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    peer.resume();
  });
  expect_echo(node, 0, kMi);
}

Test(faults, messages_outlive_a_sender_that_closes_at_once) {
  Child sender([](Line& line) {
    Node node;
    const fi_addr_t peer = node.meet(line);
    for (int i = 0; i < 20; ++i)
      node.post([&] { return fi_tinject(node.ep.get(), &i, sizeof i, peer, 0); });
  });
  Node node;
  const fi_addr_t peer = node.meet(sender.line);
  if (!over_verbs()) cr_assert(sender.succeeded());
  for (int i = 0, got = -1; i < 20; ++i) {
    node.receive(&got, sizeof got, peer);
    node.success();
    cr_expect_eq(got, i);
  }
}

Test(faults, a_closed_senders_memory_is_not_read) {
  Node receiver;
  Data sent = pattern(100 * kKi, 1);
  {
    Node sender;
    sender.send(sent.data(), sent.size(), sender.insert(receiver.name()));
    poll_until([&] { return receiver.traffic().received == 1; });
  }
  Data got(sent.size());
  receiver.receive(got.data(), got.size());
  cr_expect_neq(receiver.next().err, 0);
}

Test(faults, works_where_pidfd_cma_and_userfaultfd_are_denied) {
  const std::vector<long> filters[] = {{SYS_process_vm_writev},
                                       {SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open,
                                        SYS_pidfd_getfd, SYS_userfaultfd}};
  for (const auto& denied : filters) {
    const auto confine = [&] {
      std::for_each(denied.begin(), denied.end(), [](long call) { deny(call); });
    };
    Child far([&](Line& line) {
      confine();
      echo(line);
    });
    Child near([&](Line& /*line*/) {
      confine();
      Node node;
      node.meet(far.line);
      for (const size_t size : {2 * kMi, 2 * kMi, 50 * kKi, size_t{0}}) expect_echo(node, 0, size);
    });
    cr_expect(near.succeeded() && far.succeeded());
  }
}

// Either the transfer is right or a call says that it failed; nothing hangs or crashes.
Test(faults, each_system_call_may_fail) {
  if (over_verbs()) cr_skip_test("these are the node-local link's calls");
  for (const long call : {SYS_socket, SYS_bind, SYS_listen, SYS_connect, SYS_accept4,
                          SYS_getsockopt, SYS_memfd_create, SYS_ftruncate, SYS_sendmsg, SYS_recvmsg,
                          SYS_epoll_create1, SYS_epoll_ctl, SYS_eventfd2, SYS_getrandom}) {
    Child child([&](Line& line) {
      set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=1s");
      fi_info* found = nullptr;
      MUST(fi_getinfo(fi_version(), nullptr, nullptr, 0, make_hints().get(), &found));
      fi_freeinfo(found);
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
      line.await_close();
    });
    cr_expect(child.succeeded(), "system call %ld", call);
  }
}

Test(faults, a_lost_device_fails_both_ends_of_a_transfer) {
  use_machine("XE_SIM_PROFILE=battlemage");
  const ze_app::Gpu gpu;
  Pair pair;
  Buffer from(&gpu, Buffer::device, 3 * kMi);
  Buffer to(&gpu, Buffer::device, 3 * kMi);
  pair.transfer(to.get(), from.get(), 100 * kKi);
  ze_app::sim().set("XE_SIM_LOSE_DEVICE", "2");
  pair.b.receive(to.get(), to.size());
  pair.a.send(from.get(), from.size(), 0);
  cr_expect(failures_among(pair.a, 1) == 1 && failures_among(pair.b, 1) == 1);
  expect_others_carry_on(pair.a);
}

Test(faults, each_driver_call_may_fail) {
  use_machine("XE_SIM_PROFILE=battlemage FI_XE_VERBS_CHUNK_SIZE=64k");
  const ze_app::Gpu gpu;
  size_t failed = 0;
  for (uint32_t nth = 1; nth <= 40; ++nth) {
    Pair pair;
    Buffer from(&gpu, Buffer::device, 100 * kKi + nth);
    Buffer to(&gpu, Buffer::device, from.size());
    from.write(pattern(from.size(), nth));
    ze_app::sim().set("XE_SIM_FAIL", ("*:" + std::to_string(nth)).c_str());
    const bool posted =
        fi_trecv(pair.b.ep.get(), to.get(), to.size(), nullptr, 0, 0, 0, nullptr) == 0 &&
        fi_tsend(pair.a.ep.get(), from.get(), from.size(), nullptr, 0, 0, nullptr) == 0;
    const bool sent = posted && pair.a.next().err == 0;
    const bool received = posted && pair.b.next().err == 0;
    ze_app::sim().set("XE_SIM_FAIL", "");
    cr_expect_eq(sent, received, "call %u", nth);
    if (received) cr_expect(to.read() == pattern(to.size(), nth), "call %u", nth);
    failed += !received;
  }
  cr_expect_gt(failed, 0);
}

Test(faults, an_address_without_the_token_cannot_connect) {
  set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=2s");
  Node owner;
  Node stranger;
  Name guessed = owner.name();
  guessed[24] ^= 1;
  const Data data(kMi);
  stranger.send(data.data(), data.size(), stranger.insert(guessed));
  cr_expect_neq(stranger.next().err, 0);
  cr_expect_eq(owner.traffic().received, 0);
}

Test(faults, another_user_cannot_attach) {
  if (::geteuid() != 0) cr_skip_test("only root can play another user");
  if (over_verbs()) cr_skip_test("a NIC does not tell users apart");
  Child other([](Line& line) {
    Node node;
    const fi_addr_t peer = node.meet(line);
    REQUIRE(::setuid(65534) == 0);
    const ssize_t answer = fi_tsend(node.ep.get(), "", 1, nullptr, peer, 0, nullptr);
    REQUIRE(answer == -FI_EACCES || node.next().err == FI_EACCES);
  });
  Node node;
  node.meet(other.line);
  cr_expect(other.succeeded());
  settle();
  cr_expect_eq(node.traffic().received, 0);
}
