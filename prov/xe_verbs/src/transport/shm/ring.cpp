#include "transport/shm/ring.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

namespace xe::shm {
namespace {

// Only ever read.
constinit Control unattached_control{};

}  // namespace

bool RingShape::is_valid() const {
  return std::has_single_bit(slots) && slots <= 64 * kKiB && std::has_single_bit(data_size) &&
         data_size <= 64 * kMiB;
}

Slot& RingView::unattached_slot() { return unattached_control.shuttle; }

RingView::RingView() : control_(&unattached_control), slots_(&unattached_slot()) {}

RingView::RingView(Mapping segment, RingShape shape)
    : control_(reinterpret_cast<Control*>(segment.data())),
      slots_(reinterpret_cast<Slot*>(control_ + 1)),
      data_(reinterpret_cast<std::byte*>(slots_ + shape.slots)),
      slot_mask_(shape.slots - 1),
      data_size_(shape.data_size),
      segment_(std::move(segment)) {}

Producer::Producer(Mapping segment, RingShape shape) : RingView(std::move(segment), shape) {
  control_->shuttle.sequence.store(kOffered, std::memory_order_relaxed);
}

uint64_t Producer::place_for(size_t size) const {
  const uint64_t left_in_lap = data_size_ - (data_next_ & (data_size_ - 1));
  return size > left_in_lap ? data_next_ + left_in_lap : data_next_;
}

bool Producer::is_free_up_to(uint64_t position) {
  if (position <= data_limit_) return true;
  data_limit_ = std::max(data_limit_, data_consumed() + data_size_);
  return position <= data_limit_;
}

// The consumer learns of a gap only from the payload behind it.
uint64_t Producer::data_consumed() const {
  const uint64_t consumed = control_->data_consumed.load(std::memory_order_acquire);
  return consumed == gap_start_ ? gap_end_ : round_up(consumed, kCacheLine);
}

// While the consumer keeps up, the first few pages serve: the others then cost neither memory nor
// cache. Asking how far it is costs a line, so that is done once in a stretch.
void Producer::skip_rest_of_lap_if_idle(uint64_t last, size_t size) {
  constexpr size_t kStretch = 8 * kKiB;
  const uint64_t offset = last & (data_size_ - 1);
  if (offset < std::max(kStretch, size) || offset % kStretch >= round_up(size, kCacheLine)) return;
  if (data_consumed() < last) return;
  gap_start_ = data_written_;
  gap_end_ = data_next_ = last - offset + data_size_;
}

// If the consumer stopped just before the gap, only its last payload stands in the way of a burst.
bool Producer::step_into_gap(size_t size) {
  const uint64_t start = round_up(gap_start_, kCacheLine) + data_size_;
  const uint64_t end = gap_end_ + data_size_;
  if (data_next_ > start || start + size > end) return false;
  data_next_ = start;
  data_limit_ = std::max(data_limit_, end);
  return true;
}

bool Producer::push(const wire::Header& header, Bytes body, Bytes payload) {
  if (next_ == slot_limit_) {
    if (stopped_ || !is_attached()) return false;
    slot_limit_ =
        control_->slots_consumed.load(std::memory_order_acquire) + slot_mask_ + 1 - kClaimedSlots;
    if (next_ == slot_limit_) return false;
  }
  const size_t size = body.size() + payload.size();
  const auto fill = [&](std::byte* place) {
    copy_bytes(place, body.data(), body.size());
    writer_.write(place + body.size(), payload);
  };
  if (size <= Slot::kInline) {
    publish(header, size, [&](Slot& slot) { fill(slot.payload.data()); });
    return true;
  }
  if (!is_free_up_to(place_for(size) + size) && !step_into_gap(size)) return false;
  const uint64_t position = place_for(size);
  fill(data_ + (position & (data_size_ - 1)));
  publish(header, size, [&](Slot& slot) { slot.data_position = position; });
  data_written_ = position + size;
  data_next_ = round_up(data_written_, kCacheLine);
  skip_rest_of_lap_if_idle(position, size);
  const uint64_t coming = place_for(size);
  claimed_ = std::max(claimed_, coming);
  claim_end_ = coming + (writer_.wants_lines_claimed(payload.size()) ? size : 0);
  return true;
}

bool Producer::claim_data() {
  constexpr size_t kStep = 2 * kKiB;  // An arrival waits for at most this.
  if (claimed_ >= claim_end_ || !is_free_up_to(claim_end_)) return false;
  for (const uint64_t end = std::min(claim_end_, claimed_ + kStep); claimed_ < end;
       claimed_ += kCacheLine) {
    data_[claimed_ & (data_size_ - 1)] = std::byte{0};
  }
  return claimed_ < claim_end_;
}

void Producer::release_data() {
  if (released_ == data_written_ || data_consumed() != data_next_) return;
  released_ = data_written_;
  // Whole pages only, since the first is shared with the slots. If it fails, the pages just stay.
  const size_t start = round_up(data_ - segment_.data(), ::sysconf(_SC_PAGESIZE));
  if (start < segment_.size())
    ::madvise(segment_.data() + start, segment_.size() - start, MADV_REMOVE);
}

}  // namespace xe::shm
