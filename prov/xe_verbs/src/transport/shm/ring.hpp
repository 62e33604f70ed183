// A one-way packet queue in shared memory, with one producer and one consumer.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <utility>

#include "common/bytes.hpp"
#include "transport/shm/payload_writer.hpp"
#include "util/mapping.hpp"
#include "wire/header.hpp"

namespace xe::shm {

// A header and a small payload share one cache line, so such a packet costs one line transfer.
struct alignas(kCacheLine) Slot {
  static constexpr size_t kInline = kFewBytes;

  std::atomic<uint32_t> sequence;  // The packet's number, from 1; stored last.
  uint32_t size;
  wire::Header header;
  union {
    std::array<std::byte, kInline> payload;
    uint64_t data_position;  // Of a larger payload; it counts up for ever and never straddles.
  };
};
static_assert(sizeof(Slot) == kCacheLine);

// The shuttle is one slot that serves both directions of a pair of rings. Whoever took its last
// packet may send the next, so an answer goes out in a line that its core has just fetched: one
// transfer, where a ring's slot costs two. Its `sequence` says whose packet it holds, and how many
// packets of that side's ring come before it.
enum Side : uint32_t { kEmpty, kLower, kHigher, kOffered };
constexpr uint32_t shuttle_mark(uint32_t packets_before, Side side) {
  return packets_before * 4 + side;
}

// A large read that the consumer invites the producer to help with; see shared_read.hpp.
struct HelpRequest {
  std::atomic<uint32_t> unclaimed;  // Chunks that nobody has taken.
  std::atomic<uint32_t> helped;     // Chunks that the producer has taken and is done with.
  std::atomic<uint32_t> failed;
  uint64_t from;
  uint64_t to;
  std::atomic<uint64_t> size;
};

enum Wake : uint32_t { kNeverSleeps, kAwake, kAsleep };
enum Closure : uint32_t { kOpen, kClosed, kGivenUp };

struct Control {
  // Written by the consumer after every batch; the producer looks only when it seems full.
  alignas(2 * kCacheLine) std::atomic<uint32_t> slots_consumed;
  std::atomic<uint64_t> data_consumed;

  // Seldom written, so both sides keep it cached.
  alignas(2 * kCacheLine) std::atomic<Wake> wake;
  std::atomic<Closure> producer_closure;
  std::atomic<Closure> consumer_closure;
  HelpRequest help;

  Slot shuttle;  // The pair uses the one in the lower endpoint's ring.
};
static_assert(sizeof(Control) == 4 * kCacheLine);

// Both are powers of two.
struct RingShape {
  uint32_t slots = 0;
  uint32_t data_size = 0;

  bool is_valid() const;
  size_t segment_size() const { return sizeof(Control) + slots * sizeof(Slot) + data_size; }
};

// What the two ends share. With no segment it is a ring that is always both full and empty, so
// that the fast paths need no check for one.
class RingView {
 public:
  RingView();
  RingView(Mapping segment, RingShape shape);

  bool is_attached() const { return segment_.data() != nullptr; }
  Control& control() const { return *control_; }

 protected:
  static Slot& unattached_slot();

  Control* control_;
  Slot* slots_;
  std::byte* data_ = nullptr;
  uint32_t slot_mask_ = 0;
  uint32_t data_size_ = 0;
  uint32_t next_ = 0;
  Side producer_side_ = kLower;
  Mapping segment_;
};

// A store to a line that the consumer has read waits for that line, and holds up the stores behind
// it. So the producer claims lines before it needs them, several at once, by writing to them.
class Producer : public RingView {
 public:
  Producer() = default;
  // The segment is new.
  Producer(Mapping segment, RingShape shape);

  // For the commonest packet. False where push() must decide.
  [[gnu::always_inline]] bool push_small(const wire::Header& header, Bytes payload) {
    if (next_ == slot_limit_ || payload.size() > Slot::kInline) return false;
    publish(
        header, payload.size(), [&](Slot & slot) __attribute__((always_inline)) {
          copy_few_bytes(slot.payload.data(), payload.data(), payload.size());
        });
    return true;
  }

  // False while there is no room. The payload is at most half the data area.
  bool push(const wire::Header& header, Bytes body, Bytes payload);

  // The next packet goes by the shuttle, which must outlive this.
  void take_turn(Slot& shuttle, Side side) {
    turn_ = &shuttle;
    producer_side_ = side;
  }

  // For idle moments: claims a little of the room that another payload like the last would take.
  // Returns whether more is left.
  bool claim_data();

  // Counts up with every payload in the data area.
  uint64_t data_written() const { return data_written_; }
  // Gives the data area's pages back, if the consumer is done with them.
  void release_data();

  // Takes nothing more.
  void stop() {
    stopped_ = true;
    slot_limit_ = next_;
  }

 private:
  static constexpr uint32_t kClaimedSlots = 4;  // Always left free.

  [[gnu::always_inline]] void publish(const wire::Header& header, size_t size, auto&& fill) {
    const auto write = [&](Slot & slot, uint32_t sequence) __attribute__((always_inline)) {
      slot.size = static_cast<uint32_t>(size);
      slot.header = header;
      fill(slot);
      slot.sequence.store(sequence, std::memory_order_release);
    };
    if (turn_ != nullptr) {
      return write(*std::exchange(turn_, nullptr), shuttle_mark(next_, producer_side_));
    }
    const uint32_t number = next_++;
    write(slots_[number & slot_mask_], number + 1);
    if ((number + 1) % kClaimedSlots != 0) return;
    Slot* const coming = &slots_[next_ & slot_mask_];
#pragma GCC unroll 4
    for (uint32_t i = 0; i < kClaimedSlots; ++i) coming[i].size = 0;
  }

  uint64_t place_for(size_t size) const;
  bool is_free_up_to(uint64_t position);
  uint64_t data_consumed() const;
  void skip_rest_of_lap_if_idle(uint64_t last, size_t size);
  bool step_into_gap(size_t size);

  uint32_t slot_limit_ = 0;
  bool stopped_ = false;
  Slot* turn_ = nullptr;
  PayloadWriter writer_;
  uint64_t data_written_ = 0;  // The end of the last payload.
  uint64_t data_next_ = 0;
  uint64_t data_limit_ = 0;
  uint64_t gap_start_ = 0;  // Of the last stretch that was skipped.
  uint64_t gap_end_ = 0;
  uint64_t claimed_ = 0;
  uint64_t claim_end_ = 0;
  uint64_t released_ = 0;
};

class Consumer : public RingView {
 public:
  using RingView::RingView;

  // Also takes the packets that `side` puts in the shuttle, until forget_shuttle().
  void watch_shuttle(Slot& shuttle, Side side) {
    shuttle_ = &shuttle;
    producer_side_ = side;
  }
  void forget_shuttle() { shuttle_ = &unattached_slot(); }

  // Delivers nothing more.
  void stop() {
    forget_shuttle();
    slots_ = &unattached_slot();
    slot_mask_ = next_ = 0;
  }

  bool has_packet() const {
    return slots_[next_ & slot_mask_].sequence.load(std::memory_order_acquire) == next_ + 1 ||
           shuttle_is_next(next_);
  }

  // Hands about `most` packets to `deliver`, and an emptied shuttle to `take_turn`. Returns false
  // if a packet lies about its place or size.
  bool drain(uint32_t most, auto&& deliver, auto&& take_turn) {
    // In locals, which the calls to `deliver` cannot be thought to change.
    const Slot* const slots = slots_;
    const uint32_t mask = slot_mask_;
    uint32_t next = next_;
    for (const uint32_t end = next + most; next != end; ++next) {
      const Slot& slot = slots[next & mask];
      // In this order: a slot that is seen to be full shows any shuttle that went before it.
      const bool is_full = slot.sequence.load(std::memory_order_acquire) == next + 1;
      if (shuttle_is_next(next)) [[unlikely]] {
        // A copy, because the peer's polling soon takes the line away again.
        const Slot copy{{}, shuttle_->size, shuttle_->header, {shuttle_->payload}};
        shuttle_->sequence.store(kEmpty, std::memory_order_relaxed);
        if (!hand_over(copy, deliver)) return false;
        take_turn(*shuttle_);
      }
      if (!is_full) break;
      next_ = next + 1;
      if (!hand_over(slot, deliver)) return false;
    }
    control_->slots_consumed.store(next_, std::memory_order_release);
    return true;
  }

  uint32_t capacity() const { return slot_mask_ + 1; }

 private:
  bool shuttle_is_next(uint32_t next) const {
    return shuttle_->sequence.load(std::memory_order_acquire) == shuttle_mark(next, producer_side_);
  }

  [[gnu::always_inline]] bool hand_over(const Slot& slot, auto& deliver) {
    const uint32_t size = slot.size;
    if (size <= Slot::kInline) [[likely]] {
      deliver(slot.header, Bytes(slot.payload.data(), size));
      return true;
    }
    const uint64_t position = slot.data_position;
    const uint64_t offset = position & (data_size_ - 1);
    if (offset + size > data_size_) return false;
    deliver(slot.header, Bytes(data_ + offset, size));
    control_->data_consumed.store(position + size, std::memory_order_release);
    return true;
  }

  Slot* shuttle_ = &unattached_slot();
};

}  // namespace xe::shm
