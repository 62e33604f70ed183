// Tests senders that send more than the receiver is ready for.
#include <malloc.h>

#include <cstring>

#include "node.hpp"

using namespace xe::test;

namespace {

size_t heap_in_use() {
  const auto usage = ::mallinfo2();
  return usage.uordblks + usage.hblkhd;
}

}  // namespace

Test(overload, a_million_unexpected_messages_are_received_in_reverse) {
  const uint64_t count = over_verbs() ? 5000 : 1000000;
  Pair pair;
  const size_t before = heap_in_use();
  for (uint64_t tag = 0; tag < count; ++tag) {
    while (fi_tinject(pair.a.ep.get(), &tag, sizeof tag, 0, tag) != 0) pair.b.poll();
  }
  poll_until([&] { return pair.b.traffic().received == count; });
  for (uint64_t tag = count; tag-- != 0;) {
    uint64_t got = count;
    MUST(fi_trecv(pair.b.ep.get(), &got, sizeof got, nullptr, 0, tag, 0, nullptr));
    fi_cq_tagged_entry entry{};
    REQUIRE(fi_cq_read(pair.b.cq.get(), &entry, 1) == 1 && got == tag);
    // By now the queue is indexed, and as large as it gets.
    if (tag == count - 10 && !over_verbs())
      cr_expect_leq(heap_in_use() - before, count * (256 + sizeof tag));
  }
}

Test(overload, many_senders_onto_one_slow_receiver_buffer_a_bounded_payload) {
  set_variables("FI_XE_VERBS_EAGER_CREDIT=64k");
  const size_t senders = over_verbs() ? 4 : 32;
  constexpr size_t kEach = 200;
  constexpr size_t kSize = 4000;
  Node receiver;
  std::deque<Node> nodes(senders);
  const Data data = pattern(kSize + kEach + senders, 1);
  for (size_t i = 0; i < senders; ++i) {
    receiver.insert(nodes[i].name());
    nodes[i].insert(receiver.name());
    for (size_t tag = 0; tag < kEach; ++tag) nodes[i].send(&data[i + tag], kSize, 0, tag);
  }
  poll_until([&] { return receiver.traffic().received == senders * kEach; });
  cr_expect_leq(receiver.counted("eager_bytes"), senders * 64 * kKi);

  Data got(kSize);
  for (size_t tag = kEach; tag-- != 0;) {
    for (size_t i = 0; i < senders; ++i) {
      receiver.receive(got.data(), kSize, i, tag);
      receiver.success();
      REQUIRE(std::memcmp(got.data(), &data[i + tag], kSize) == 0);
    }
  }
  for (Node& node : nodes) {
    for (size_t i = 0; i < kEach; ++i) node.success();
  }

  // Packets are ordered, so the credit has arrived once a later message has.
  nodes[0].receive(got.data(), 1);
  receiver.send(data.data(), 1, 0);
  nodes[0].success();
  const uint64_t eager = receiver.counted("eager_bytes");
  nodes[0].send(data.data(), kSize, 0);
  nodes[0].success();
  cr_expect_eq(receiver.counted("eager_bytes"), eager + kSize);
}

Test(overload, a_message_above_4_gib_arrives_whole) {
  if (!is_full_run() || over_verbs())
    cr_skip_test("it takes 9 GiB of memory: scripts/test --full runs it");
  constexpr size_t kWords = (size_t{1} << 29) + 1001;
  const auto play = [](Pipe& pipe, bool sends) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    std::vector<uint64_t> words(kWords);
    if (sends) {
      for (size_t i = 0; i < kWords; ++i) words[i] = ~i;
      node.send(words.data(), 8 * kWords, peer);
    } else {
      node.receive(words.data(), 8 * kWords, peer);
    }
    const Entry entry = node.success();
    size_t right = 0;
    while (right < kWords && words[right] == ~right) ++right;
    REQUIRE(right == kWords && (sends || entry.len == 8 * kWords));
  };
  Child sender([&](Pipe& pipe) { play(pipe, true); });
  play(sender.pipe, false);
  cr_expect(sender.succeeded());
}
