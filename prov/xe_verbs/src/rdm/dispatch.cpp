// A peer's receiving side: hands each packet to the part of the protocol that it is for.
#include "rdm/peer.hpp"
#include "rdm/receiver.hpp"
#include "rdm/target.hpp"

namespace xe::rdm {

using wire::Type;

void Peer::deliver(const wire::Header& header, Bytes payload) {
  // Such a message has nothing to validate. Its first fields are compared as one word.
  constexpr auto opening = [](const wire::Header& of) {
    uint64_t word = 0;
    std::memcpy(&word, &of, sizeof word);
    return word;
  };
  const uint64_t free_bits = opening({.flags = wire::kTagged | wire::kHasData});
  if ((opening(header) & ~free_bits) == opening({.type = Type::message}) && !abandoned_)
      [[likely]] {
    if (payload.size() <= kFewBytes && receiver_.take_plainly(*this, header, payload)) return;
    return receiver_.on_message(*this, header, payload);
  }
  dispatch(header, payload);
}

[[gnu::noinline]] void Peer::dispatch(const wire::Header& shared_header, Bytes unchecked) {
  if (abandoned_) return;
  const wire::Header header = shared_header;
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
    case Type::credit:
      credit_ += header.data;
      return;
    default:
      break;
  }
  // A task that has failed may still be sent packets.
  Task* task = shop_.tasks.find(header.id);
  if (task == nullptr || &task->peer() != this) return;
  if (!task->on_packet(header, *payload)) {
    disconnect({EPROTO, fmt::format("a packet of type {} does not fit its transfer",
                                    static_cast<int>(header.type))});
  }
}

void Peer::lost(const Error& why) {
  loss_ = why;
  answers_.clear();
  for (auto next = tasks.begin(); next != tasks.end();) (next++)->on_lost(why);
  // After an orderly close they stay, for the application to cancel: it may well expect no more.
  if (why.code != FI_ESHUTDOWN) receiver_.fail_receives_from(*this);
  review();
}

}  // namespace xe::rdm
