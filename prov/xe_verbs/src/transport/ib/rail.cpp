#include "transport/ib/rail.hpp"

#include <algorithm>

namespace xe::ib {

Status Notifier::start(const Nic& nic, std::function<void()> callback) {
  Status status = keep(channel_, create("ibv_create_comp_channel",
                                        [&] { return ibv_create_comp_channel(nic.context()); }));
  if (!status) return status;
  return keep(watch_, watch_events(channel_->fd, [this, callback = std::move(callback)] {
                ibv_cq* queue = nullptr;
                void* context = nullptr;
                if (ibv_get_cq_event(channel(), &queue, &context) == 0) {
                  ibv_ack_cq_events(queue, 1);
                } else if (errno != EAGAIN && errno != EINTR) {
                  stop();  // The device has gone, and its descriptor stays readable.
                }
                callback();
              }));
}

Status Rail::start(const Port& port, int shared_receives, std::function<void()> on_completion) {
  port_ = port;
  shared_receives_ = shared_receives;
  Status status = keep(nic_, Nic::open(port.device));
  if (status) status = notifier_.start(*nic_, std::move(on_completion));
  return status ? add_queue() : status;
}

Result<CompletionRoom> Rail::reserve(int entries) {
  for (size_t index = 0;; ++index) {
    const bool fresh = index == queue_count();
    if (auto added = fresh ? add_queue() : Status(); !added) return fail(added);
    std::atomic<int>& room = queues_[index].room;
    if (room >= entries) {
      room -= entries;
      return CompletionRoom{queue(index), {&room, {entries}}};
    }
    if (fresh) return fail(FI_ENOSPC, "the completion queues of {} are too small", port_.name());
  }
}

Status Rail::add_queue() {
  constexpr int kFirstSize = 2048;
  constexpr size_t kMaxDoublings = 8;
  const size_t index = queue_count();
  if (index == queues_.size()) return fail(FI_ENOSPC, "{} can take no more peers", port_.name());
  // Drivers add one and round up to a power of two.
  const int size =
      std::min((kFirstSize << std::min(2 * index, kMaxDoublings)) - 1, nic_->limits().max_cqe);
  Status status =
      keep(queues_[index].handle, create("ibv_create_cq", [&] {
             return ibv_create_cq(nic_->context(), size, nullptr, notifier_.channel(), 0);
           }));
  if (!status) return status;
  queues_[index].room = size - shared_receives_;
  queue_count_.store(index + 1, std::memory_order_release);
  return {};
}

Status Rail::arm() const {
  Status status;
  for (size_t index = 0; status && index < queue_count(); ++index) {
    status = called("ibv_req_notify_cq", ibv_req_notify_cq(queue(index), 0));
  }
  return status;
}

}  // namespace xe::ib
