// Receives: posting, matching, multi-receive buffers, peeking and cancelling.
#pragma once

#include <memory>
#include <memory_resource>
#include <unordered_map>

#include "rdm/matcher.hpp"
#include "rdm/peer.hpp"
#include "util/pool.hpp"

namespace xe::rdm {

// Which messages a receive or peek is for. A null source is any.
struct Selector {
  Peer* source;
  bool tagged;
  uint64_t tag;
  uint64_t ignore;
};

class Receiver {
 public:
  explicit Receiver(Workshop& shop) : shop_(shop) {}

  // A receive into one range of host memory, yet to be posted or claimed with.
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

  void post(Receive& receive, const Selector& selector);

  // Makes and posts a single receive into host memory, if that calls nothing.
  [[gnu::always_inline]] bool post_plainly(void* address, size_t size, void* context,
                                           uint64_t flags, const Selector& selector) noexcept {
    if (selector.source != nullptr && selector.source->loss()) return false;
    PostedQueue& queue = matcher_.posted(selector.source, selector.tagged);
    if (!receives_.has_spare() || !matcher_.takes_plainly(queue, selector.tagged)) return false;
    Receive& receive = make(address, size, context, flags);
    receive.wanted_tag = selector.tag;
    receive.ignore = selector.ignore;
    matcher_.post(receive, queue);
    return true;
  }

  // FI_PEEK, with FI_CLAIM or FI_DISCARD among the flags.
  void peek(const Selector& selector, void* context, uint64_t flags);
  bool is_claimed(void* context) const { return claimed_.contains(context); }
  // Receives the message that was claimed with the receive's context.
  void receive_claimed(Receive& receive);
  void discard_claimed(void* context, uint64_t flags);

  // Looks among the receives for one source, or with null among those for any.
  bool cancel(Peer* source, void* context);
  void fail_receives_from(Peer& peer);

  // A validated message.
  void on_message(Peer& peer, const wire::Header& header, Bytes payload);

  // Completes a few inline bytes that want no answer, if that calls nothing.
  [[gnu::always_inline]] bool take_plainly(Peer& peer, const wire::Header& header, Bytes payload) {
    PostedQueue* queue = matcher_.find_first(peer, header.flags & wire::kTagged, header.tag);
    if (queue == nullptr) return false;
    Receive& receive = queue->front();
    CompletionQueue* reports = shop_.plain_receives;
    if (reports == nullptr || !reports->has_room() || payload.size() > receive.size ||
        (receive.flags & (FI_COMPLETION | FI_MULTI_RECV | FI_HMEM)) != FI_COMPLETION) {
      return false;
    }
    copy_few_bytes(receive.address, payload.data(), payload.size());
    queue->pop_front();
    reports->push_in_room(report_of(receive, peer, header, payload.size()));
    receives_.give(receive);
    ++shop_.received;
    return true;
  }

  // Reports a receive that met a message of `size` bytes, and frees it.
  void complete(Receive& receive, Peer& peer, const wire::Header& header, uint64_t size,
                const Status& status);

  size_t least_multi_receive = 64;  // FI_OPT_MIN_MULTI_RECV

 private:
  static Report report_of(const Receive& receive, const Peer& peer, const wire::Header& header,
                          size_t size) {
    const uint64_t flags = FI_RECV | (receive.flags & (FI_TAGGED | FI_MSG)) |
                           ((header.flags & wire::kHasData) ? FI_REMOTE_CQ_DATA : 0);
    return {{receive.context, flags, size, receive.address, header.data, header.tag}, peer.source};
  }

  Unexpected* find(const Selector& selector) {
    return matcher_.find_message(selector.source, selector.tagged, selector.tag, selector.ignore);
  }

  Receive& make_with_memory(void* address, size_t size, void* context, uint64_t flags);
  void keep(Peer& peer, const wire::Header& header, Bytes payload);
  Receive& take_room(Receive& receive, PostedQueue* queue, const wire::Header& header,
                     Bytes payload);
  void fill(Receive& receive, Peer& peer, const wire::Header& header, Bytes payload);
  void consume(Receive& receive, Unexpected& message);
  void report_peek(const Unexpected& message, void* context, uint64_t flags);
  void discard(Unexpected& message);
  void withdraw(Receive& receive, Error why);
  void release(Receive& receive);
  void release(Unexpected& message);

  Workshop& shop_;
  Matcher matcher_;
  Pool<Receive> receives_;
  Pool<Unexpected> messages_;
  std::pmr::unsynchronized_pool_resource payloads_{{0, 4 * kKiB}};
  std::unordered_multimap<void*, Unexpected*> claimed_;
  // The memories that receives own; kept here too, so that they go with the endpoint.
  std::vector<std::unique_ptr<Memory>> memories_;
  std::vector<Memory*> spare_memories_;
};

}  // namespace xe::rdm
