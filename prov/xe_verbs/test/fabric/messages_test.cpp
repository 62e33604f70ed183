// Tests messages between host buffers.
#include <cstring>
#include <random>

#include "node.hpp"

using namespace xe::test;

namespace {

constexpr size_t kSizes[] = {0,   1,   8,    17,   32,    33,    96,     97,
                             128, 129, 8192, 8193, 32768, 32769, 300001, 2 * kMi + 5};

void exchange_every_size(Pair& pair) {
  for (const size_t size : kSizes) {
    for (const bool expected : {true, false}) {
      const Data sent = pattern(size, size + expected);
      Data got(size + 3, 0xee);
      if (expected) pair.b.receive(got.data(), got.size(), 0, size, &got);
      const uint64_t received = pair.b.traffic().received;
      pair.a.post([&] {
        return fi_tsenddata(pair.a.ep.get(), sent.data(), size, nullptr, ~size, 0, size, &pair);
      });
      poll_until([&] { return pair.b.traffic().received > received; });
      if (!expected) pair.b.receive(got.data(), got.size(), FI_ADDR_UNSPEC, size, &got);

      const Entry sending = pair.a.success();
      const Entry receiving = pair.b.success();
      cr_expect(sending.op_context == &pair && sending.flags == (FI_TAGGED | FI_SEND));
      cr_expect(receiving.op_context == &got &&
                receiving.flags == (FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA));
      cr_expect(receiving.len == size && receiving.tag == size && receiving.data == ~size &&
                receiving.source == 0);
      cr_expect(std::equal(sent.begin(), sent.end(), got.begin()) && got[size] == 0xee, "size %zu",
                size);
    }
  }
}

ssize_t send_with(Node& node, const Data& data, uint64_t tag, uint64_t flags) {
  const iovec range{const_cast<uint8_t*>(data.data()), data.size()};
  const fi_msg_tagged message{&range, nullptr, 1, 0, tag, 0, context_of(tag), 0};
  return fi_tsendmsg(node.ep.get(), &message, flags);
}

}  // namespace

Test(messages, arrive_whole_at_every_size) {
  Pair pair;
  exchange_every_size(pair);
}

Test(messages, arrive_whole_with_no_credit_and_no_cma) {
  set_variables(
      "FI_XE_VERBS_EAGER_CREDIT=0 FI_XE_VERBS_CMA=off FI_XE_VERBS_CHUNK_SIZE=64k "
      "FI_XE_VERBS_CHUNKS=1");
  Pair pair;
  exchange_every_size(pair);
  cr_expect(pair.a.counted("stream_bytes") > 0 && pair.a.counted("cma_bytes") == 0);
}

Test(messages, arrive_whole_with_checksums) {
  set_variables("FI_XE_VERBS_CHECKSUM=1");
  Pair pair;
  exchange_every_size(pair);
  cr_expect_eq(pair.a.counted("cma_bytes") + pair.a.counted("rdma_bytes"), 0);
}

Test(messages, cross_processes_with_both_ends_copying) {
  const size_t size = over_verbs() ? kMi + 1 : 5 * kMi + 1;
  const auto play = [size](Pipe& pipe, uint32_t side) {
    Node node;
    const fi_addr_t peer = node.meet(pipe);
    for (uint32_t round = 0; round < 8; ++round) {
      const Data sent = pattern(size, 2 * round + side);
      Data got(size);
      node.receive(got.data(), size, peer);
      node.send(sent.data(), size, peer);
      node.success();
      node.success();
      REQUIRE(got == pattern(size, 2 * round + 1 - side));
    }
  };
  Child child([&](Pipe& pipe) { play(pipe, 0); });
  play(child.pipe, 1);
  cr_expect(child.succeeded());
}

Test(messages, gather_and_scatter_vectors) {
  Pair pair;
  std::mt19937 random(1);
  const auto cut = [&](Data& data) {
    std::vector<iovec> ranges;
    size_t at = 0;
    for (size_t left = 1 + random() % 4; left-- != 0;) {
      const size_t size = left == 0 ? data.size() - at : random() % (data.size() - at + 1);
      ranges.push_back({data.data() + std::exchange(at, at + size), size});
    }
    return ranges;
  };
  for (const size_t size : kSizes) {
    Data sent = pattern(size, 3);
    Data got(size);
    const auto from = cut(sent);
    const auto to = cut(got);
    pair.b.post(
        [&] { return fi_recvv(pair.b.ep.get(), to.data(), nullptr, to.size(), 0, nullptr); });
    pair.a.post(
        [&] { return fi_sendv(pair.a.ep.get(), from.data(), nullptr, from.size(), 0, nullptr); });
    pair.a.success();
    cr_expect_eq(pair.b.success().flags, FI_MSG | FI_RECV);
    cr_expect(got == sent, "size %zu", size);
  }
  const std::array<iovec, 5> too_many{};
  cr_expect_eq(fi_sendv(pair.a.ep.get(), too_many.data(), nullptr, 5, 0, nullptr), -FI_EINVAL);
  cr_expect_eq(fi_tinject(pair.a.ep.get(), Data(129).data(), 129, 0, 0), -FI_EMSGSIZE);
}

Test(messages, are_truncated_to_the_receive) {
  Pair pair;
  for (const size_t size : {size_t{20}, size_t{5000}, 200 * kKi}) {
    for (const size_t room : {size_t{0}, size / 2}) {
      const Data sent = pattern(size, 4);
      Data got(size, 0xee);
      pair.b.receive(got.data(), room, 0, 9);
      pair.a.send(sent.data(), size, 0, 9);
      pair.a.success();
      const Entry entry = pair.b.next();
      cr_expect(entry.err == FI_ETRUNC && entry.len == room && entry.olen == size - room &&
                entry.tag == 9);
      cr_expect(std::memcmp(got.data(), sent.data(), room) == 0 && got[room] == 0xee);
    }
  }
}

Test(messages, can_be_peeked_claimed_discarded_and_cancelled) {
  Pair pair;
  fi_context context{};
  Data got(100 * kKi);
  const auto ask = [&](uint64_t tag, uint64_t flags) {
    const iovec range{got.data(), got.size()};
    auto** not_an_array = reinterpret_cast<void**>(8);
    const fi_msg_tagged message{&range, not_an_array, 1, FI_ADDR_UNSPEC, tag, 0, &context, 0};
    MUST(fi_trecvmsg(pair.b.ep.get(), &message, flags));
    return pair.b.next();
  };
  cr_expect_eq(ask(1, FI_PEEK).err, FI_ENOMSG);
  for (const size_t size : {size_t{10}, got.size()}) {
    const Data sent = pattern(size, 5);
    for (const uint64_t tag : {1, 2, 3}) pair.a.send(sent.data(), size, 0, tag);
    poll_until([&] { return ask(3, FI_PEEK).err == 0; });
    cr_expect_eq(ask(2, FI_PEEK | FI_CLAIM).len, size);
    cr_expect_eq(ask(2, FI_PEEK).err, FI_ENOMSG);
    cr_expect_eq(ask(0, FI_CLAIM).tag, 2);
    cr_expect(std::equal(sent.begin(), sent.end(), got.begin()));
    cr_expect_eq(ask(1, FI_PEEK | FI_DISCARD).err, 0);
    cr_expect_eq(ask(3, FI_PEEK | FI_CLAIM).err, 0);
    cr_expect_eq(ask(0, FI_CLAIM | FI_DISCARD).err, 0);
    for (int i = 0; i < 3; ++i) pair.a.success();
  }
  for (const fi_addr_t source : {fi_addr_t{0}, FI_ADDR_UNSPEC}) {
    pair.b.receive(got.data(), 1, source, 1, &context);
    MUST(fi_cancel(&pair.b.ep->fid, &context));
    const Entry entry = pair.b.next();
    cr_expect(entry.err == FI_ECANCELED && entry.op_context == &context);
  }
}

Test(messages, fill_a_multi_receive_buffer_and_give_it_back_last) {
  Pair pair;
  const size_t least = 1000;
  MUST(fi_setopt(&pair.b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
  const Data sent[] = {pattern(10, 1), pattern(100000, 2), pattern(3000, 3)};
  Data room(103010 + least - 1);
  const iovec range{room.data(), room.size()};
  const fi_msg multi{&range, nullptr, 1, FI_ADDR_UNSPEC, &room, 0};
  for (const bool expected : {true, false}) {
    if (expected) MUST(fi_recvmsg(pair.b.ep.get(), &multi, FI_MULTI_RECV));
    for (const Data& data : sent) {
      pair.a.post(
          [&] { return fi_send(pair.a.ep.get(), data.data(), data.size(), nullptr, 0, nullptr); });
    }
    if (!expected) {
      poll_until([&] { return pair.b.traffic().received == 6; });
      MUST(fi_recvmsg(pair.b.ep.get(), &multi, FI_MULTI_RECV));
    }
    for (int i = 0; i < 3; ++i) {
      pair.a.success();
      const Entry entry = pair.b.success();
      cr_expect_eq((entry.flags & FI_MULTI_RECV) != 0, i == 2);
      const auto* bytes = static_cast<uint8_t*>(entry.buf);
      cr_expect_eq(std::count(sent, sent + 3, Data(bytes, bytes + entry.len)), 1);
    }
  }
  MUST(fi_recvmsg(pair.b.ep.get(), &multi, FI_MULTI_RECV));
  MUST(fi_cancel(&pair.b.ep->fid, &room));
  cr_expect_eq(pair.b.next().err, FI_ECANCELED);
}

Test(messages, complete_at_the_level_asked_for) {
  Pair pair({.bind_flags = FI_SELECTIVE_COMPLETION});
  const Data data = pattern(50, 6);
  pair.a.post([&] { return send_with(pair.a, data, 1, FI_MORE); });
  pair.a.post([&] { return send_with(pair.a, data, 2, FI_COMPLETION | FI_INJECT_COMPLETE); });
  cr_expect_eq(pair.a.success().op_context, context_of(2));

  MUST(send_with(pair.a, data, 3, FI_COMPLETION | FI_DELIVERY_COMPLETE));
  MUST(send_with(pair.a, data, 4, FI_COMPLETION | FI_MATCH_COMPLETE));
  for (int i = 0; i < 1000; ++i) pair.a.poll();
  cr_expect(pair.a.entries.empty());
  cr_expect_eq(pair.a.success().op_context, context_of(3));
  settle();
  cr_expect(pair.a.entries.empty());

  Data got(50);
  pair.b.receive(got.data(), got.size(), 0, 4);
  cr_expect_eq(pair.a.success().op_context, context_of(4));
  cr_expect(got == data && pair.b.entries.empty());
}

Test(messages, stop_at_the_limit_in_flight_to_one_peer) {
  set_variables("FI_XE_VERBS_PEER_INFLIGHT=3");
  Pair pair;
  Node third;
  const Data data(8);
  for (int i = 0; i < 3; ++i) MUST(send_with(pair.a, data, 1, 0));
  cr_expect_eq(send_with(pair.a, data, 1, 0), -FI_EAGAIN);
  cr_expect_eq(pair.a.traffic().pending, 3);
  MUST(fi_tsend(pair.a.ep.get(), "", 1, nullptr, pair.a.insert(third.name()), 0, nullptr));
  for (int i = 0; i < 4; ++i) pair.a.success();
  cr_expect_eq(send_with(pair.a, data, 1, 0), 0);
}
