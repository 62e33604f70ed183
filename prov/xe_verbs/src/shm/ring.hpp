// A one-way packet queue in shared memory, with one producer and one consumer.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/mapping.hpp"
#include "wire/header.hpp"

namespace xe::shm {

// A large read that the consumer invites the producer to help with; see shared_read.hpp.
struct HelpRequest {
  std::atomic<uint32_t> unclaimed;  // Chunks that nobody has taken.
  std::atomic<uint32_t> helped;     // Chunks that the producer has taken and is done with.
  std::atomic<uint32_t> failed;
  uint64_t from;
  uint64_t to;
  uint64_t size;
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
};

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
  Control* control_;
  Slot* slots_;
  std::byte* data_ = nullptr;
  uint32_t slot_mask_ = 0;
  uint32_t data_size_ = 0;
  uint32_t next_ = 0;
  Mapping segment_;
};

class Producer : public RingView {
 public:
  using RingView::RingView;

  // For the commonest packet. False where push() must decide.
  bool push_small(const wire::Header& header, Bytes payload) {
    if (next_ == slot_limit_ || payload.size() > Slot::kInline) return false;
    Slot& slot = slots_[next_ & slot_mask_];
    copy_few_bytes(slot.payload.data(), payload.data(), payload.size());
    publish(slot, header, payload.size());
    return true;
  }

  // False while there is no room. The payload is at most half the data area.
  bool push(const wire::Header& header, Bytes body, Bytes payload);

  // Takes nothing more.
  void stop() {
    stopped_ = true;
    slot_limit_ = next_;
  }

 private:
  void publish(Slot& slot, const wire::Header& header, size_t size) {
    slot.size = static_cast<uint32_t>(size);
    slot.header = header;
    slot.sequence.store(++next_, std::memory_order_release);
  }

  uint32_t slot_limit_ = 0;
  bool stopped_ = false;
  uint64_t data_next_ = 0;
  uint64_t data_limit_ = 0;
};

class Consumer : public RingView {
 public:
  using RingView::RingView;

  bool has_packet() const {
    return slots_[next_ & slot_mask_].sequence.load(std::memory_order_acquire) == next_ + 1;
  }

  // Hands up to `most` packets to `deliver`. Returns false if one lies about its place or size.
  template <class Deliver>
  bool drain(uint32_t most, Deliver&& deliver) {
    // In locals, which the calls to `deliver` cannot be thought to change.
    const Slot* const slots = slots_;
    const uint32_t mask = slot_mask_;
    uint32_t next = next_;
    for (const uint32_t end = next + most; next != end; ++next) {
      const Slot& slot = slots[next & mask];
      if (slot.sequence.load(std::memory_order_acquire) != next + 1) break;
      next_ = next + 1;
      const uint32_t size = slot.size;
      if (size <= Slot::kInline) [[likely]] {
        deliver(slot.header, Bytes(slot.payload.data(), size));
        continue;
      }
      const uint64_t position = slot.data_position;
      const uint64_t offset = position & (data_size_ - 1);
      if (offset + size > data_size_) return false;
      deliver(slot.header, Bytes(data_ + offset, size));
      control_->data_consumed.store(position + size, std::memory_order_release);
    }
    control_->slots_consumed.store(next_, std::memory_order_release);
    return true;
  }

  uint32_t capacity() const { return slot_mask_ + 1; }
};

}  // namespace xe::shm
