// The fallback transport, over loopback. provider.suite runs other groups of tests over it too.
#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "echo.hpp"

using namespace xe::test;

namespace {

void use_fallback() {
  set_variables(
      "FI_XE_VERBS_LOCAL=0 FI_XE_VERBS_DEVICE=none FI_XE_VERBS_FALLBACK=tcp,net "
      "FI_XE_VERBS_CONNECT_TIMEOUT=2s");
}

// Sends device memory from one node to another, and returns the sender's completion.
Entry send_device_memory(Pair& pair, size_t size) {
  const ze_app::Gpu gpu;
  Buffer from(&gpu, Buffer::device, size);
  Buffer to(&gpu, Buffer::device, size);
  from.write(pattern(size, 1));
  pair.b.receive(to.get(), size);
  pair.a.send(from.get(), size, 0);
  Entry sent = pair.a.next();
  cr_expect_eq(pair.b.next().err, sent.err);
  cr_expect(sent.err != 0 || to.read() == from.read());
  return sent;
}

Options with_p2p_option(int wanted) {
  return {.before_enable = [wanted](Node& node) {
    int option = wanted;
    MUST(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &option, sizeof option));
    size_t size = sizeof option;
    MUST(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &(option = -1), &size));
    REQUIRE(option == wanted);
  }};
}

}  // namespace

TestSuite(fallback, .init = use_fallback);

Test(fallback, stages_device_memory_and_says_why, .init = cr_redirect_stderr) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STATS=1");
  {
    Pair pair;
    cr_expect_eq(send_device_memory(pair, 5 * kMi).err, 0);
    cr_expect_eq(pair.a.counted("staged_bytes"), 10 * kMi);
  }
  std::fflush(stderr);
  std::array<char, 4096> said{};
  cr_assert_gt(std::fread(said.data(), 1, said.size() - 1, cr_get_redirected_stderr()), 0);
  expect_phrase(said.data(),
                "10485760 bytes: the peer is on another node, and there is no RDMA NIC");
}

Test(fallback, fails_device_transfers_where_p2p_is_required) {
  use_machine("XE_SIM_PROFILE=max");
  Pair pair(with_p2p_option(FI_HMEM_P2P_REQUIRED));
  expect_phrase(send_device_memory(pair, kMi).cause, "FI_HMEM_P2P_REQUIRED forbids staging");
}

Test(fallback, refuses_a_wrong_token) {
  Pair pair;
  pair.transfer(Data(1).data(), "x", 1);
  Node guesser;
  Name guessed = pair.b.name();
  guessed[24] ^= 1;
  const Data large(kMi);
  guesser.send(large.data(), large.size(), guesser.insert(guessed));
  cr_expect_eq(guesser.next().err, FI_ECONNREFUSED);
  cr_expect_eq(pair.b.traffic().received, 1);
}

Test(fallback, reports_a_dead_peer_and_waits_for_a_stopped_one) {
  Child dead(echo);
  Child stopped(echo);
  Node node;
  for (Child* peer : {&dead, &stopped}) expect_echo(node, node.meet(peer->pipe), 100);
  dead.kill();
  stopped.stop();
  Data got(2);
  node.receive(got.data(), 1, 0, 0, context_of(0));
  node.receive(&got[1], 1, 1, 0, context_of(1));
  const Entry loss = node.next();
  cr_expect(loss.err != 0 && loss.op_context == context_of(0), "%s", loss.cause.c_str());
  stopped.resume();
  node.send("x", 1, 1);
  node.success();
  node.success();
  cr_expect_eq(got[1], 'x');
}

Test(fallback, delivers_what_a_peer_sent_before_it_closed) {
  constexpr uint32_t kMessages = 300;
  Child sender([&](Pipe& pipe) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    for (uint32_t i = 0; i < kMessages; ++i) {
      node.post([&] { return fi_tinject(node.ep.get(), &i, sizeof i, peer, 0); });
    }
  });
  Node node;
  node.meet(sender.pipe);
  for (uint32_t i = 0, got = 0; i < kMessages; ++i) {
    node.receive(&got, sizeof got);
    node.success();
    cr_assert_eq(got, i);
    fi_tinject(node.ep.get(), "", 1, 0, 1);  // These fail once the peer has gone.
  }
  poll_until([&] { return fi_tinject(node.ep.get(), "", 1, 0, 1) == -FI_ESHUTDOWN; });
  cr_expect(sender.succeeded());
}

// Its async thread accepts the connection and serves the read.
Test(fallback, a_large_message_leaves_a_sender_that_computes) {
  const Data sent = pattern(8 * kMi, 3);
  Child sender([&](Pipe& pipe) {
    Node node;
    node.send(sent.data(), sent.size(), node.meet(pipe));
    poll_until([&] { return node.counted("connections") == 1; });
    settle();
    pipe.send(true);
    pipe.receive<bool>();
    node.success();
  });
  Node node;
  node.meet(sender.pipe);
  sender.pipe.receive<bool>();
  Data got(sent.size());
  node.receive(got.data(), got.size());
  node.success();
  cr_expect(got == sent);
  sender.pipe.send(true);
  poll_until([&] { return node.traffic().pending == 0; });
  cr_expect(sender.succeeded());
}

// The peer has spoken, so it is pushed to.
Test(fallback, a_pushed_message_needs_no_more_of_its_sender) {
  const Data sent = pattern(70 * kKi, 4);
  Child sender([&](Pipe& pipe) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    node.receive(nullptr, 0);
    node.success();
    node.send(sent.data(), sent.size(), peer);
    settle();
    pipe.send(true);
    node.success();
  });
  Node node;
  node.send(nullptr, 0, node.meet(sender.pipe));
  node.success();
  poll_until([&] { return node.traffic().received == 1; });
  sender.pipe.receive<bool>();
  sender.stop();
  Data got(sent.size());
  node.receive(got.data(), got.size());
  node.success();
  cr_expect(got == sent);
  sender.resume();
  cr_expect(sender.succeeded());
}

Test(fallback, a_push_serves_any_receive) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_CHUNK_SIZE=64k");
  const ze_app::Gpu gpu;
  Pair pair;
  constexpr size_t kSize = 300 * kKi;
  uint32_t seed = 0;
  for (const bool is_late : {false, true}) {
    for (const Buffer::Kind kind : {Buffer::host, Buffer::device}) {
      for (const size_t room : {kSize, kSize / 2, size_t{0}}) {
        pair.a.receive(nullptr, 0);
        pair.b.send(nullptr, 0, 0);
        pair.a.success();
        pair.b.success();
        const Data sent = pattern(kSize, ++seed);
        Buffer got(&gpu, kind, kSize);
        if (!is_late) pair.b.receive(got.get(), room);
        pair.a.send(sent.data(), kSize, 0);
        if (is_late) {
          settle();
          pair.b.receive(got.get(), room);
        }
        cr_expect_eq(pair.b.next().err, room == kSize ? 0 : FI_ETRUNC);
        pair.a.success();
        cr_expect(room == 0 || got.read(room) == Data(sent.begin(), sent.begin() + room));
      }
    }
  }
}

// Each of b's polls finds the completion of a send to a third node, and so is never idle.
Test(fallback, a_busy_endpoint_answers_a_peer_whose_push_it_has_not_asked_for) {
  Pair pair;
  Node third;
  const fi_addr_t other = pair.b.insert(third.name());
  pair.a.receive(nullptr, 0);
  pair.b.send(nullptr, 0, 0);
  pair.b.send(nullptr, 0, other);
  pair.a.success();
  settle();

  const Data sent = pattern(300 * kKi, 5);
  pair.a.receive(nullptr, 0);
  pair.a.send(sent.data(), sent.size(), 0);
  const uint64_t received = pair.b.traffic().received;
  const auto stay_busy_until = [&](const auto& holds) {
    for (int turn = 0; !holds(); ++turn) {
      cr_assert_lt(turn, 20000);
      third.receive(nullptr, 0);
      third.poll();
      pair.a.poll();
      fi_tinject(pair.b.ep.get(), nullptr, 0, other, 0);
      fi_cq_read(pair.b.cq.get(), nullptr, 0);
    }
  };
  stay_busy_until([&] { return pair.b.traffic().received > received; });
  MUST(fi_tsend(pair.b.ep.get(), nullptr, 0, nullptr, 0, 0, nullptr));
  stay_busy_until([&] { return !pair.a.entries.empty(); });

  Data got(sent.size());
  pair.b.receive(got.data(), got.size());
  poll_until([&] { return pair.a.entries.size() == 2; });
  cr_expect(got == sent);
}

// It needs a NIC, and has a group of its own because it does not use the fallback.
Test(p2p_option, disabled_keeps_device_memory_from_the_nic) {
  if (!over_verbs()) cr_skip_test("it needs a NIC");
  use_machine("XE_SIM_PROFILE=max");
  Pair pair(with_p2p_option(FI_HMEM_P2P_DISABLED));
  cr_expect_eq(send_device_memory(pair, 100 * kKi).err, 0);
  cr_expect(pair.a.counted("device_rdma_bytes") == 0 &&
            pair.a.counted("staged_bytes") == 200 * kKi);
}
