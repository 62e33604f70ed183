// Creates, reserves and arms a rail's CQs, and acknowledges their events.
#include "transport/ib/cq.hpp"

#include <algorithm>

namespace xe::ib {

Status CompletionChannel::start(const Nic& nic, std::function<void()> callback) {
  Status status = store(channel_, create("ibv_create_comp_channel",
                                         [&] { return ibv_create_comp_channel(nic.context()); }));
  if (!status) return status;
  return store(handler_, on_readable(channel_->fd, [this, callback = std::move(callback)] {
                 ibv_cq* cq = nullptr;
                 void* context = nullptr;
                 if (ibv_get_cq_event(handle(), &cq, &context) == 0) {
                   ibv_ack_cq_events(cq, 1);
                 } else if (errno != EAGAIN && errno != EINTR) {
                   stop();  // The device has gone, and its descriptor would stay readable.
                 }
                 callback();
               }));
}

Status CqPool::start(const Nic& nic, std::string port_name, int srq_size,
                     std::function<void()> on_completion) {
  nic_ = &nic;
  port_name_ = std::move(port_name);
  srq_size_ = srq_size;
  Status status = channel_.start(nic, std::move(on_completion));
  return status ? add_cq() : status;
}

Result<CqReservation> CqPool::reserve(int entries) {
  for (size_t index = 0;; ++index) {
    const bool fresh = index == count();
    if (auto added = fresh ? add_cq() : Status(); !added) return fail(added);
    std::atomic<int>& unreserved = cqs_[index].unreserved;
    if (unreserved >= entries) return CqReservation(at(index), unreserved, entries, reservations_);
    if (fresh) return fail(FI_ENOSPC, "the completion queues of {} are too small", port_name_);
  }
}

// Adds a CQ four times as large as the last, up to a bound, so that few CQs need polling.
Status CqPool::add_cq() {
  constexpr int kFirstSize = 2048;
  constexpr size_t kMaxDoublings = 8;
  const size_t index = count();
  if (index == cqs_.size()) return fail(FI_ENOSPC, "{} can take no more peers", port_name_);
  // The size is one less than a power of two, because drivers add one and round up.
  const int size =
      std::min((kFirstSize << std::min(2 * index, kMaxDoublings)) - 1, nic_->limits().max_cqe);
  Status status =
      store(cqs_[index].handle, create("ibv_create_cq", [&] {
              return ibv_create_cq(nic_->context(), size, nullptr, channel_.handle(), 0);
            }));
  if (!status) return status;
  cqs_[index].unreserved = size - srq_size_;
  count_.store(index + 1, std::memory_order_release);
  return {};
}

Status CqPool::arm() const {
  Status status;
  for (size_t index = 0; status && index < count(); ++index) {
    status = check_verb("ibv_req_notify_cq", ibv_req_notify_cq(at(index), 0));
  }
  return status;
}

}  // namespace xe::ib
