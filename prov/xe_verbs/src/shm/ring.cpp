#include "shm/ring.hpp"

#include <bit>

namespace xe::shm {
namespace {

// Only ever read.
constinit Control unattached_control{};
constinit Slot unattached_slot{};

}  // namespace

bool RingShape::is_valid() const {
  return std::has_single_bit(slots) && slots <= 64 * kKiB && std::has_single_bit(data_size) &&
         data_size <= 64 * kMiB;
}

RingView::RingView() : control_(&unattached_control), slots_(&unattached_slot) {}

RingView::RingView(Mapping segment, RingShape shape)
    : control_(reinterpret_cast<Control*>(segment.data())),
      slots_(reinterpret_cast<Slot*>(control_ + 1)),
      data_(reinterpret_cast<std::byte*>(slots_ + shape.slots)),
      slot_mask_(shape.slots - 1),
      data_size_(shape.data_size),
      segment_(std::move(segment)) {}

bool Producer::push(const wire::Header& header, Bytes body, Bytes payload) {
  if (next_ == slot_limit_) {
    if (stopped_ || !is_attached()) return false;
    slot_limit_ = control_->slots_consumed.load(std::memory_order_acquire) + slot_mask_ + 1;
    if (next_ == slot_limit_) return false;
  }
  Slot& slot = slots_[next_ & slot_mask_];
  const size_t size = body.size() + payload.size();
  const auto fill = [&](std::byte* place) {
    copy_bytes(place, body.data(), body.size());
    copy_bytes(place + body.size(), payload.data(), payload.size());
  };
  if (size <= Slot::kInline) {
    fill(slot.payload.data());
  } else {
    uint64_t position = data_next_;
    const uint64_t left_in_lap = data_size_ - (position & (data_size_ - 1));
    if (size > left_in_lap) position += left_in_lap;
    if (position + size > data_limit_) {
      data_limit_ = control_->data_consumed.load(std::memory_order_acquire) + data_size_;
      if (position + size > data_limit_) return false;
    }
    fill(data_ + (position & (data_size_ - 1)));
    slot.data_position = position;
    data_next_ = round_up(position + size, kCacheLine);
  }
  publish(slot, header, size);
  return true;
}

}  // namespace xe::shm
