// Keeps the order of RMA and atomics to one peer.
//
// An operation takes one of two paths: direct, by the transport, or through the target's software.
// Each path keeps its own order, so an operation that must follow others waits only for those on
// the other path, and for any that its own path may finish late.
#pragma once

#include <array>
#include <cstdint>

namespace xe::rdm {

enum class RmaPath : uint8_t { direct, software };

class RmaOrder {
 public:
  // Reads always follow reads. If `strict`, everything follows everything.
  explicit RmaOrder(bool strict) : strict_(strict) {}

  bool is_strict() const { return strict_; }
  bool is_idle(RmaPath path) const { return of(path).reads + of(path).writes == 0; }

  bool allows(RmaPath path, bool reads) const {
    const RmaPath other = path == RmaPath::direct ? RmaPath::software : RmaPath::direct;
    if (strict_) return is_idle(other) && unordered_ == 0;
    return !reads || (of(other).reads == 0 && unposted_reads_ == 0);
  }

  // These four return whether a count has left or reached zero. Only that changes what is allowed.
  bool add(RmaPath path, bool reads) { return tally(path, reads)++ == 0; }
  bool remove(RmaPath path, bool reads) { return --tally(path, reads) == 0; }
  // An unordered operation is one that a later one on the same path could overtake.
  bool add_unordered(RmaPath path, bool reads) {
    const bool is_first_read = path == RmaPath::direct && reads && unposted_reads_++ == 0;
    return unordered_++ == 0 || is_first_read;
  }
  bool remove_unordered(RmaPath path, bool reads) {
    const bool was_last_read = path == RmaPath::direct && reads && --unposted_reads_ == 0;
    return --unordered_ == 0 || was_last_read;
  }
  void remove_direct_writes(uint32_t writes) { tally(RmaPath::direct, false) -= writes; }

 private:
  struct Unfinished {
    uint32_t reads = 0;
    uint32_t writes = 0;
  };

  const Unfinished& of(RmaPath path) const { return paths_[static_cast<size_t>(path)]; }
  uint32_t& tally(RmaPath path, bool reads) {
    Unfinished& unfinished = paths_[static_cast<size_t>(path)];
    return reads ? unfinished.reads : unfinished.writes;
  }

  std::array<Unfinished, 2> paths_;
  uint32_t unordered_ = 0;
  uint32_t unposted_reads_ = 0;  // Direct ones that the transport does not have yet.
  bool strict_;
};

}  // namespace xe::rdm
