// Pairs messages with receives: per-source queues and an any-source queue, arbitrated by posting
// order. It owns no node and knows no link.
#pragma once

#include <array>
#include <cstdint>

#include "rdm/tag_queue.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

class Memory;
struct SourceQueues;
struct OfSource;
struct OfAll;

struct Receive : TagHook<OfSource> {
  uint64_t tag() const { return wanted_tag; }

  uint64_t wanted_tag;
  uint64_t ignore;
  uint64_t order;
  void* context;
  uint64_t flags;  // FI_TAGGED or FI_MSG, FI_COMPLETION, FI_MULTI_RECV; FI_HMEM if `memory` is set.
  std::byte* address;
  size_t size;
  Memory* memory;  // Owned; null for one range of host memory.

  // A multi-receive buffer is cut into one child for each message, and lives until the last ends.
  Receive* parent;
  size_t used;
  uint32_t children;
  int ending;  // Zero while posted; then kUsedUp, or the error that withdrew it.
  static constexpr int kUsedUp = -1;
};

// A message that arrived before its receive.
struct Unexpected : TagHook<OfSource>, TagHook<OfAll> {
  uint64_t tag() const { return header.tag; }
  Bytes payload() const { return {size <= small.size() ? small.data() : large, size}; }

  wire::Header header;
  SourceQueues* source;
  size_t size;
  union {
    std::array<std::byte, sizeof(wire::Announcement)> small;
    std::byte* large;  // Owned.
  };
};

class PostedQueue : public TagQueue<Receive, OfSource> {
 public:
  [[gnu::always_inline]] void post(Receive& receive) {
    if (receive.ignore != ignore_ || mixed_) [[unlikely]] {
      mixed_ = !empty();
      ignore_ = receive.ignore;
    }
    push(receive);
  }

  Receive* find_for(uint64_t tag) {
    if (empty()) return nullptr;
    if (!mixed_) [[likely]]
      return find(tag, ignore_);
    for (Receive& receive : *this) {
      if (((receive.wanted_tag ^ tag) & ~receive.ignore) == 0) return &receive;
    }
    return nullptr;
  }

 private:
  uint64_t ignore_ = 0;  // The bits that the last receive ignores.
  bool mixed_ = false;   // Whether others may differ.
};

// Each array has the untagged queue, then the tagged one.
struct SourceQueues {
  std::array<PostedQueue, 2> posted;
  std::array<TagQueue<Unexpected, OfSource>, 2> unexpected;
};

// A null source is any source.
class Matcher {
 public:
  struct Match {
    Receive* receive;
    PostedQueue* queue;
  };

  PostedQueue& posted(SourceQueues* source, bool tagged) {
    return source ? source->posted[tagged] : any_source_[tagged];
  }

  [[gnu::always_inline]] void post(Receive& receive, PostedQueue& queue) {
    receive.order = next_order_++;
    queue.post(receive);
  }

  // Whether a receive can simply join its queue: no message waits at all, and it has no index.
  bool takes_plainly(const PostedQueue& queue, bool tagged) const {
    return arrived_[tagged].empty() && !queue.is_indexed();
  }

  // The commonest case of find_receive: the queue whose first receive is the only candidate, if it
  // matches and there is no index to keep.
  PostedQueue* find_first(SourceQueues& source, bool tagged, uint64_t tag) {
    PostedQueue* queue = &source.posted[tagged];
    if (!any_source_[tagged].empty()) {
      if (!queue->empty()) return nullptr;
      queue = &any_source_[tagged];
    }
    if (queue->empty() || queue->is_indexed()) return nullptr;
    return ((queue->front().wanted_tag ^ tag) & ~queue->front().ignore) == 0 ? queue : nullptr;
  }

  // The earliest receive for a message, left in its queue.
  Match find_receive(SourceQueues& source, bool tagged, uint64_t tag) {
    Receive* directed = source.posted[tagged].find_for(tag);
    Receive* open = any_source_[tagged].find_for(tag);
    if (open == nullptr || (directed != nullptr && directed->order < open->order)) {
      return {directed, &source.posted[tagged]};
    }
    return {open, &any_source_[tagged]};
  }

  void keep(Unexpected& message) {
    message.source->unexpected[is_tagged(message)].push(message);
    arrived_[is_tagged(message)].push(message);
  }

  // The earliest message for a receive, left in its queues.
  Unexpected* find_message(SourceQueues* source, bool tagged, uint64_t tag, uint64_t ignore) {
    return source ? source->unexpected[tagged].find(tag, ignore)
                  : arrived_[tagged].find(tag, ignore);
  }

  void remove(Unexpected& message) {
    message.source->unexpected[is_tagged(message)].remove(message);
    arrived_[is_tagged(message)].remove(message);
  }

 private:
  static bool is_tagged(const Unexpected& message) { return message.header.flags & wire::kTagged; }

  std::array<PostedQueue, 2> any_source_;
  std::array<TagQueue<Unexpected, OfAll>, 2> arrived_;
  uint64_t next_order_ = 0;
};

}  // namespace xe::rdm
