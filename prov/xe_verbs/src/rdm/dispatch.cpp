// A peer's receiving side. It validates each packet and hands it to matching, to the RMA and atomic
// target, or to the request that it names.
#include "rdm/peer.hpp"
#include "rdm/receiver.hpp"
#include "rdm/rma_target.hpp"

namespace xe::rdm {

using wire::Type;

void Peer::deliver(const wire::Header& header, Bytes payload) {
  // An eager message that wants no FIN and has no checksum needs no validation. It is recognised by
  // comparing the header's first eight bytes as one word.
  const uint64_t free_bits = wire::first_word({.flags = wire::kTagged | wire::kHasData});
  if ((wire::first_word(header) & ~free_bits) == plain_message_) [[likely]] {
    if (payload.size() <= kFewBytes && receiver_.try_deliver_fast(*this, header, payload)) return;
    return receiver_.on_message(*this, header, payload);
  }
  dispatch(header, payload);
}

[[gnu::noinline]] void Peer::dispatch(const wire::Header& shared_header, Bytes unchecked) {
  if (disconnecting_) return;
  // The header may be in memory that the peer can still write, so it is copied before it is
  // checked.
  const wire::Header header = shared_header;
  // The fast paths of atomics make their own checks, and leave to the others what fails one.
  if (header.flags == 0 && header.frag_mode == 0) {
    if (header.type == Type::atomic && try_serve_small_atomic(*this, header, unchecked)) return;
    if (header.type == Type::reply && SmallAtomics::owns(header.id) &&
        ep_.small_atomics().on_packet(*this, header, unchecked)) {
      return;
    }
  }
  validate_and_dispatch(header, unchecked);
}

[[gnu::noinline]] void Peer::validate_and_dispatch(const wire::Header& header, Bytes unchecked) {
  const auto payload = wire::validate(header, unchecked);
  if (!payload) return disconnect(payload.error());
  switch (header.type) {
    case Type::message:
      return receiver_.on_message(*this, header, *payload);
    case Type::write:
      return serve_write(*this, header, *payload);
    case Type::read:
      return serve_read(*this, header, *payload);
    case Type::atomic:
      return serve_atomic(*this, header, *payload);
    case Type::write_notice:
    case Type::read_notice:
      return serve_notice(*this, header, *payload);
    case Type::grant_request:
      return ep_.grantor().serve(*this, header, *payload);
    case Type::credit:
      eager_limits_.credit += header.data;
      return;
    default:
      break;
  }
  if (!continue_exchange(header, *payload)) {
    disconnect({EPROTO, fmt::format("a packet of type {} does not fit its transfer",
                                    static_cast<int>(header.type))});
  }
}

// Returns false if the packet is not allowed now.
bool Peer::continue_exchange(const wire::Header& header, Bytes payload) {
  if (header.type == Type::grant) return grants_.on_grant(*this, header, payload);
  if (header.type == Type::revoke) return grants_.on_revoke(*this, header);
  if (header.id != 0 && SmallAtomics::owns(header.id)) {
    return ep_.small_atomics().on_packet(*this, header, payload);
  }
  // Packets may still arrive for a request that has failed and retired. They are dropped.
  Request* request = ep_.requests().find(header.id);
  return request == nullptr || &request->peer() != this || request->on_packet(header, payload);
}

transport::Awaited Peer::awaits() const {
  if (!requests_.empty() || has_pending() || !rma_order_.is_idle(RmaPath::software)) {
    return transport::Awaited::transfer;
  }
  return has_posted_receives() ? transport::Awaited::message : transport::Awaited::nothing;
}

void Peer::lost(const Error& why) {
  error_ = why;
  pending_ctrl_.clear();
  unprompted_wait_.reset();
  grants_.clear();
  for_each_request([&](Request& request) { request.on_lost(why); });
  ep_.small_atomics().on_lost(*this, why);
  // After an orderly close, receives from this peer stay posted. The application may expect nothing
  // more from it, and will cancel them.
  if (why.code != FI_ESHUTDOWN) receiver_.fail_receives_from(*this);
  update_fast_path();
}

}  // namespace xe::rdm
