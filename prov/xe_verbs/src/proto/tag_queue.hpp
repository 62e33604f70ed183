// A queue in arrival order that is searched by tag.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <memory>

namespace xe::proto {

using PlainLink = boost::intrusive::link_mode<boost::intrusive::normal_link>;

// A node's place in one TagQueue. `Which` tells a node's several places apart.
template <class Which>
struct TagHook : boost::intrusive::list_base_hook<boost::intrusive::tag<Which>, PlainLink> {
  void* next_alike;  // While indexed: the next node with the same key, in a circle.
};

// Nearly always the first node matches, and a list is all it takes. Once searches have wasted more
// steps than an index costs, the queue is indexed by the tag bits that they compare (MPI libraries
// always ignore the same bits), until it empties.
template <class Node, class Which>
class TagQueue {
 public:
  // By the count, which takes fewer instructions than by the links.
  bool empty() const { return nodes_.size() == 0; }
  bool is_indexed() const { return index_ != nullptr; }
  Node& front() { return nodes_.front(); }
  auto begin() { return nodes_.begin(); }
  auto end() { return nodes_.end(); }

  void push(Node& node) {
    if (index_) [[unlikely]]
      add_to_index(node);
    nodes_.push_back(node);
  }

  void remove(Node& node) {
    nodes_.erase(nodes_.iterator_to(node));
    if (index_) [[unlikely]]
      remove_from_index(node);
  }

  // Only while there is no index.
  void pop_front() { nodes_.pop_front(); }

  // The first node whose tag equals `tag` outside the bits of `ignore`.
  Node* find(uint64_t tag, uint64_t ignore) {
    if (empty()) return nullptr;
    if (((front().tag() ^ tag) & ~ignore) == 0) [[likely]]
      return &front();
    return search(tag, ignore);
  }

 private:
  using Hook = TagHook<Which>;

  struct Index {
    uint64_t ignore;
    boost::unordered_flat_map<uint64_t, Node*> last_by_key;
  };

  static void*& next_alike(Node& node) { return static_cast<Hook&>(node).next_alike; }
  static Node* after(Node& node) { return static_cast<Node*>(next_alike(node)); }

  [[gnu::noinline]] Node* search(uint64_t tag, uint64_t ignore) {
    if (index_ && index_->ignore == ignore) {
      const auto found = index_->last_by_key.find(tag & ~ignore);
      return found == index_->last_by_key.end() ? nullptr : after(*found->second);
    }
    constexpr size_t kFreeSteps = 8;
    size_t steps = 0;
    auto node = nodes_.begin();
    for (; node != nodes_.end() && ((node->tag() ^ tag) & ~ignore) != 0; ++node) ++steps;
    if (steps > kFreeSteps) wasted_ += steps;
    if (wasted_ > 2 * nodes_.size()) build_index(ignore);
    return node == nodes_.end() ? nullptr : &*node;
  }

  void build_index(uint64_t ignore) {
    wasted_ = 0;
    index_.reset();
    auto index = std::make_unique<Index>(Index{ignore, {}});
    index->last_by_key.reserve(nodes_.size());
    index_ = std::move(index);
    for (Node& node : nodes_) add_to_index(node);
  }

  [[gnu::noinline]] void add_to_index(Node& node) {
    Node*& last = index_->last_by_key[node.tag() & ~index_->ignore];
    next_alike(node) = last ? next_alike(*last) : &node;
    if (last) next_alike(*last) = &node;
    last = &node;
  }

  [[gnu::noinline]] void remove_from_index(Node& node) {
    if (empty()) return index_.reset();
    const auto entry = index_->last_by_key.find(node.tag() & ~index_->ignore);
    Node* before = entry->second;
    while (after(*before) != &node) before = after(*before);
    next_alike(*before) = next_alike(node);
    if (before == &node) {
      index_->last_by_key.erase(entry);
    } else if (entry->second == &node) {
      entry->second = before;
    }
  }

  boost::intrusive::list<Node, boost::intrusive::base_hook<Hook>> nodes_;
  std::unique_ptr<Index> index_;
  size_t wasted_ = 0;
};

}  // namespace xe::proto
