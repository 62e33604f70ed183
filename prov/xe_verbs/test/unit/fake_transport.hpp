// A fake transport::Channel, and an endpoint that runs the real protocol code over it. A test plays
// the peer: it inspects the packets that were sent, delivers its own, and ends reads in any order.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "rdm/initiator.hpp"
#include "rdm/receiver.hpp"
#include "rdm/rma_op.hpp"

// This comes last, because its Test macro breaks Boost's headers.
#include <criterion/criterion.h>

namespace xe::test {

using Payload = std::vector<std::byte>;

// Returns bytes whose period is not a power of two, so that a misplaced fragment shows.
inline Payload make_payload(size_t size) {
  Payload payload(size);
  for (size_t i = 0; i < size; ++i) payload[i] = static_cast<std::byte>(i % 251 + 1);
  return payload;
}

inline rdm::Memory memory_of(const Payload& payload) {
  return rdm::Memory(gpu::host_span(payload.data(), payload.size()));
}

// Describes memory as FakeChannel does: by its address in this process.
inline wire::RemoteBuffer remote_buffer(const std::byte* address, size_t size) {
  return {.address = reinterpret_cast<uint64_t>(address), .size = size};
}

struct Packet {
  // Returns the start of the payload as a `Body`.
  template <class Body>
  Body body() const {
    Bytes rest = payload;
    cr_assert_geq(rest.size(), sizeof(Body));
    return take<Body>(rest).value_or(Body{});
  }

  wire::Header header;
  Payload payload;
};

struct FakeChannel final : transport::Channel {
  struct Read {
    const std::byte* from;
    gpu::Span into;
    transport::Completion* completion;
  };

  bool send(const wire::Header& header, Bytes body, Bytes payload) override {
    if (room == 0) return false;
    --room;
    Packet& packet = sent.emplace_back(Packet{header, {body.begin(), body.end()}});
    packet.payload.insert(packet.payload.end(), payload.begin(), payload.end());
    cr_assert(wire::validate(header, packet.payload).has_value());
    return true;
  }

  Status send_zcopy(const wire::Header& header, const gpu::Span& /*payload*/,
                    transport::Completion& completion) override {
    sent.push_back({header, {}});
    zcopy = &completion;
    return {};
  }

  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override {
    ++grant_calls;
    if (refuses_grants) return Failure(Error{FI_EPERM, {}});
    return transport::ReadGrant{remote_buffer(memory.address, memory.size), mr};
  }

  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override {
    if (read_outcome == transport::ReadStart::started) {
      reads.push_back(
          {reinterpret_cast<const std::byte*>(from.address) + offset, into, &completion});
    }
    return {read_outcome};
  }

  void disconnect(Error why) override { disconnect_code = why.code; }

  // Ends the read that was started `index`th, and moves its bytes if it succeeds.
  void end_read(size_t index, const Status& status = {}) {
    const Read ended = reads.at(index);
    if (status) std::copy_n(ended.from, ended.into.size, ended.into.address);
    ended.completion->finished(status);
  }

  // Returns how many grants the protocol still holds.
  long open_grants() const { return mr.use_count() - 1; }

  // A test sets these to choose how the channel behaves.
  size_t room = SIZE_MAX;  // How many more packets it takes.
  bool refuses_grants = false;
  transport::ReadStart::Outcome read_outcome = transport::ReadStart::started;

  // These record what the protocol did.
  std::deque<Packet> sent;
  std::vector<Read> reads;
  transport::Completion* zcopy = nullptr;
  size_t grant_calls = 0;
  std::shared_ptr<void> mr = std::make_shared<int>();
  int disconnect_code = 0;
};

// One endpoint with one peer on another node.
class FakeEndpoint {
 public:
  // The id that tests give to the peer's request.
  static constexpr uint32_t kPeerId = 77;

  FakeEndpoint() {
    cr_assert(ep_.bind_cq(cq_, FI_TRANSMIT | FI_RECV).has_value());
    ep_.choose_fast_cqs();
    peer_ = std::make_unique<rdm::Peer>(ep_, receiver_, wire::Address{});
    peer_->attach(channel, false);
  }

  rdm::EpContext& ep() { return ep_; }
  rdm::Peer& peer() { return *peer_; }

  void post_send(rdm::Memory&& memory, uint64_t flags = 0) {
    const rdm::OpContext context{&ep_.bindings().send, nullptr, FI_SEND, flags | FI_COMPLETION};
    cr_assert(rdm::start_send(*peer_, context, {.type = wire::Type::message}, std::move(memory))
                  .has_value());
  }
  void post_receive(Payload& buffer) {
    receiver_.post(receiver_.make(buffer.data(), buffer.size(), nullptr, FI_MSG | FI_COMPLETION),
                   {nullptr, false, 0, 0});
  }

  void deliver(const wire::Header& header, Bytes payload = {}) { peer_->deliver(header, payload); }
  void lose_peer() { peer_->lost({FI_ECONNRESET, "the test ended the peer"}); }
  // Does what one poll does after the transports.
  void progress() {
    ep_.progress_pending_peers();
    ep_.requests().run();
  }

  // Returns the one open request of this type, which stays valid until progress() runs after it has
  // retired.
  template <class Op>
  Op& request() {
    std::vector<Op*> found;
    peer_->for_each_request([&](rdm::Request& open) {
      if (auto* op = dynamic_cast<Op*>(&open)) found.push_back(op);
    });
    cr_assert_eq(found.size(), 1);
    return *found.front();
  }

  // Takes the oldest packet that was sent, which must be of this type.
  Packet take_packet(wire::Type type) {
    cr_assert(!channel.sent.empty(), "no packet of type %d was sent", static_cast<int>(type));
    Packet packet = std::move(channel.sent.front());
    channel.sent.pop_front();
    cr_assert_eq(static_cast<int>(packet.header.type), static_cast<int>(type));
    return packet;
  }

  bool has_completion() const { return cq_.ready() != 0 || cq_.error_is_next(); }
  // Takes the only completion, whose error code is zero for a success. No request may be left.
  rdm::ErrorCqe take_completion() {
    cr_assert(has_completion());
    rdm::ErrorCqe taken{};
    if (cq_.error_is_next()) {
      taken = cq_.pop_error();
    } else {
      cq_.look(1, [&](const rdm::Cqe& cqe) { taken.cqe = cqe; });
      cq_.drop(1);
    }
    cr_assert(!has_completion() && ep_.requests().size() == 0);
    return taken;
  }
  int take_error_code() { return take_completion().error.code; }

  FakeChannel channel;

 private:
  // As in RdmEndpoint, the peer outlives the requests that refer to it.
  rdm::DomainResources domain_;
  rdm::CompletionQueue cq_{16};
  std::unique_ptr<rdm::Peer> peer_;
  rdm::EpContext ep_{domain_, {}};
  rdm::Receiver receiver_{ep_};
};

}  // namespace xe::test
