// An intrusive queue that keeps arrival order and is searched by tag. Matching is built on it.
#pragma once

#include <bit>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <memory>
#include <vector>

namespace xe::rdm {

using NormalLinkMode = boost::intrusive::link_mode<boost::intrusive::normal_link>;

// Links a node into one TagQueue. `Which` tells the hooks apart when a node is in several queues.
template <class Which>
struct TagHook : boost::intrusive::list_base_hook<boost::intrusive::tag<Which>, NormalLinkMode> {
  // While the queue is indexed, this points to the next node in the bucket's circular list.
  void* next_in_bucket;
};

// Nearly always the first node matches, so the queue starts as a list. Once searches have wasted
// more steps than a hash index would cost, it is indexed by the tag bits that they compare; MPI
// libraries always ignore the same bits. The index is dropped when the queue empties, or when
// removals waste as many steps.
template <class Node, class Which>
class TagQueue {
 public:
  // Testing the count takes fewer instructions than comparing the list's pointers.
  bool empty() const { return nodes_.size() == 0; }
  bool is_indexed() const { return index_ != nullptr; }
  Node& front() {
    if (nodes_.begin().pointed_node() == nullptr) __builtin_unreachable();  // Spares an assertion.
    return *nodes_.begin();
  }
  auto begin() { return nodes_.begin(); }
  auto end() { return nodes_.end(); }

  [[gnu::always_inline]] void push(Node& node) {
    if (index_) [[unlikely]]
      index_new(node);
    nodes_.push_back(node);
  }

  // The queue must not be indexed.
  void push_unindexed(Node& node) { nodes_.push_back(node); }

  void remove(Node& node) {
    nodes_.erase(nodes_.iterator_to(node));
    if (index_) [[unlikely]]
      remove_from_index(node);
  }

  // Removes the first node. The queue must not be indexed.
  void pop_front() { nodes_.pop_front(); }

  // Returns the first node whose tag equals `tag` outside the bits of `ignore`, or null.
  Node* find(uint64_t tag, uint64_t ignore) {
    if (empty()) return nullptr;
    if (!index_ && tag_matches(front(), tag, ignore)) [[likely]]
      return &front();
    return search(tag, ignore);
  }

 private:
  using Hook = TagHook<Which>;

  // A bucket points to the last of its nodes, which are in arrival order.
  struct Index {
    Node*& bucket(uint64_t tag) {
      constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
      return buckets[(tag & ~ignore) * kGoldenRatio >> shift];
    }

    uint64_t ignore;
    int shift;
    std::vector<Node*> buckets;
  };

  static bool tag_matches(const Node& node, uint64_t tag, uint64_t ignore) {
    return ((node.tag() ^ tag) & ~ignore) == 0;
  }
  static void*& next_in_bucket(Node& node) { return static_cast<Hook&>(node).next_in_bucket; }
  static Node* after(Node& node) { return static_cast<Node*>(next_in_bucket(node)); }

  [[gnu::noinline]] Node* search(uint64_t tag, uint64_t ignore) {
    if (index_ && index_->ignore == ignore) {
      Node* const last = index_->bucket(tag);
      for (Node* node = last; node != nullptr; node = node == last ? nullptr : node) {
        node = after(*node);
        if (tag_matches(*node, tag, ignore)) return node;
      }
      return nullptr;
    }
    size_t steps = 0;
    auto node = nodes_.begin();
    for (; node != nodes_.end() && !tag_matches(*node, tag, ignore); ++node) ++steps;
    if (is_too_wasteful(steps)) build_index(ignore);
    return node == nodes_.end() ? nullptr : &*node;
  }

  bool is_too_wasteful(size_t steps) {
    constexpr size_t kFreeSteps = 8;
    if (steps <= kFreeSteps) return false;
    wasted_ += steps;
    return wasted_ > 2 * nodes_.size();
  }

  void build_index(uint64_t ignore) {
    const size_t buckets = std::bit_ceil(2 * nodes_.size());
    index_ = std::make_unique<Index>(
        Index{ignore, std::countl_zero(uint64_t{buckets - 1}), std::vector<Node*>(buckets)});
    wasted_ = 0;
    for (Node& node : nodes_) add_to_index(node);
  }

  [[gnu::noinline]] void index_new(Node& node) {
    if (nodes_.size() >= index_->buckets.size()) build_index(index_->ignore);
    add_to_index(node);
  }

  void add_to_index(Node& node) {
    Node*& last = index_->bucket(node.tag());
    next_in_bucket(node) = last ? next_in_bucket(*last) : &node;
    if (last) next_in_bucket(*last) = &node;
    last = &node;
  }

  [[gnu::noinline]] void remove_from_index(Node& node) {
    if (empty()) return index_.reset();
    Node*& last = index_->bucket(node.tag());
    Node* before = last;
    size_t steps = 0;
    for (; after(*before) != &node; before = after(*before)) ++steps;
    next_in_bucket(*before) = next_in_bucket(node);
    if (last == &node) last = before == &node ? nullptr : before;
    // Many nodes with one tag, taken out of order, make the index cost more than it saves.
    if (is_too_wasteful(steps)) {
      index_.reset();
      wasted_ = 0;
    }
  }

  boost::intrusive::list<Node, boost::intrusive::base_hook<Hook>> nodes_;
  std::unique_ptr<Index> index_;
  size_t wasted_ = 0;
};

}  // namespace xe::rdm
