// Tests peers that die or stall, driver calls that fail, and connections that are not authorised.
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "echo.hpp"

using namespace xe::test;

namespace {

// Checks that each context from 1 to `count` ends once, and each failure names the peer.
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

}  // namespace

Test(faults, a_killed_peer_fails_each_pending_operation_once) {
  Child victim([](Pipe& pipe) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    const Data offered(kMi);
    node.send(offered.data(), offered.size(), peer, 1);
    node.send("", 1, peer, 2);
    node.success();
    pipe.send(true);
    pipe.await_close();
  });
  Node node;
  const fi_addr_t peer = node.meet(victim.pipe);
  poll_until([&] { return node.traffic().received == 2; });
  victim.pipe.receive<bool>();

  Data data(kMi);
  node.send(data.data(), data.size(), peer, 3, context_of(1));
  node.receive(data.data(), 8, peer, 4, context_of(2));
  MUST(fi_read(node.ep.get(), data.data(), 8, nullptr, peer, 0, 0, context_of(3)));
  // This is more than the peer's queues hold, so that some wait on our side.
  constexpr size_t kFlood = 1000;
  for (size_t i = 0; i < kFlood; ++i) node.send(data.data(), 4000, peer, 5, context_of(4 + i));
  victim.kill();
  cr_expect_geq(failures_among(node, 3 + kFlood), 3);

  // An eager message that had arrived can still be received, but one that was only an RTS cannot.
  node.receive(data.data(), 1, peer, 2);
  cr_expect_eq(node.next().err, 0);
  node.receive(data.data(), data.size(), FI_ADDR_UNSPEC, 1);
  cr_expect_neq(node.next().err, 0);
  cr_expect_lt(fi_tinject(node.ep.get(), "", 1, peer, 0), 0);
  expect_others_carry_on(node);
}

// The kill may fall in a packet, in a cooperative CMA copy, or in a copy on the device.
Test(faults, a_peer_killed_at_any_moment_leaves_no_wrong_byte_and_nothing_pending) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_CONNECT_TIMEOUT=10s");
  constexpr size_t kSizes[] = {8, 200, 5000, 20 * kKi, 100 * kKi, kMi};
  constexpr size_t kInFlight = 2 * std::size(kSizes);
  const auto play = [&](Pipe& pipe, const std::function<void()>& each_round) {
    const ze_app::Gpu gpu;
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    std::vector<Data> data;
    std::deque<Buffer> buffers;  // A source and a target for each message of a round.
    for (uint32_t i = 0; i < kInFlight; ++i) {
      data.push_back(pattern(kSizes[i / 2], i));
      const auto kind = i % 2 ? Buffer::device : Buffer::host;
      buffers.emplace_back(&gpu, kind, data[i].size()).write(data[i]);
      buffers.emplace_back(&gpu, kind, data[i].size());
    }
    for (bool lost = false; !lost; each_round()) {
      std::set<size_t> pending;
      for (size_t i = 0; i < buffers.size() && !lost; ++i) {
        Buffer& buffer = buffers[i];
        if (i % 2) buffer.write(Data(buffer.size()));
        ssize_t result = 0;
        poll_until([&] {
          result = i % 2 ? fi_trecv(node.ep.get(), buffer.get(), buffer.size(), nullptr, peer,
                                    i / 2, 0, context_of(i))
                         : fi_tsend(node.ep.get(), buffer.get(), buffer.size(), nullptr, peer,
                                    i / 2, context_of(i));
          return result != -FI_EAGAIN;
        });
        lost = result != 0;
        if (!lost) pending.insert(i);
      }
      while (!pending.empty()) {
        const Entry entry = node.next();
        const size_t i = address_of(entry.op_context);
        REQUIRE(pending.erase(i) == 1);
        REQUIRE(entry.err == 0 ? buffers[i].read() == data[i / 2]
                               : entry.cause.find("peer xe_verbs://") != std::string::npos);
        lost = lost || entry.err != 0;
      }
    }
    poll_until([&] { return node.traffic().pending == 0; });
    REQUIRE(node.entries.empty());
  };
  std::mt19937 random(1);
  for (int trial = 0; trial < (over_verbs() ? 1 : is_full_run() ? 60 : 6); ++trial) {
    const std::chrono::microseconds delay(random() % 10000);
    Child survivor([&](Pipe& /*pipe*/) {
      Child victim([&](Pipe& pipe) { play(pipe, [] {}); });
      std::jthread killer;
      play(victim.pipe, [&] {
        if (killer.joinable()) return;
        killer = std::jthread([&] {
          std::this_thread::sleep_for(delay);
          victim.kill();
        });
      });
    });
    cr_expect(survivor.succeeded(), "trial %d", trial);
  }
}

Test(faults, nothing_is_ever_in_dev_shm) {
  const auto mapped = [] {
    std::ifstream maps("/proc/self/maps");
    size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
      count +=
          line.find("/dev/shm/") != std::string::npos || line.find("/SYSV") != std::string::npos;
    }
    return count;
  };
  Child peer(echo);
  const size_t criterions = mapped();
  Node node;
  expect_echo(node, node.meet(peer.pipe), kMi);
  cr_expect_eq(mapped(), criterions);
}

Test(faults, a_peer_killed_before_first_contact_fails_the_receive_that_waits_for_it) {
  set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=3s");
  Child victim(echo);
  Child successor(echo);
  Node node;
  char byte = 0;
  node.receive(&byte, 1, node.meet(victim.pipe), 0, context_of(1));
  victim.kill();
  cr_expect_eq(failures_among(node, 1), 1);

  const fi_addr_t restarted = node.meet(successor.pipe);
  expect_echo(node, restarted, 100);
}

Test(faults, a_peer_that_we_could_not_call_is_turned_away_when_it_calls) {
  Node node;
  Node caller;
  Name unreachable = caller.name();
  unreachable[8] ^= 1;                          // On another node,
  std::fill_n(unreachable.begin() + 48, 3, 0);  // with no NIC
  unreachable[3] = 0;                           // and no fallback.
  cr_assert_eq(fi_tinject(node.ep.get(), "", 1, node.insert(unreachable), 0), -FI_EHOSTUNREACH);

  Data got(100 * kKi);
  const Data sent(got.size());
  node.receive(got.data(), got.size());
  caller.send(sent.data(), sent.size(), caller.insert(node.name()), 0, context_of(1));
  cr_expect_eq(failures_among(caller, 1), 1);
}

Test(faults, a_stopped_peer_is_not_declared_dead) {
  set_variables("FI_XE_VERBS_CONNECT_TIMEOUT=2s");
  Child peer(echo);
  Node node;
  node.meet(peer.pipe);
  expect_echo(node, 0, 1);
  peer.stop();
  std::jthread debugger([&] {
    std::this_thread::sleep_for(std::chrono::seconds(3));
    peer.resume();
  });
  expect_echo(node, 0, kMi);
}

Test(faults, messages_outlive_a_sender_that_closes_at_once) {
  Child sender([](Pipe& pipe) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    for (int i = 0; i < 20; ++i)
      node.post([&] { return fi_tinject(node.ep.get(), &i, sizeof i, peer, 0); });
  });
  Node node;
  const fi_addr_t peer = node.meet(sender.pipe);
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
  Node outsider;
  Name guessed = owner.name();
  guessed[24] ^= 1;
  const Data data(kMi);
  outsider.send(data.data(), data.size(), outsider.insert(guessed));
  cr_expect_neq(outsider.next().err, 0);
  cr_expect_eq(owner.traffic().received, 0);
}

Test(faults, the_process_in_an_address_is_only_a_label) {
  Child peer(echo);
  Node node;
  const Name own = node.name();
  peer.pipe.send(own);
  Name name = peer.pipe.receive<Name>();
  std::copy_n(own.begin() + 4, 4, name.begin() + 4);
  expect_echo(node, node.insert(name), kMi);
}

Test(faults, another_user_cannot_attach) {
  if (::geteuid() != 0) cr_skip_test("only root can play another user");
  if (over_verbs()) cr_skip_test("a NIC does not tell users apart");
  Child other([](Pipe& pipe) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    REQUIRE(::setuid(65534) == 0);
    const ssize_t result = fi_tsend(node.ep.get(), "", 1, nullptr, peer, 0, nullptr);
    REQUIRE(result == -FI_EACCES || node.next().err == FI_EACCES);
  });
  Node node;
  node.meet(other.pipe);
  cr_expect(other.succeeded());
  settle();
  cr_expect_eq(node.traffic().received, 0);
}
