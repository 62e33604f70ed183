// A one-way packet queue in shared memory, with one producer and one consumer. segment.hpp has the
// layout. The main cost of a packet is the cache lines that move between the two cores, so most of
// this code is there to move fewer, or to move them early.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "common/bytes.hpp"
#include "transport/shm/payload_writer.hpp"
#include "transport/shm/segment.hpp"
#include "util/mapping.hpp"
#include "wire/header.hpp"

namespace xe::shm {

// The state that both ends of a ring have. It owns the mapping of the segment. A view with no
// segment points at a static placeholder that looks full to a producer and empty to a consumer, so
// the fast paths need no check for a connection.
class RingView {
 public:
  RingView();
  RingView(Mapping segment, RingShape shape);

  bool is_attached() const { return segment_.data() != nullptr; }
  RingControl& control() const { return *control_; }
  // Returns null if the ring has none.
  Pipeline* pipeline() const { return pipeline_; }

 protected:
  static Slot& unattached_slot();

  RingControl* control_;
  Slot* slots_;
  std::byte* data_ = nullptr;
  uint32_t slot_mask_ = 0;
  uint32_t data_size_ = 0;
  uint32_t next_ = 0;            // How many slots this end has written or read.
  Side producer_side_ = kLower;  // Marks this ring's packets in the fastbox.
  Mapping segment_;
  Pipeline* pipeline_ = nullptr;
};

// The writing end of a ring.
//
// A store to a cache line that the consumer has read must wait for that line, and delays the stores
// behind it. So the producer prefetches lines for writing before it needs them, several at once. It
// does so with dummy stores, because prefetch instructions do not have this effect.
class Producer : public RingView {
 public:
  Producer() = default;
  // Takes a new, zeroed segment, and offers its fastbox to the peer.
  Producer(Mapping segment, RingShape shape);

  // The fast path for a payload that fits in a slot. Returns false, with nothing changed, if the
  // payload is larger or no slot is known to be free. The caller then tries push().
  [[gnu::always_inline]] bool push_small(const wire::Header& header, Bytes payload) {
    if (next_ == slot_limit_ || payload.size() > Slot::kInline) return false;
    publish(
        header, payload.size(), [&](Slot & slot) __attribute__((always_inline)) {
          copy_few_bytes(slot.payload.data(), payload.data(), payload.size());
        });
    return true;
  }

  // The same, but it also returns false if the consumer may need a wake-up.
  [[gnu::always_inline]] bool push_without_wakeup(const wire::Header& header, Bytes payload) {
    return control_->sleep_state.load(std::memory_order_relaxed) == kNeverSleeps &&
           push_small(header, payload);
  }

  // Sends `body` followed by `payload` as one packet. Together they must fit in half the data area.
  // Returns false, with nothing sent, while there is no room.
  bool push(const wire::Header& header, Bytes body, Bytes payload);

  // Makes this side the owner of `fastbox`, so that the next packet is sent in it. The fastbox must
  // stay mapped for as long as packets are pushed.
  void acquire_fastbox(Slot& fastbox, Side side) {
    owned_fastbox_ = &fastbox;
    producer_side_ = side;
  }

  // Prefetches a part of the data area that another payload of the last size would use. Call it
  // when there is nothing else to do. Returns whether more is left to prefetch.
  bool prefetch_data();

  // A position that increases with every payload that is written to the data area.
  uint64_t data_written() const { return data_written_; }

  // Returns the pages of the data area and the pipeline to the kernel, if the consumer has read
  // everything in them.
  void release_data();

  // Makes every later push fail.
  void stop() {
    stopped_ = true;
    slot_limit_ = next_;
  }

 private:
  // Slots are prefetched in groups of this many. That many are always left free, so that the dummy
  // stores never reach an unread packet.
  static constexpr uint32_t kPrefetchSlots = 4;

  // Writes one packet to the fastbox if this side owns it, and otherwise to the next slot. `fill`
  // writes the payload or its position.
  [[gnu::always_inline]] void publish(const wire::Header& header, size_t size, auto&& fill) {
    const auto write = [&](Slot & slot, uint32_t sequence) __attribute__((always_inline)) {
      slot.size = static_cast<uint32_t>(size);
      // Copying it whole would make the compiler build a new header on the stack first.
      slot.header = {header.type, header.flags, header.frag_mode,
                     header.id,   header.tag,   header.data};
      fill(slot);
      slot.sequence.store(sequence, std::memory_order_release);
    };
    if (owned_fastbox_ != nullptr) {
      return write(*std::exchange(owned_fastbox_, nullptr),
                   fastbox_sequence(next_, producer_side_));
    }
    const uint32_t number = next_++;
    write(slots_[number & slot_mask_], number + 1);
    if ((number + 1) % kPrefetchSlots != 0) return;
    Slot* const upcoming = &slots_[next_ & slot_mask_];
#pragma GCC unroll 4
    for (uint32_t i = 0; i < kPrefetchSlots; ++i) upcoming[i].size = 0;
  }

  uint64_t position_for(size_t size) const;
  bool is_free_up_to(uint64_t position);
  uint64_t data_consumed() const;
  void wrap_early_if_drained(uint64_t last, size_t size);
  bool reuse_gap(size_t size);

  uint32_t slot_limit_ = 0;  // Slots are known to be free until next_ reaches this.
  bool stopped_ = false;
  Slot* owned_fastbox_ = nullptr;  // Null unless this side may write the fastbox.
  PayloadWriter writer_;

  // The rest are positions in the data area; see Slot::data_position.
  uint64_t data_written_ = 0;  // The end of the last payload.
  uint64_t data_next_ = 0;     // The next payload starts here or later.
  uint64_t data_limit_ = 0;    // The area is known to be free up to here.
  uint64_t gap_start_ = 0;     // The gap is the range that the last early wrap skipped.
  uint64_t gap_end_ = 0;
  uint64_t prefetched_ = 0;  // From here to prefetch_end_ is still to be prefetched.
  uint64_t prefetch_end_ = 0;
  uint64_t released_ = 0;  // What data_written_ was at the last release of pages.
};

// The reading end of a ring. It checks sizes and positions, since another process writes them.
class Consumer : public RingView {
 public:
  using RingView::RingView;

  // From now until detach_fastbox(), also delivers the packets that `side` puts in `fastbox`.
  void attach_fastbox(Slot& fastbox, Side side) {
    fastbox_ = &fastbox;
    producer_side_ = side;
  }
  void detach_fastbox() { fastbox_ = &unattached_slot(); }

  // Makes the ring look empty from now on.
  void stop() {
    detach_fastbox();
    slots_ = &unattached_slot();
    slot_mask_ = next_ = 0;
  }

  bool has_packet() const {
    return slots_[next_ & slot_mask_].sequence.load(std::memory_order_acquire) == next_ + 1 ||
           fastbox_is_next(next_);
  }

  // Calls `deliver(header, payload)` for each packet in order, for at most `max_packets` slots.
  // After a packet from the fastbox, it calls `acquire_fastbox(fastbox)`, since this side then owns
  // it. Returns false if a payload lies outside the data area.
  bool drain(uint32_t max_packets, auto&& deliver, auto&& acquire_fastbox) {
    // These are kept in locals, because the compiler would reload members after each `deliver`.
    const Slot* const slots = slots_;
    const uint32_t mask = slot_mask_;
    uint32_t next = next_;
    for (const uint32_t end = next + max_packets; next != end; ++next) {
      const Slot& slot = slots[next & mask];
      // The slot must be read before the fastbox. If the slot is full, the acquire makes visible
      // any fastbox packet that was sent before it, so that packet cannot be overtaken.
      const bool is_full = slot.sequence.load(std::memory_order_acquire) == next + 1;
      if (fastbox_is_next(next)) [[unlikely]] {
        // The packet is copied out, because the peer's polling soon takes the cache line away.
        const Slot copy{{}, fastbox_->size, fastbox_->header, {fastbox_->payload}};
        fastbox_->sequence.store(kEmpty, std::memory_order_relaxed);
        if (!deliver_slot(copy, deliver)) return false;
        acquire_fastbox(*fastbox_);
      }
      if (!is_full) break;
      next_ = next + 1;
      if (!deliver_slot(slot, deliver)) return false;
    }
    control_->slots_consumed.store(next_, std::memory_order_release);
    return true;
  }

  uint32_t capacity() const { return slot_mask_ + 1; }

 private:
  bool fastbox_is_next(uint32_t next) const {
    return fastbox_->sequence.load(std::memory_order_acquire) ==
           fastbox_sequence(next, producer_side_);
  }

  [[gnu::always_inline]] bool deliver_slot(const Slot& slot, auto& deliver) {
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

  Slot* fastbox_ = &unattached_slot();
};

}  // namespace xe::shm
