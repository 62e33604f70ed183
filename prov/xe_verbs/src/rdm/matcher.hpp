// Tag matching. Receives wait in a queue for their source or in one for any source, and the one
// that was posted first wins. The matcher only links nodes: the Receiver owns them.
#pragma once

#include <array>
#include <cstdint>

#include "rdm/tag_queue.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

class Memory;
struct SourceQueues;
struct PerSourceTag;
struct AllSourcesTag;

// A posted receive.
struct Receive : TagHook<PerSourceTag> {
  uint64_t tag() const { return wanted_tag; }

  uint64_t wanted_tag;
  uint64_t ignore;
  // Its place in posting order, which decides between a directed and an any-source receive.
  uint64_t order;
  void* context;
  uint64_t flags;  // FI_TAGGED or FI_MSG, FI_COMPLETION, FI_MULTI_RECV; FI_HMEM if `memory` is set.
  std::byte* address;
  size_t size;
  // This is null for one range of host memory. The Receiver owns it.
  Memory* memory;

  // A multi-receive buffer is cut into one child for each message, and lives until the last ends.
  Receive* parent;
  size_t used;
  uint32_t children;
  // This is zero while the buffer is posted. It then becomes kUsedUp, or the error that removed it.
  int ending;
  static constexpr int kUsedUp = -1;
};

// A message that arrived before its receive.
struct Unexpected : TagHook<PerSourceTag>, TagHook<AllSourcesTag> {
  uint64_t tag() const { return header.tag; }
  Bytes payload() const { return {size <= small.size() ? small.data() : large, size}; }

  wire::Header header;
  SourceQueues* source;
  size_t size;
  union {
    std::array<std::byte, sizeof(wire::Rts)> small;
    std::byte* large;  // Owned.
  };
};

// A queue of posted receives. It can use TagQueue's index only while all of them ignore the same
// tag bits.
class PostedQueue : public TagQueue<Receive, PerSourceTag> {
 public:
  template <bool MayBeIndexed>
  [[gnu::always_inline]] void post(Receive& receive) {
    if (receive.ignore != ignore_ || mixed_) [[unlikely]] {
      mixed_ = !empty();
      ignore_ = receive.ignore;
    }
    MayBeIndexed ? push(receive) : push_unindexed(receive);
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
  bool mixed_ = false;   // Whether other receives may ignore different bits.
  // An array of queues is indexed with a shift only if their size is a power of two.
  [[maybe_unused]] uint64_t padding_ = 0;
};

// The queues of one peer. Each array has the untagged queue and then the tagged one.
struct SourceQueues {
  bool has_posted_receives() const { return !posted[0].empty() || !posted[1].empty(); }

  std::array<PostedQueue, 2> posted;
  std::array<TagQueue<Unexpected, PerSourceTag>, 2> unexpected;
};

// Wherever a source is a pointer, null means any source.
class Matcher {
 public:
  struct Match {
    Receive* receive;
    PostedQueue* queue;
  };

  PostedQueue& posted(SourceQueues* source, bool tagged) {
    return source ? source->posted[tagged] : any_source_[tagged];
  }

  // `MayBeIndexed` can be false after can_post_fast(), which saves the caller a stack frame.
  template <bool MayBeIndexed = true>
  [[gnu::always_inline]] void post(Receive& receive, PostedQueue& queue) {
    receive.order = next_order_++;
    queue.post<MayBeIndexed>(receive);
  }

  // Returns whether a receive can simply be appended: there is no unexpected message to search, and
  // the queue has no index to update.
  bool can_post_fast(const PostedQueue& queue, bool tagged) const {
    return arrived_[tagged].empty() && !queue.is_indexed();
  }

  // The fast case of find_receive(). Returns the queue whose first receive matches, provided that
  // the other queue is empty and there is no index to update. Otherwise it returns null.
  PostedQueue* find_first(SourceQueues& source, bool tagged, uint64_t tag) {
    PostedQueue* queue = &source.posted[tagged];
    if (!any_source_[tagged].empty()) {
      if (!queue->empty()) return nullptr;
      queue = &any_source_[tagged];
    }
    if (queue->empty() || queue->is_indexed()) return nullptr;
    return ((queue->front().wanted_tag ^ tag) & ~queue->front().ignore) == 0 ? queue : nullptr;
  }

  // Finds the earliest receive that matches a message, and leaves it in its queue.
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

  // Finds the earliest unexpected message that matches a receive, and leaves it in its queues.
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
  std::array<TagQueue<Unexpected, AllSourcesTag>, 2> arrived_;
  uint64_t next_order_ = 0;
};

}  // namespace xe::rdm
