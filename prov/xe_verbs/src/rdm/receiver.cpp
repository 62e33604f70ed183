// Implements the slow paths of posting and matching receives, and their completions.
#include "rdm/receiver.hpp"

#include <algorithm>

#include "rdm/rx_op.hpp"

namespace xe::rdm {
namespace {

// Receives a matched message that takes more than a copy by the CPU: a rendezvous, or an eager
// payload that needs the copy engine.
class RecvOp final : public RxOp {
 public:
  RecvOp(Peer& peer, Receiver& receiver, Receive& receive, const wire::Header& header,
         uint64_t size)
      : RxOp(peer, receive.memory ? std::move(*receive.memory)
                                  : Memory(gpu::host_span(receive.address, receive.size))),
        receiver_(receiver),
        receive_(receive),
        header_(header),
        size_(size) {}

 private:
  void on_complete(const Status& status) override {
    receiver_.complete(receive_, peer(), header_, size_, status);
  }

  Receiver& receiver_;
  Receive& receive_;
  wire::Header header_;
  uint64_t size_;
};

Peer& sender_of(const Unexpected& message) { return static_cast<Peer&>(*message.source); }

Cqe make_empty_cqe(void* context, uint64_t flags) {
  const uint64_t kept = flags & (FI_TAGGED | FI_MSG | FI_MULTI_RECV);
  return {{context, FI_RECV | kept, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
}

}  // namespace

Receive& Receiver::make(void* address, Memory&& memory, void* context, uint64_t flags) {
  if (memory.on_host() && memory.segments().size() <= 1) {
    if (memory.size() != 0) address = memory.segments()[0].address;
    return make(address, memory.size(), context, flags);
  }
  Receive& receive = make_with_memory(address, memory.size(), context, flags);
  *receive.memory = std::move(memory);
  return receive;
}

Receive& Receiver::make(void* address, gpu::Span&& span, void* context, uint64_t flags) {
  if (span.on_host()) return make(address, span.size, context, flags);
  Receive& receive = make_with_memory(address, span.size, context, flags);
  receive.memory->append(std::move(span));
  return receive;
}

// Allocates a receive with an empty Memory, which the caller fills.
Receive& Receiver::make_with_memory(void* address, size_t size, void* context, uint64_t flags) {
  if (spare_memories_.empty()) {
    spare_memories_.push_back(memories_.emplace_back(std::make_unique<Memory>()).get());
  }
  Receive& receive = make(address, size, context, flags | FI_HMEM);
  receive.memory = spare_memories_.back();
  spare_memories_.pop_back();
  return receive;
}

void Receiver::release(Receive& receive) {
  if (receive.memory != nullptr) {
    receive.memory->clear();
    spare_memories_.push_back(receive.memory);
  }
  receives_.give(receive);
}

void Receiver::post(Receive& receive, const Selector& selector) {
  receive.wanted_tag = selector.tag;
  receive.ignore = selector.ignore;
  receive.used = 0;
  receive.children = 0;
  receive.ending = 0;
  while (Unexpected* message = find(selector)) {
    matcher_.remove(*message);
    Receive& target = claim_buffer(receive, nullptr, message->header, message->payload());
    const bool used_up = &target == &receive || receive.ending != 0;
    consume(target, *message);
    if (used_up) return;
  }
  const Peer* source = selector.source;
  if (source != nullptr && source->error() && source->error()->code != FI_ESHUTDOWN) {
    return fail_receive(receive, source->with_peer_name(*source->error()));
  }
  matcher_.post(receive, matcher_.posted(selector.source, selector.tagged));
}

void Receiver::on_message(Peer& peer, const wire::Header& header, Bytes payload) {
  ep_.count_received();
  const auto [receive, queue] =
      matcher_.find_receive(peer, header.flags & wire::kTagged, header.tag);
  if (receive == nullptr) return keep(peer, header, payload);
  fill(claim_buffer(*receive, queue, header, payload), peer, header, payload);
}

// Stores an unexpected message: its payload if it is eager, and otherwise only its RTS.
void Receiver::keep(Peer& peer, const wire::Header& header, Bytes payload) {
  Unexpected& message = messages_.take();
  message.header = header;
  message.source = &peer;
  message.size = payload.size();
  std::byte* place = message.small.data();
  if (payload.size() > message.small.size()) {
    place = message.large = static_cast<std::byte*>(payloads_.allocate(payload.size()));
  }
  copy_bytes(place, payload.data(), payload.size());
  matcher_.keep(message);
  // An eager message is acknowledged now. Its payload is safe here, and that is all that delivery
  // can mean before a receive is posted.
  if (header.id != 0 && !(header.flags & wire::kRts)) {
    peer.send_fin(std::exchange(message.header.id, 0), {});
  }
}

void Receiver::release(Unexpected& message) {
  if (message.size > message.small.size()) payloads_.deallocate(message.large, message.size);
  messages_.give(message);
}

void Receiver::consume(Receive& receive, Unexpected& message) {
  fill(receive, sender_of(message), message.header, message.payload());
  release(message);
}

// Returns the receive that a matched message fills. That is `receive` itself, removed from `queue`
// if there is one, or a child that is cut from a multi-receive buffer.
Receive& Receiver::claim_buffer(Receive& receive, PostedQueue* queue, const wire::Header& header,
                                Bytes payload) {
  if (!(receive.flags & FI_MULTI_RECV)) {
    if (queue != nullptr) queue->remove(receive);
    return receive;
  }
  const size_t size = std::min(wire::message_size(header, payload), receive.size - receive.used);
  const uint64_t flags = receive.flags & ~(FI_MULTI_RECV | FI_HMEM);
  std::byte* address = receive.address + receive.used;
  Receive& child = receive.memory ? make(address, receive.memory->part(receive.used, size),
                                         receive.context, flags)
                                  : make(address, size, receive.context, flags);
  child.parent = &receive;
  ++receive.children;
  receive.used += size;
  if (receive.size - receive.used < std::max<size_t>(min_multi_recv_, 1)) {
    receive.ending = Receive::kUsedUp;
    if (queue != nullptr) queue->remove(receive);
  }
  return child;
}

// Moves a matched message into its receive. An eager payload that the CPU can store completes here,
// and anything else becomes a RecvOp.
void Receiver::fill(Receive& receive, Peer& peer, const wire::Header& header, Bytes payload) {
  if (!(header.flags & wire::kRts)) {
    peer.return_credit(payload.size());
    const size_t size = std::min(payload.size(), receive.size);
    if (receive.memory == nullptr) copy_bytes(receive.address, payload.data(), size);
    const Memory* memory = receive.memory;
    if (memory == nullptr ||
        (size == memory->size() ? memory->scatter(payload.data())
                                : memory->part(0, size).scatter(payload.data()))) {
      if (memory != nullptr) memory->count_eager(size);
      peer.send_fin(header.id, {});
      return complete(receive, peer, header, payload.size(), {});
    }
  }
  ep_.requests()
      .create<RecvOp>(peer, *this, receive, header, wire::message_size(header, payload))
      .begin(header.id, header, payload);
}

void Receiver::complete(Receive& receive, Peer& peer, const wire::Header& header, uint64_t size,
                        const Status& status) {
  Cqe cqe = make_cqe(receive, peer, header, std::min(size, receive.size));
  // Children may complete in any order, and the last one releases the multi-receive buffer.
  Receive* parent = receive.parent;
  const bool is_last = parent != nullptr && --parent->children == 0 && parent->ending != 0;
  const bool releases_parent = is_last && parent->ending == Receive::kUsedUp;
  if (releases_parent) cqe.entry.flags |= FI_MULTI_RECV;

  const CompletionBinding& binding = ep_.bindings().receive;
  if (!status) {
    binding.fail(cqe, peer.with_peer_name(status.error()));
  } else if (size > receive.size) {
    const auto cause = fmt::format("a message of {} bytes met a receive of {}", size, receive.size);
    binding.fail(cqe, peer.with_peer_name({FI_ETRUNC, cause}), size - receive.size);
  } else {
    binding.succeed(cqe, (receive.flags & FI_COMPLETION) || releases_parent);
  }
  release(receive);
  if (releases_parent) {
    release(*parent);
  } else if (is_last) {
    const bool cancelled = parent->ending == FI_ECANCELED;
    fail_receive(*parent, cancelled ? Error{FI_ECANCELED, {}}
                                    : peer.with_peer_name(peer.error().value_or(Error{})));
  }
}

// Fails a receive that is in no queue. A multi-receive buffer with unfinished children fails only
// after the last of them.
void Receiver::fail_receive(Receive& receive, Error why) {
  if ((receive.flags & FI_MULTI_RECV) && receive.children != 0) {
    receive.ending = why.code;
    return;
  }
  Cqe cqe = make_empty_cqe(receive.context, receive.flags);
  cqe.entry.tag = receive.wanted_tag;
  ep_.bindings().receive.fail(cqe, std::move(why));
  release(receive);
}

bool Receiver::cancel(Peer* source, void* context) {
  for (const bool tagged : {true, false}) {
    PostedQueue& queue = matcher_.posted(source, tagged);
    for (Receive& receive : queue) {
      if (receive.context != context) continue;
      queue.remove(receive);
      fail_receive(receive, {FI_ECANCELED, {}});
      return true;
    }
  }
  return false;
}

void Receiver::fail_receives_from(Peer& peer) {
  for (PostedQueue& queue : peer.posted) {
    while (!queue.empty()) {
      Receive& receive = queue.front();
      queue.remove(receive);
      fail_receive(receive, peer.with_peer_name(peer.error().value_or(Error{})));
    }
  }
}

void Receiver::peek(const Selector& selector, void* context, uint64_t flags) {
  Unexpected* message = find(selector);
  if (message == nullptr) {
    Cqe cqe = make_empty_cqe(context, FI_TAGGED);
    cqe.entry.tag = selector.tag;
    const Peer* source = selector.source;
    const bool peer_failed =
        source != nullptr && source->error() && source->error()->code != FI_ESHUTDOWN;
    const CompletionBinding uncounted{ep_.bindings().receive.queue, nullptr};
    return uncounted.fail(
        cqe, peer_failed ? source->with_peer_name(*source->error()) : Error{FI_ENOMSG, {}});
  }
  report_peek(*message, context, FI_COMPLETION);
  if (flags & (FI_CLAIM | FI_DISCARD)) matcher_.remove(*message);
  if (flags & FI_DISCARD) {
    discard(*message);
  } else if (flags & FI_CLAIM) {
    claimed_.emplace(context, message);
  }
}

void Receiver::report_peek(const Unexpected& message, void* context, uint64_t flags) {
  Receive probe{};
  probe.context = context;
  probe.flags = FI_TAGGED;
  const size_t size = wire::message_size(message.header, message.payload());
  const CompletionBinding uncounted{ep_.bindings().receive.queue, nullptr};
  uncounted.succeed(make_cqe(probe, sender_of(message), message.header, size),
                    flags & FI_COMPLETION);
}

void Receiver::discard(Unexpected& message) {
  Peer& peer = sender_of(message);
  if (!(message.header.flags & wire::kRts)) peer.return_credit(message.size);
  peer.send_fin(message.header.id, {});
  release(message);
}

void Receiver::receive_claimed(Receive& receive) {
  consume(receive, *claimed_.extract(receive.context).mapped());
}

void Receiver::discard_claimed(void* context, uint64_t flags) {
  Unexpected& message = *claimed_.extract(context).mapped();
  report_peek(message, context, flags);
  discard(message);
}

}  // namespace xe::rdm
