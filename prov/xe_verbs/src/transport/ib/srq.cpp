// Creates the SRQ and keeps it supplied with receive buffers.
#include "transport/ib/srq.hpp"

#include <algorithm>

namespace xe::ib {

Status Srq::start(const Nic& nic, size_t count) {
  if (nic.limits().max_srq == 0 || nic.limits().max_srq_wr == 0) return {};
  count = std::min<size_t>(count, nic.limits().max_srq_wr);
  ibv_srq_init_attr wanted{nullptr, {static_cast<uint32_t>(count), 1, 0}};
  Status status =
      store(srq_, create("ibv_create_srq", [&] { return ibv_create_srq(nic.pd(), &wanted); }));
  // The kernel driver can advertise SRQs that the user-space driver does not implement.
  if (!status && (status.error().code == EOPNOTSUPP || status.error().code == ENOSYS)) return {};
  if (status) status = store(buffers_, ReceiveBuffers::allocate(nic, count, kPacketSize));
  if (!status) return status;
  batch_ = std::clamp(static_cast<int>(count) / 4, 1, 16);
  consumed_ = buffers_.chain();
  return refill();
}

Status Srq::refill() {
  ibv_recv_wr* bad_wr = nullptr;
  const int result = ibv_post_srq_recv(handle(), consumed_, &bad_wr);
  consumed_ = result == 0 ? nullptr : bad_wr;
  until_refill_ = batch_;
  return check_verb("ibv_post_srq_recv", result);
}

}  // namespace xe::ib
