// Supplies a QP's own receive queue with buffers, and counts the credits that its peer is owed.
#include "transport/ib/receive_queue.hpp"

namespace xe::ib {
namespace {

constexpr uint32_t kFirstWindow = 4;
// Credit packets and the DREQ need no credit. Each credit packet returns half of a window, so at
// most two wait here at once.
constexpr uint32_t kReserved = 3;
// The window doubles when it has been used this many times over.
constexpr uint32_t kUsesBeforeGrowth = 8;

}  // namespace

Result<uint32_t> ReceiveQueue::open(RcQp& qp) {
  qp_ = &qp;
  window_ = kFirstWindow;
  return add_buffers(kFirstWindow + kReserved).map([] { return kFirstWindow; });
}

void ReceiveQueue::close() {
  if (window_ > kFirstWindow) qp_->rail().packets().spare_receives += window_ - kFirstWindow;
  *this = {};
}

Status ReceiveQueue::add_buffers(uint32_t count) {
  auto added = ReceiveBuffers::allocate(qp_->rail().nic(), count, kPacketSize);
  if (!added) return fail(added);
  return post_receives(qp_->handle(), buffers_.emplace_front(std::move(*added)).chain());
}

Status ReceiveQueue::repost(ReceiveBuffer& buffer, bool earns_credit) {
  buffer.request.next = nullptr;
  Status posted = post_receives(qp_->handle(), &buffer.request);
  if (!posted || !earns_credit) return posted;
  ++owed_;
  if (++since_growth_ >= kUsesBeforeGrowth * window_ && credits_due() != 0) grow();
  return {};
}

// A failure only leaves the window as it is.
void ReceiveQueue::grow() {
  since_growth_ = 0;
  size_t& spare = qp_->rail().packets().spare_receives;
  const uint32_t count = std::min<size_t>({window_, kDepth - kReserved - window_, spare});
  if (count == 0 || !add_buffers(count)) return;
  spare -= count;
  window_ += count;
  owed_ += count;
}

}  // namespace xe::ib
