// Tests the states of the rendezvous's receiving side over a fake transport.
#include "rdm/rx_op.hpp"

#include "fake_transport.hpp"

using namespace xe;
using namespace xe::test;
using rdm::RxOp;
using transport::ReadStart;
using wire::FragMode;
using wire::Type;
using State = RxOp::State;

namespace {

constexpr size_t kSize = 24'000;
constexpr size_t kThird = kSize / 3;

Status read_error() { return fail(FI_EIO, "the test failed the read"); }

// An endpoint with one buffer to fill. The member functions play the sender of `source`.
struct Recipient : FakeEndpoint {
  explicit Recipient(size_t size = kSize) : buffer(size) {}

  wire::Rts make_rts(bool names_buffer) const {
    return {kSize, names_buffer ? remote_buffer(source.data(), kSize) : wire::RemoteBuffer{}};
  }
  void rts(bool names_buffer) {
    deliver({.type = Type::message, .flags = wire::kRts, .id = kPeerId},
            bytes_of(make_rts(names_buffer)));
  }
  void start_rendezvous(bool names_buffer) {
    post_receive(buffer);
    rts(names_buffer);
    op = &request<RxOp>();
    id = op->id();
  }
  void start_rma_read() {
    const wire::Target target{0, kSize, 0};
    rdm::start_rma(peer(), {target, 0, nullptr, FI_COMPLETION, false}, {&target, 1},
                   memory_of(buffer));
    op = &request<RxOp>();
    id = take_packet(Type::read).header.id;
  }

  void frag(uint64_t offset, uint64_t size) {
    deliver({.type = Type::frag, .id = id, .tag = offset, .data = size},
            bytes_of(remote_buffer(&source[offset], size)));
  }
  void stream(uint64_t offset, uint64_t size) {
    deliver({.type = Type::frag, .id = id, .tag = offset, .data = size});
    for (uint64_t at = 0; at < size; at += 1000) {
      deliver({.type = Type::frag_data, .id = id, .tag = offset},
              Bytes(source).subspan(offset + at, std::min<uint64_t>(1000, size - at)));
    }
  }
  void abort() { deliver({.type = Type::abort, .id = id, .data = FI_EKEYREJECTED}); }

  void expect_cts(FragMode mode) {
    const wire::Header cts = take_packet(Type::cts).header;
    cr_expect(cts.id == kPeerId && cts.tag == id && cts.data == buffer.size());
    cr_expect(cts.frag_mode == static_cast<uint16_t>(mode) &&
              op->state() == State::receiving_frags);
  }
  void expect_fin(uint64_t error) {
    const wire::Header fin = take_packet(Type::fin).header;
    cr_expect(fin.id == kPeerId && fin.data == error && channel.sent.empty());
  }
  void expect_success() {
    expect_fin(0);
    cr_expect(take_error_code() == 0 && buffer == source && !ep().has_transfers_in_flight());
  }

  // Brings a transfer to `state`. In reading_rts and failing, one read is in flight.
  void reach(State state) {
    if (state == State::idle || state == State::wait_fin_ack) {
      start_rma_read();
    } else {
      start_rendezvous(state != State::receiving_frags);
    }
    if (state == State::failing) abort();
    if (state == State::receiving_frags) expect_cts(FragMode::any_buffer);
    if (state == State::wait_fin_ack) {
      deliver({Type::reply, wire::kRts | wire::kWantsFinAck, 0, id, kPeerId, 0},
              bytes_of(make_rts(true)));
      channel.end_read(0);
      expect_fin(0);
    }
    cr_assert(op->state() == state && !has_completion());
  }

  const Payload source = make_payload(kSize);
  Payload buffer;
  RxOp* op = nullptr;
  uint32_t id = 0;
};

}  // namespace

Test(rx_op, reads_the_remote_buffer_of_an_rts_and_then_sends_fin) {
  Recipient rx;
  rx.reach(State::reading_rts);
  cr_expect(rx.channel.sent.empty() && rx.ep().has_transfers_in_flight());
  rx.channel.end_read(0);
  cr_expect(rx.op->state() == State::done);
  rx.expect_success();
}

Test(rx_op, an_unexpected_rts_is_read_only_once_it_matches) {
  Recipient rx;
  rx.rts(true);
  cr_expect(rx.channel.reads.empty() && rx.channel.sent.empty());
  rx.post_receive(rx.buffer);
  rx.channel.end_read(0);
  rx.expect_success();
}

Test(rx_op, retries_a_read_while_the_transport_is_busy) {
  Recipient rx;
  rx.channel.read_outcome = ReadStart::busy;
  rx.reach(State::reading_rts);
  rx.progress();
  rx.channel.read_outcome = ReadStart::started;
  rx.progress();
  rx.channel.end_read(0);
  rx.expect_success();
}

Test(rx_op, fragments_may_finish_in_any_order_and_the_last_is_answered_by_fin) {
  std::array<size_t, 3> order{0, 1, 2};
  do {
    Recipient rx;
    rx.reach(State::receiving_frags);
    for (size_t i = 0; i < 3; ++i) rx.frag(i * kThird, kThird);
    for (const size_t i : {order[0], order[1]}) {
      rx.channel.end_read(i);
      const wire::Header ack = rx.take_packet(Type::frag_ack).header;
      cr_expect(ack.tag == i * kThird && ack.frag_mode == 0 && !rx.has_completion());
    }
    rx.channel.end_read(order[2]);
    rx.expect_success();
  } while (std::next_permutation(order.begin(), order.end()));
}

Test(rx_op, a_refused_rts_buffer_falls_back_to_a_stream) {
  Recipient rx;
  rx.channel.read_outcome = ReadStart::bad_source;
  rx.start_rendezvous(true);
  rx.expect_cts(FragMode::stream);
  rx.stream(0, kSize);
  rx.expect_success();
}

Test(rx_op, a_refused_device_fragment_falls_back_to_host_memory_and_then_to_a_stream) {
  Recipient rx;
  rx.reach(State::receiving_frags);
  rx.channel.read_outcome = ReadStart::bad_source;
  rx.deliver({.type = Type::frag, .id = rx.id, .data = kSize},
             bytes_of(wire::RemoteBuffer{.size = kSize, .on_device = 1}));
  cr_expect_eq(rx.take_packet(Type::frag_ack).header.frag_mode,
               static_cast<uint16_t>(FragMode::host_buffer));
  rx.frag(0, kSize);
  cr_expect_eq(rx.take_packet(Type::frag_ack).header.frag_mode,
               static_cast<uint16_t>(FragMode::stream));
  rx.stream(0, kSize);
  rx.expect_success();
}

Test(rx_op, truncation_moves_only_what_fits_and_is_no_error_for_the_sender) {
  for (const bool names_buffer : {true, false}) {
    Recipient rx(kThird);
    rx.start_rendezvous(names_buffer);
    if (names_buffer) {
      cr_assert_eq(rx.channel.reads.at(0).into.size, kThird);
      rx.channel.end_read(0);
    } else {
      rx.expect_cts(FragMode::any_buffer);
      rx.stream(0, kThird);
    }
    rx.expect_fin(0);
    const rdm::ErrorCqe completion = rx.take_completion();
    cr_expect(completion.error.code == FI_ETRUNC && completion.overflow == kSize - kThird);
    cr_expect(completion.cqe.entry.len == kThird && rx.buffer == make_payload(kThird));
  }
}

Test(rx_op, an_empty_receive_sends_fin_without_reading) {
  Recipient rx(0);
  rx.post_receive(rx.buffer);
  rx.rts(true);
  rx.expect_fin(0);
  cr_expect(rx.take_error_code() == FI_ETRUNC && rx.channel.reads.empty());
}

Test(rx_op, abort_waits_for_transfers_in_flight_and_ignores_late_fragments) {
  Recipient rx;
  rx.reach(State::receiving_frags);
  rx.frag(0, kThird);
  rx.abort();
  rx.frag(kThird, kThird);
  cr_expect(rx.op->state() == State::failing && rx.channel.reads.size() == 1);
  cr_expect(rx.channel.sent.empty() && rx.channel.disconnect_code == 0 && !rx.has_completion());
  rx.channel.end_read(0);
  rx.expect_fin(FI_EKEYREJECTED);
  cr_expect_eq(rx.take_error_code(), FI_EKEYREJECTED);
}

Test(rx_op, a_failed_read_is_reported_to_both_sides_after_the_other_reads) {
  Recipient rx;
  rx.reach(State::receiving_frags);
  rx.frag(0, kThird);
  rx.frag(kThird, kThird);
  rx.channel.end_read(1, read_error());
  cr_expect(rx.op->state() == State::failing && !rx.has_completion());
  rx.channel.end_read(0);
  rx.expect_fin(FI_EIO);
  cr_expect_eq(rx.take_error_code(), FI_EIO);
}

Test(rx_op, an_rma_read_takes_its_result_from_the_fin_ack_or_an_abort) {
  const wire::Header answers[] = {{.type = Type::fin},
                                  {.type = Type::fin, .data = FI_EKEYREJECTED},
                                  {.type = Type::abort, .data = FI_EKEYREJECTED}};
  for (wire::Header header : answers) {
    Recipient rx;
    rx.reach(State::wait_fin_ack);
    header.id = rx.id;
    rx.deliver(header);
    cr_expect_eq(rx.take_error_code(), static_cast<int>(header.data));
    cr_expect(rx.channel.sent.empty() && rx.buffer == rx.source);
  }
}

Test(rx_op, a_lost_peer_fails_at_once_if_no_read_is_in_flight) {
  for (const State state : {State::idle, State::receiving_frags, State::wait_fin_ack}) {
    Recipient rx;
    rx.reach(state);
    rx.lose_peer();
    cr_expect_eq(rx.take_error_code(), FI_ECONNRESET, "state %d", static_cast<int>(state));
    cr_expect(rx.channel.sent.empty());
  }
}

Test(rx_op, a_lost_peer_waits_for_the_read_and_the_first_error_is_reported) {
  for (const State state : {State::reading_rts, State::failing}) {
    Recipient rx;
    rx.reach(state);
    rx.lose_peer();
    cr_expect(rx.op->state() == State::failing && !rx.has_completion());
    rx.channel.end_read(0, read_error());
    cr_expect_eq(rx.take_error_code(), state == State::failing ? FI_EKEYREJECTED : FI_ECONNRESET);
  }
}

Test(rx_op, an_rts_whose_sender_is_lost_before_the_match_is_not_read) {
  Recipient rx;
  rx.rts(true);
  rx.lose_peer();
  rx.post_receive(rx.buffer);
  cr_expect(rx.take_error_code() == FI_ECONNRESET && rx.channel.reads.empty());
}

Test(rx_op, a_packet_that_does_not_fit_the_state_disconnects) {
  const std::pair<State, wire::Header> cases[] = {
      {State::idle, {.type = Type::frag, .data = 1}},
      {State::idle, {.type = Type::reply}},  // It has the wrong size.
      {State::reading_rts, {.type = Type::frag, .data = 1}},
      {State::reading_rts, {.type = Type::fin}},
      {State::receiving_frags, {.type = Type::frag, .tag = kSize - 1, .data = 2}},
      {State::receiving_frags, {.type = Type::frag_data}},
      {State::receiving_frags, {.type = Type::cts, .data = 1}},
      {State::receiving_frags, {.type = Type::frag_ack}},
      {State::receiving_frags, {.type = Type::fin}},
      {State::wait_fin_ack, {.type = Type::frag, .data = 1}},
      {State::failing, {.type = Type::fin}},
  };
  for (auto [state, header] : cases) {
    Recipient rx;
    rx.reach(state);
    header.id = rx.id;
    rx.deliver(header, Bytes(rx.source).first(header.type == Type::frag_data ? 1 : 0));
    cr_expect_eq(rx.channel.disconnect_code, EPROTO, "state %d, type %d", static_cast<int>(state),
                 static_cast<int>(header.type));
    cr_expect(rx.op->state() == state);
  }
}

Test(rx_op, a_stream_that_overruns_its_fragment_disconnects) {
  Recipient rx;
  rx.reach(State::receiving_frags);
  rx.deliver({.type = Type::frag, .id = rx.id, .data = 10});
  rx.deliver({.type = Type::frag_data, .id = rx.id}, Bytes(rx.source).first(11));
  cr_expect(rx.channel.disconnect_code == EPROTO && rx.buffer == Payload(kSize));
}
