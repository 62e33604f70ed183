// The Receiver handles an endpoint's receives: posting them, matching them with messages, keeping
// unexpected messages, multi-receive buffers, peeking and cancelling.
#pragma once

#include <memory>
#include <memory_resource>
#include <unordered_map>

#include "rdm/matcher.hpp"
#include "rdm/peer.hpp"
#include "util/block_cache.hpp"
#include "util/pool.hpp"

namespace xe::rdm {

// Says which messages a receive or peek matches. A null source matches any peer.
struct Selector {
  Peer* source;
  bool tagged;
  uint64_t tag;
  uint64_t ignore;
};

class Receiver {
 public:
  explicit Receiver(EpContext& ep) : ep_(ep) {}

  // Each of these allocates a receive, which the caller passes to post() or receive_claimed(). The
  // first is for one range of host memory.
  Receive& make(void* address, size_t size, void* context, uint64_t flags) {
    Receive& receive = receives_.take();
    receive.context = context;
    receive.flags = flags;
    receive.address = static_cast<std::byte*>(address);
    receive.size = size;
    receive.memory = nullptr;
    receive.parent = nullptr;
    return receive;
  }
  Receive& make(void* address, gpu::Span&& span, void* context, uint64_t flags);
  Receive& make(void* address, Memory&& memory, void* context, uint64_t flags);

  // Matches the receive with the earliest unexpected message, or else queues it.
  void post(Receive& receive, const Selector& selector);

  // The fast path for posting a receive into one host buffer. Returns false, having done nothing,
  // if there is any unexpected message to search, or if memory would have to be allocated.
  [[gnu::always_inline]] bool try_post_fast(void* address, size_t size, void* context,
                                            uint64_t flags, const Selector& selector) noexcept {
    if (selector.source != nullptr && selector.source->error()) return false;
    PostedQueue& queue = matcher_.posted(selector.source, selector.tagged);
    if (!receives_.has_spare() || !matcher_.can_post_fast(queue, selector.tagged)) return false;
    Receive& receive = make(address, size, context, flags);
    receive.wanted_tag = selector.tag;
    receive.ignore = selector.ignore;
    matcher_.post<false>(receive, queue);
    return true;
  }

  // Implements FI_PEEK. `flags` may also have FI_CLAIM or FI_DISCARD.
  void peek(const Selector& selector, void* context, uint64_t flags);
  bool is_claimed(void* context) const { return claimed_.contains(context); }
  // Receives the message that was claimed with the receive's context.
  void receive_claimed(Receive& receive);
  void discard_claimed(void* context, uint64_t flags);

  // Cancels the receive with this context among those posted for `source`, or for any source if it
  // is null. Returns whether there was one.
  bool cancel(Peer* source, void* context);
  void fail_receives_from(Peer& peer);

  // Matches a validated message, eager or RTS, or keeps it as unexpected.
  void on_message(Peer& peer, const wire::Header& header, Bytes payload);

  // The fast path for an eager message of up to kFewBytes that needs no FIN. Returns false, with
  // nothing changed, unless the first posted receive matches and is in host memory, and the CQ has
  // room.
  [[gnu::always_inline]] bool try_deliver_fast(Peer& peer, const wire::Header& header,
                                               Bytes payload) {
    PostedQueue* queue = matcher_.find_first(peer, header.flags & wire::kTagged, header.tag);
    if (queue == nullptr) return false;
    Receive& receive = queue->front();
    CompletionQueue* cq = ep_.fast_receive_cq();
    if (cq == nullptr || !cq->has_room() || payload.size() > receive.size ||
        (receive.flags & (FI_COMPLETION | FI_MULTI_RECV | FI_HMEM)) != FI_COMPLETION) {
      return false;
    }
    // The copy comes last, because the compiler would reload everything after it.
    std::byte* const address = receive.address;
    cq->push_in_room(make_cqe(receive, peer, header, payload.size()));
    queue->pop_front();
    receives_.give(receive);
    ep_.count_received();
    copy_few_bytes(address, payload.data(), payload.size());
    return true;
  }

  // Reports the completion of a receive that matched a message of `size` bytes, and frees the
  // receive.
  void complete(Receive& receive, Peer& peer, const wire::Header& header, uint64_t size,
                const Status& status);

  // A multi-receive buffer is released once it has less room than this (FI_OPT_MIN_MULTI_RECV).
  size_t min_multi_recv() const { return min_multi_recv_; }
  void set_min_multi_recv(size_t size) { min_multi_recv_ = size; }

 private:
  static Cqe make_cqe(const Receive& receive, const Peer& peer, const wire::Header& header,
                      size_t size) {
    const uint64_t flags = FI_RECV | (receive.flags & (FI_TAGGED | FI_MSG)) |
                           ((header.flags & wire::kHasData) ? FI_REMOTE_CQ_DATA : 0);
    return {{receive.context, flags, size, receive.address, header.data, header.tag},
            peer.fi_addr()};
  }

  Unexpected* find(const Selector& selector) {
    return matcher_.find_message(selector.source, selector.tagged, selector.tag, selector.ignore);
  }

  Receive& make_with_memory(void* address, size_t size, void* context, uint64_t flags);
  void keep(Peer& peer, const wire::Header& header, Bytes payload);
  Receive& claim_buffer(Receive& receive, PostedQueue* queue, const wire::Header& header,
                        Bytes payload);
  void fill(Receive& receive, Peer& peer, const wire::Header& header, Bytes payload);
  void consume(Receive& receive, Unexpected& message);
  void report_peek(const Unexpected& message, void* context, uint64_t flags);
  void discard(Unexpected& message);
  void fail_receive(Receive& receive, Error why);
  void release(Receive& receive);
  void release(Unexpected& message);

  size_t min_multi_recv_ = 64;
  EpContext& ep_;
  Matcher matcher_;
  Pool<Receive> receives_;
  Pool<Unexpected> messages_;
  // The pool never shrinks, so it passes large payloads on to a cache that does.
  BlockCache large_payloads_{4 * kMiB};
  std::pmr::unsynchronized_pool_resource payloads_{{0, 4 * kKiB}, &large_payloads_};
  std::unordered_multimap<void*, Unexpected*> claimed_;
  // This owns every Memory that a receive points to, so that posted receives need no clean-up when
  // the endpoint closes.
  std::vector<std::unique_ptr<Memory>> memories_;
  std::vector<Memory*> spare_memories_;
};

}  // namespace xe::rdm
