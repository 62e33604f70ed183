// Tests the libfabric features that a task runtime's network layer relies on.
#include "node.hpp"

using namespace xe::test;

// One message holds a header from the host and three rows of a matrix from the device.
Test(runtime, sends_a_header_and_a_strided_payload_to_a_buffer_or_an_address) {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  const ze_app::Gpu gpu;
  Pair pair;
  for (const Buffer::Kind kind : {Buffer::host, Buffer::device}) {
    for (const size_t row : {size_t{16}, size_t{1000}, 50 * kKi}) {
      Buffer matrix(&gpu, kind, 6 * row);
      const Data values = pattern(matrix.size(), 1);
      matrix.write(values);
      Data header = pattern(24, 2);
      std::vector<iovec> ranges{{header.data(), header.size()}};
      Data payload;
      for (size_t i = 0; i < 6; i += 2) {
        ranges.push_back({matrix.get() + i * row, row});
        payload.insert(payload.end(), &values[i * row], &values[(i + 1) * row]);
      }

      Data got_header(header.size());
      Buffer destination(&gpu, kind, payload.size());
      const std::array<iovec, 2> into{
          {{got_header.data(), header.size()}, {destination.get(), destination.size()}}};
      MUST(fi_recvv(pair.b.ep.get(), into.data(), nullptr, 2, FI_ADDR_UNSPEC, nullptr));
      MUST(fi_sendv(pair.a.ep.get(), ranges.data(), nullptr, 4, 0, nullptr));
      pair.a.success();
      pair.b.success();
      cr_expect(got_header == header && destination.read() == payload);

      Buffer segment(&gpu, kind, payload.size());
      const auto region = pair.b.register_memory(segment.get(), segment.size());
      const fi_rma_iov target{address_of(segment.get()), segment.size(), region->key};
      const fi_msg_rma message{&ranges[1], nullptr, 3, 0, &target, 1, nullptr, row};
      MUST(fi_writemsg(pair.a.ep.get(), &message, FI_REMOTE_CQ_DATA));
      cr_expect_eq(pair.b.success().data, row);
      cr_expect(segment.read() == payload);
      pair.a.success();
    }
  }
}

Test(runtime, batches_one_payload_to_many_targets_and_sees_the_network_go_quiet) {
  use_machine("XE_SIM_PROFILE=max");
  const ze_app::Gpu gpu;
  Buffer payload(&gpu, Buffer::device, 100 * kKi);
  payload.write(pattern(payload.size(), 1));
  Node root;
  std::deque<Node> targets(5);
  const iovec range{payload.get(), payload.size()};
  for (Node& target : targets) {
    const fi_msg_tagged message{&range, nullptr, 1, root.insert(target.name()), 0, 0, nullptr, 0};
    MUST(fi_tsendmsg(root.ep.get(), &message, &target == &targets.back() ? 0 : FI_MORE));
  }
  const auto is_quiet = [&] {
    fi_xe_verbs_traffic sum = root.traffic();
    for (const Node& target : targets) {
      const fi_xe_verbs_traffic one = target.traffic();
      sum = {sum.sent + one.sent, sum.received + one.received, sum.pending + one.pending};
    }
    return sum.pending == 0 && sum.sent == 5 && sum.received == 5;
  };
  settle();
  cr_expect(!is_quiet());
  std::vector<Data> got(targets.size(), Data(payload.size()));
  for (size_t i = 0; i < targets.size(); ++i) targets[i].receive(got[i].data(), got[i].size());
  poll_until(is_quiet);
  for (const Data& data : got) cr_expect(data == pattern(data.size(), 1));
  // Over verbs, the trial transfer exports a buffer of its own.
  cr_expect_eq(root.counted("exports"), over_verbs() ? 2 : 1);
}

Test(runtime, is_told_the_payload_that_needs_no_round_trip) {
  Pair pair;
  fi_xe_verbs_peer peer{};
  MUST(pair.a.extensions().query_peer(pair.a.ep.get(), 0, FI_XE_VERBS_DEVICE, &peer));
  cr_expect(peer.same_node && peer.recommended_payload == 8 * kKi && peer.max_payload > 4096 * kMi);
  MUST(pair.a.extensions().query_peer(pair.a.ep.get(), 0, FI_XE_VERBS_HOST, &peer));
  const Data data(peer.recommended_payload + 1);
  pair.a.send(data.data(), data.size() - 1, 0);
  pair.a.success();
  pair.a.send(data.data(), data.size(), 0);
  settle();
  cr_expect(pair.a.entries.empty());

  Name elsewhere = pair.b.name();
  elsewhere[8] ^= 1;
  elsewhere[16] ^= 1;
  MUST(pair.a.extensions().query_peer(pair.a.ep.get(), pair.a.insert(elsewhere), FI_XE_VERBS_HOST,
                                      &peer));
  cr_expect(!peer.same_node);
}
