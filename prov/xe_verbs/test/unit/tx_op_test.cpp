// Tests the sending side's states, eager and rendezvous, over a fake transport.
#include "rdm/tx_op.hpp"

#include "fake_transport.hpp"
#include "util/settings.hpp"

using namespace xe;
using namespace xe::test;
using rdm::TxOp;
using wire::FragMode;
using wire::Type;
using State = TxOp::State;

namespace {

constexpr size_t kSize = 40'000;
constexpr uint64_t kKey = 5;

// An endpoint with one payload to send. The member functions play the receiver.
struct Sender : FakeEndpoint {
  explicit Sender(size_t size = kSize) : payload(make_payload(size)) {}

  void post(rdm::Memory&& memory, uint64_t flags = 0) {
    post_send(std::move(memory), flags);
    op = &request<TxOp>();
    id = op->id();
  }
  wire::Rts start_rendezvous(uint64_t flags = 0) {
    post(memory_of(payload), flags);
    const Packet packet = take_packet(Type::message);
    cr_assert((packet.header.flags & wire::kRts) && packet.header.id == id);
    return packet.body<wire::Rts>();
  }
  // Sends device memory that only the fake channel is given, so no GPU is needed.
  void start_zcopy(uint64_t flags) {
    post(rdm::Memory(gpu::Span{payload.data(), 6 * kKiB, gpu::Kind::device, nullptr}), flags);
    take_packet(Type::message);
  }
  // Has the peer read the payload by RMA, the only transfer that host memory can make abort.
  void start_read_reply() {
    region->address = payload.data();
    region->size = payload.size();
    region->access = FI_REMOTE_READ;
    cr_assert(ep().domain().regions().add(kKey, region));
    deliver({.type = Type::read, .id = kPeerId}, bytes_of(wire::Target{0, payload.size(), kKey}));
    op = &request<TxOp>();
    id = op->id();
    cr_assert_eq(take_packet(Type::reply).header.flags, wire::kRts | wire::kWantsFinAck);
  }

  void cts(FragMode mode, uint64_t size) {
    deliver({Type::cts, 0, static_cast<uint16_t>(mode), id, kPeerId, size});
  }
  void frag_ack(uint64_t offset, FragMode mode = FragMode::any_buffer) {
    deliver({Type::frag_ack, 0, static_cast<uint16_t>(mode), id, offset, 0});
  }
  void fin(uint64_t error = 0) { deliver({.type = Type::fin, .id = id, .data = error}); }

  // Takes one streamed fragment, and checks its place and its bytes.
  void expect_stream(uint64_t offset, uint64_t size) {
    const Packet frag = take_packet(Type::frag);
    cr_assert(frag.header.id == kPeerId && frag.header.tag == offset && frag.header.data == size);
    cr_assert(frag.payload.empty());
    for (uint64_t at = offset; at != offset + size;) {
      const Packet data = take_packet(Type::frag_data);
      cr_assert(data.header.tag == offset && data.payload.size() <= offset + size - at);
      cr_assert(std::equal(data.payload.begin(), data.payload.end(), &payload[at]));
      at += data.payload.size();
    }
  }

  // Brings a message to `state`.
  void reach(State state) {
    if (state == State::idle || state == State::rts_ready) channel.room = 0;
    if (state == State::idle || state == State::eager_sent) {
      post(memory_of(payload).part(0, 8), FI_DELIVERY_COMPLETE);
    } else if (state == State::zcopy_wait_fin) {
      start_zcopy(FI_DELIVERY_COMPLETE);
    } else {
      post(memory_of(payload));
    }
    if (state == State::sending_frags) cts(FragMode::any_buffer, payload.size());
    cr_assert(op->state() == state);
  }

  Payload payload;
  std::shared_ptr<rdm::Region> region = std::make_shared<rdm::Region>();
  TxOp* op = nullptr;
  uint32_t id = 0;
};

}  // namespace

Test(tx_op, rts_names_a_remote_buffer_that_is_held_until_fin) {
  Sender tx;
  const wire::Rts rts = tx.start_rendezvous();
  cr_expect(rts.size == kSize && rts.buffer.size == kSize);
  cr_expect_eq(rts.buffer.address, reinterpret_cast<uint64_t>(tx.payload.data()));
  cr_expect(tx.op->state() == State::rts_sent && tx.channel.open_grants() == 1);
  cr_expect(!tx.has_completion());
  tx.fin();
  cr_expect(tx.op->state() == State::done && tx.channel.open_grants() == 0);
  cr_expect_eq(tx.take_error_code(), 0);
}

Test(tx_op, an_rts_that_waits_for_the_channel_registers_once) {
  Sender tx;
  tx.reach(State::rts_ready);
  tx.progress();
  tx.channel.room = 1;
  tx.progress();
  cr_expect(tx.op->state() == State::rts_sent && tx.channel.grant_calls == 1);
  cr_expect_eq(tx.take_packet(Type::message).body<wire::Rts>().buffer.size, kSize);
}

Test(tx_op, a_small_rendezvous_is_streamed_and_registers_nothing) {
  Sender tx(100);
  cr_expect_eq(tx.start_rendezvous(FI_MATCH_COMPLETE).buffer.size, 0);
  tx.cts(FragMode::any_buffer, 100);
  tx.expect_stream(0, 100);
  cr_expect_eq(tx.channel.grant_calls, 0);
}

Test(tx_op, cts_gets_a_fragment_for_each_segment_acknowledged_in_any_order) {
  constexpr size_t kPart = 10'000;
  Sender tx(3 * kPart);
  rdm::Memory memory;
  for (size_t i = 0; i < 3; ++i) memory.append(gpu::host_span(&tx.payload[i * kPart], kPart));
  tx.post(std::move(memory));
  cr_expect_eq(tx.take_packet(Type::message).body<wire::Rts>().buffer.size, 0);
  tx.cts(FragMode::any_buffer, 3 * kPart);
  cr_expect(tx.op->state() == State::sending_frags);
  for (size_t i = 0; i < 3; ++i) {
    const Packet frag = tx.take_packet(Type::frag);
    cr_expect(frag.header.tag == i * kPart && frag.header.data == kPart);
    cr_expect_eq(frag.body<wire::RemoteBuffer>().address,
                 reinterpret_cast<uint64_t>(&tx.payload[i * kPart]));
  }
  tx.frag_ack(2 * kPart);
  tx.frag_ack(0);
  cr_expect(tx.channel.open_grants() == 1 && !tx.has_completion());
  tx.fin();
  cr_expect(tx.take_error_code() == 0 && tx.channel.open_grants() == 0);
}

Test(tx_op, a_refused_rts_buffer_is_released_and_streamed_through_a_full_channel) {
  Sender tx;
  tx.start_rendezvous();
  tx.channel.room = 2;
  tx.cts(FragMode::stream, kSize);
  cr_expect(tx.channel.open_grants() == 0 && tx.channel.sent.size() == 2);
  tx.channel.room = SIZE_MAX;
  tx.progress();
  tx.expect_stream(0, kSize);
  tx.fin();
  cr_expect_eq(tx.take_error_code(), 0);
}

Test(tx_op, a_refused_fragment_is_sent_again_as_a_stream) {
  Sender tx;
  tx.reach(State::sending_frags);
  tx.channel.sent.clear();
  tx.frag_ack(0, FragMode::stream);
  tx.progress();
  tx.expect_stream(0, kSize);
  cr_expect_eq(tx.channel.open_grants(), 0);
}

Test(tx_op, streamed_fragments_wait_for_bounce_credits) {
  const size_t frag_size = settings().chunk_size;
  const size_t credits = settings().chunks;
  Sender tx((credits + 1) * frag_size);
  tx.channel.refuses_grants = true;
  cr_expect_eq(tx.start_rendezvous().buffer.size, 0);
  tx.cts(FragMode::any_buffer, tx.payload.size());
  tx.progress();
  for (size_t i = 0; i < credits; ++i) tx.expect_stream(i * frag_size, frag_size);
  cr_expect(tx.channel.sent.empty());
  tx.frag_ack(0);
  tx.progress();
  tx.expect_stream(credits * frag_size, frag_size);
}

Test(tx_op, sends_only_what_a_truncating_cts_asks_for) {
  Sender tx;
  tx.start_rendezvous();
  tx.cts(FragMode::stream, 1000);
  tx.expect_stream(0, 1000);
  cr_expect(tx.channel.sent.empty());
  tx.fin();
  cr_expect_eq(tx.take_error_code(), 0);
}

Test(tx_op, reports_the_error_in_a_fin) {
  Sender tx;
  tx.start_rendezvous();
  tx.fin(FI_ENOMEM);
  cr_expect_eq(tx.take_error_code(), FI_ENOMEM);
}

Test(tx_op, abort_holds_the_remote_buffer_until_fin_and_keeps_its_error) {
  for (const bool after_cts : {false, true}) {
    Sender tx;
    tx.start_read_reply();
    if (after_cts) {
      tx.cts(FragMode::any_buffer, kSize);
      tx.take_packet(Type::frag);
    }
    tx.op->on_region_closed(*tx.region);
    cr_expect_eq(tx.take_packet(Type::abort).header.data, FI_EKEYREJECTED);
    cr_expect(tx.op->state() == State::aborting && tx.channel.open_grants() == 1);

    // These crossed the ABORT on the wire. They are allowed, but start nothing.
    if (after_cts) {
      tx.frag_ack(0, FragMode::stream);
    } else {
      tx.cts(FragMode::stream, kSize);
    }
    tx.progress();
    cr_expect(tx.channel.sent.empty() && tx.channel.disconnect_code == 0);

    tx.fin();
    cr_expect_eq(tx.take_packet(Type::fin).header.data, FI_EKEYREJECTED);
    cr_expect(tx.op->state() == State::done && tx.channel.open_grants() == 0);
  }
}

Test(tx_op, a_zero_copy_send_needs_both_its_completion_and_fin_in_either_order) {
  for (const bool fin_first : {false, true}) {
    Sender tx;
    tx.reach(State::zcopy_wait_fin);
    fin_first ? tx.fin() : tx.channel.zcopy->finished({});
    cr_expect(tx.op->state() == (fin_first ? State::zcopy_draining : State::eager_sent));
    cr_expect(!tx.has_completion());
    fin_first ? tx.channel.zcopy->finished({}) : tx.fin();
    cr_expect_eq(tx.take_error_code(), 0);
  }
}

Test(tx_op, a_lost_peer_fails_the_send_at_once_and_releases_its_memory) {
  for (const State state :
       {State::idle, State::rts_ready, State::eager_sent, State::rts_sent, State::sending_frags}) {
    Sender tx;
    tx.reach(state);
    tx.lose_peer();
    cr_expect_eq(tx.take_error_code(), FI_ECONNRESET, "state %d", static_cast<int>(state));
    cr_expect(tx.channel.open_grants() == 0 && !tx.peer().has_pending());
  }
}

Test(tx_op, a_lost_peer_ends_an_abort) {
  Sender tx;
  tx.start_read_reply();
  tx.op->on_region_closed(*tx.region);
  tx.lose_peer();
  cr_expect(tx.op->state() == State::done && tx.channel.open_grants() == 0);
}

Test(tx_op, a_lost_peer_does_not_end_a_zero_copy_send_before_the_transport_does) {
  for (const bool awaits_fin : {false, true}) {
    Sender tx;
    tx.start_zcopy(awaits_fin ? FI_DELIVERY_COMPLETE : 0);
    tx.lose_peer();
    cr_expect(tx.op->state() == State::zcopy_draining && !tx.has_completion());
    tx.channel.zcopy->finished({});
    cr_expect_eq(tx.take_error_code(), awaits_fin ? FI_ECONNRESET : 0);
  }
}

Test(tx_op, a_packet_that_does_not_fit_the_state_disconnects) {
  const std::pair<State, wire::Header> cases[] = {
      {State::rts_ready, {.type = Type::cts, .data = 1}},
      {State::eager_sent, {.type = Type::cts, .data = 1}},
      {State::zcopy_wait_fin, {.type = Type::cts, .data = 1}},
      {State::rts_sent, {.type = Type::cts, .data = 0}},
      {State::rts_sent, {.type = Type::cts, .data = kSize + 1}},
      {State::rts_sent, {.type = Type::frag_ack}},
      {State::rts_sent, {.type = Type::frag, .data = 1}},
      {State::rts_sent, {.type = Type::abort}},
      {State::sending_frags, {.type = Type::cts, .data = 1}},
      {State::sending_frags, {.type = Type::frag_ack, .tag = 1}},
  };
  for (auto [state, header] : cases) {
    Sender tx;
    tx.reach(state);
    header.id = tx.id;
    tx.deliver(header);
    cr_expect_eq(tx.channel.disconnect_code, EPROTO, "state %d, type %d", static_cast<int>(state),
                 static_cast<int>(header.type));
    cr_expect(tx.op->state() == state);
  }
}

Test(tx_op, a_packet_for_a_finished_send_is_dropped) {
  Sender tx;
  tx.start_rendezvous();
  tx.fin();
  tx.take_completion();
  tx.cts(FragMode::stream, kSize);
  tx.fin();
  cr_expect(tx.channel.sent.empty() && tx.channel.disconnect_code == 0 && !tx.has_completion());
}
