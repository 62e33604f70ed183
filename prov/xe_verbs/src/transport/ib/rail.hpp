// One endpoint's use of one NIC port.
#pragma once

#include <array>
#include <atomic>
#include <functional>

#include "transport/ib/nic.hpp"
#include "transport/ib/ports.hpp"

namespace xe::ib {

// Runs a callback on the async thread when an armed completion queue gets an entry.
class Notifier {
 public:
  Status start(const Nic& nic, std::function<void()> callback);

  // Comes before the destruction of the queues, which comes before the Notifier's.
  void stop() { watch_ = {}; }

  ibv_comp_channel* channel() const { return channel_.get(); }

 private:
  Owned<ibv_comp_channel> channel_;
  AsyncHandler watch_;
};

// Entries of a completion queue, set aside for one queue pair until this is dropped.
struct CompletionRoom {
  struct GiveBack {
    int entries;
    void operator()(std::atomic<int>* room) const { *room += entries; }
  };

  ibv_cq* queue = nullptr;
  std::unique_ptr<std::atomic<int>, GiveBack> claim;
};

// A completion queue that overflows takes all its queue pairs down, and not every NIC can resize
// one. So each has room for all that its queue pairs can have outstanding, and larger ones are
// added as peers come.
class Rail {
 public:
  // `shared_receives` can complete on any of the queues. `on_completion` follows arm().
  Status start(const Port& port, int shared_receives, std::function<void()> on_completion);
  ~Rail() { notifier_.stop(); }

  const Port& port() const { return port_; }
  Nic& nic() const { return *nic_; }

  // Only on the async thread, or between its callbacks.
  Result<CompletionRoom> reserve(int entries);

  size_t queue_count() const { return queue_count_.load(std::memory_order_acquire); }
  ibv_cq* queue(size_t index) const { return queues_[index].handle.get(); }
  Status arm() const;

 private:
  struct Queue {
    Owned<ibv_cq> handle;
    std::atomic<int> room{0};
  };

  Status add_queue();

  Port port_;
  Nic* nic_ = nullptr;
  int shared_receives_ = 0;
  Notifier notifier_;
  std::atomic<size_t> queue_count_{0};
  std::array<Queue, 32> queues_;
};

}  // namespace xe::ib
