#include "engine/partitions.hpp"

#include <algorithm>

namespace xe::glue {

void PartitionedSend::restart() {
  parts_.clear();
  ready_.assign(partitions_, false);
  unready_ = partitions_;
}

void PartitionedSend::post_part(const Range& range) {
  Part& part = parts_.emplace_back();
  part.header = {range, unready_ == 0 ? 1U : 0U};
  post(part.header_message = Message::send(peer_, span_of(part.header), Stream::control));
  post(part.data_message = Message::send(peer_, data_.part(range)));
}

void PartitionedSend::send(int low, int high, const Status& failure) {
  const LockedEngine engine;
  const auto first = ready_.begin() + low;
  const auto last = ready_.begin() + high + 1;
  if (const auto again = std::find(first, last, true); again != last) {
    refuse(FI_EINVAL, "partition {} is ready already", again - ready_.begin());
  }
  std::fill(first, last, true);
  unready_ -= high - low + 1;
  if (!failure) fail(failure.error());
  post_part(range_of(low, high));
  LockedEngine::advance(*this);
}

bool PartitionedSend::advance() {
  // A message of no partitions must still end its receive.
  if (partitions_ == 0 && parts_.empty()) post_part({});
  return unready_ == 0;
}

void PartitionedReceive::restart() {
  parts_.clear();
  arrived_.assign(partitions_, 0);
  received_ = 0;
  next_ = Next::header;
}

bool PartitionedReceive::advance() {
  if (next_ == Next::data) {
    Part& part = parts_.back();
    const Range& range = part.header.range;
    if (range.end() > data_.size) {
      fail({FI_ETRUNC,
            fmt::format("message truncated: at least {} bytes were sent to a buffer of {}",
                        range.end(), data_.size)});
    }
    next_ = part.header.is_last != 0 ? Next::nothing : Next::header;
    post(part.data_message = Message::receive(peer_, data_.part(range)));
  }
  if (next_ == Next::header) {
    Part& part = parts_.emplace_back();
    next_ = Next::waiting;
    post(part.header_message = Message::receive(peer_, span_of(part.header), Stream::control));
  }
  return next_ == Next::nothing;
}

void PartitionedReceive::on_received(const Message& message, bool succeeded) {
  if (message.stream == Stream::control) next_ = succeeded ? Next::data : Next::nothing;
  if (message.stream != Stream::data || !succeeded || has_failed() || message.data.size == 0)
    return;
  const Range range{size_t(message.data.address - data_.address), message.data.size};
  const size_t each = range_of(0, 0).size;
  for (size_t index = range.offset / each; index * each < range.end(); ++index) {
    arrived_[index] += range.overlap(range_of(index, index)).size;
  }
  received_ += range.size;
}

bool PartitionedReceive::has_arrived(int partition) const {
  const LockedEngine engine;
  if (!is_done()) return arrived_[partition] == range_of(0, 0).size;
  require(result());
  return true;
}

}  // namespace xe::glue
