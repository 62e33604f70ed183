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

  void add(RmaPath path, bool reads) { ++tally(path, reads); }
  void remove(RmaPath path, bool reads) { --tally(path, reads); }
  void remove_direct_writes(uint32_t writes) { tally(RmaPath::direct, false) -= writes; }
  // These count the operations that a later one on the same path could overtake.
  void add_unordered(RmaPath path, bool reads) {
    ++unordered_;
    unposted_reads_ += path == RmaPath::direct && reads;
  }
  void remove_unordered(RmaPath path, bool reads) {
    --unordered_;
    unposted_reads_ -= path == RmaPath::direct && reads;
  }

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
