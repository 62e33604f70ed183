// Moves unacknowledged packets from a broken QP to the backlog, and drops those that had arrived.
#include "transport/ib/send_log.hpp"

#include <bit>

#include "transport/ib/control_packet.hpp"

namespace xe::ib {
namespace {

bool is_counted(uint32_t size) { return size != sizeof(CreditPacket); }

}  // namespace

void SendLog::open(const RcQp& qp) {
  last_request_ = completed_ = qp.posted();
  constexpr uint32_t kShallow = 32;
  mask_ = std::bit_ceil(qp.capacity() + 1) - 1;
  stride_ = (mask_ < kShallow ? 64 : 128) / sizeof(Slot);
  slots_.assign(size_t{mask_ + 1} * stride_, Slot{qp.posted(), 0});
}

void SendLog::record_buffered(uint32_t number, SendBuffer& buffer, uint32_t size,
                              ZcopyOp* payload) {
  const Buffered buffered{&buffer, payload, size};
  std::memcpy(record(number, kBuffered), &buffered, sizeof buffered);
  if (!is_counted(size)) --posted_;
}

void SendLog::forget(uint32_t number, uint32_t size) {
  --at(number).number;
  if (is_counted(size)) --posted_;
}

void SendLog::close(const RcQp& qp, ZcopyOps& ops,
                    const std::function<void(SendBuffer*)>& release) {
  if (slots_.empty()) return;
  std::list<Unsent> unacknowledged;
  for (uint32_t number = completed_; number != qp.posted();) {
    Slot& slot = at(++number);
    if (slot.number != number) continue;
    if (slot.size != kBuffered) {
      unacknowledged.push_back({{slot.bytes(), slot.bytes() + slot.size}});
      continue;
    }
    Buffered buffered{};
    std::memcpy(&buffered, slot.bytes(), sizeof buffered);
    if (is_counted(buffered.size)) {
      unacknowledged.push_back(
          {{buffered.buffer->data(), buffered.buffer->data() + buffered.size}});
    }
    release(buffered.buffer);
    if (buffered.payload == nullptr) continue;
    unacknowledged.back().payload = buffered.payload->gathered;
    unacknowledged.back().completion = buffered.payload->completion;
    ops.remove(*buffered.payload);
  }
  posted_ -= unacknowledged.size();
  backlog_.splice(backlog_.begin(), unacknowledged);
  slots_ = std::vector<Slot>();
  completed_ = last_request_;
}

bool SendLog::drop_received(uint32_t count) {
  if (count - posted_ > backlog_.size()) return false;
  std::list<Unsent> arrived;
  arrived.splice(arrived.end(), backlog_, backlog_.begin(),
                 std::next(backlog_.begin(), count - posted_));
  posted_ = count;
  for (const Unsent& packet : arrived) {
    if (packet.completion != nullptr) packet.completion->finished({});
  }
  return true;
}

}  // namespace xe::ib
