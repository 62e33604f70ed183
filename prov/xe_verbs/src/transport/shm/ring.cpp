// The parts of a ring that are not inline, chiefly the producer's use of the data area.
#include "transport/shm/ring.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace xe::shm {
namespace {

// The placeholder for every ring that has no segment. Nothing writes to it.
constinit RingControl unattached_control{};

}  // namespace

Slot& RingView::unattached_slot() { return unattached_control.fastbox; }

RingView::RingView() : control_(&unattached_control), slots_(&unattached_slot()) {}

RingView::RingView(Mapping segment, RingShape shape)
    : control_(reinterpret_cast<RingControl*>(segment.data())),
      slots_(reinterpret_cast<Slot*>(control_ + 1)),
      data_(reinterpret_cast<std::byte*>(slots_ + shape.slots)),
      slot_mask_(shape.slots - 1),
      data_size_(shape.data_size),
      segment_(std::move(segment)) {
  if (shape.has_pipeline()) pipeline_ = reinterpret_cast<Pipeline*>(data_ + data_size_);
}

Producer::Producer(Mapping segment, RingShape shape) : RingView(std::move(segment), shape) {
  control_->fastbox.sequence.store(kOffered, std::memory_order_relaxed);
}

// Where the next payload of `size` bytes would start. One that does not fit before the end of the
// data area starts at its beginning.
uint64_t Producer::position_for(size_t size) const {
  const uint64_t until_wrap = data_size_ - (data_next_ & (data_size_ - 1));
  return size > until_wrap ? data_next_ + until_wrap : data_next_;
}

// Reads the consumer's position only if the cached limit is not enough.
bool Producer::is_free_up_to(uint64_t position) {
  if (position <= data_limit_) return true;
  data_limit_ = std::max(data_limit_, data_consumed() + data_size_);
  return position <= data_limit_;
}

// The position up to which the consumer has finished. The consumer does not know of a gap until it
// reads the payload after it, so one that has reached the gap is counted as having passed it.
uint64_t Producer::data_consumed() const {
  const uint64_t consumed = control_->data_consumed.load(std::memory_order_acquire);
  return consumed == gap_start_ ? gap_end_ : round_up(consumed, kCacheLine);
}

// Goes back to the start of the data area if the consumer has read everything before the payload at
// `last`. A ring whose consumer keeps up thus uses only its first few pages, and the others cost
// neither memory nor cache. Reading the consumer's position moves a cache line, so it is done only
// once in each kCheckInterval bytes.
void Producer::wrap_early_if_drained(uint64_t last, size_t size) {
  constexpr size_t kCheckInterval = 8 * kKiB;
  const uint64_t offset = last & (data_size_ - 1);
  if (offset < std::max(kCheckInterval, size) ||
      offset % kCheckInterval >= round_up(size, kCacheLine))
    return;
  if (data_consumed() < last) return;
  gap_start_ = data_written_;
  gap_end_ = data_next_ = last - offset + data_size_;
}

// Lets a burst use the gap that an early wrap left. If the consumer stalls on the last payload
// before the gap, the area looks full although the whole gap is free, so the producer steps over
// that payload. Returns false if `size` bytes do not fit there.
bool Producer::reuse_gap(size_t size) {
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
        control_->slots_consumed.load(std::memory_order_acquire) + slot_mask_ + 1 - kPrefetchSlots;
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
  if (!is_free_up_to(position_for(size) + size) && !reuse_gap(size)) return false;
  const uint64_t position = position_for(size);
  fill(data_ + (position & (data_size_ - 1)));
  publish(header, size, [&](Slot& slot) { slot.data_position = position; });
  data_written_ = position + size;
  data_next_ = round_up(data_written_, kCacheLine);
  wrap_early_if_drained(position, size);
  const uint64_t upcoming = position_for(size);
  prefetched_ = std::max(prefetched_, upcoming);
  prefetch_end_ = upcoming + (writer_.wants_prefetch(payload.size()) ? size : 0);
  return true;
}

bool Producer::prefetch_data() {
  constexpr size_t kStep = 2 * kKiB;  // Bounds the delay for a packet that arrives meanwhile.
  if (prefetched_ >= prefetch_end_ || !is_free_up_to(prefetch_end_)) return false;
  for (const uint64_t end = std::min(prefetch_end_, prefetched_ + kStep); prefetched_ < end;
       prefetched_ += kCacheLine) {
    data_[prefetched_ & (data_size_ - 1)] = std::byte{0};
  }
  return prefetched_ < prefetch_end_;
}

void Producer::release_data() {
  if (released_ == data_written_ || data_consumed() != data_next_) return;
  if (control_->pipeline_state == PipelineState::kFinished) return;
  released_ = data_written_;
  // Only whole pages are released, since the first page of the data area also holds slots. If
  // madvise fails, the pages stay allocated, which is harmless.
  const size_t start = round_up(data_ - segment_.data(), ::sysconf(_SC_PAGESIZE));
  if (start < segment_.size())
    ::madvise(segment_.data() + start, segment_.size() - start, MADV_REMOVE);
}

}  // namespace xe::shm
