// xe's exec queue and i915's context: batches run in order, on a thread of the queue's own.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "gpu/streamer.hpp"

namespace xe::intel {

struct UserFence {
  uint64_t address, value;
};

class Queue {
 public:
  explicit Queue(std::shared_ptr<const AddressSpace> space) : space_(std::move(space)) {}
  ~Queue() { stop(); }

  // Returns the batch's number, for has_finished(). The fences are written after it.
  uint64_t submit(uint64_t batch, std::vector<UserFence> fences);
  // Abandons whatever has not run.
  void stop();

  // A batch that hangs is over, and so are those after it, but their fences are never written.
  bool has_finished(uint64_t number) const { return finished_ >= number; }
  bool banned() const { return banned_; }

 private:
  struct Job {
    uint64_t batch;
    std::vector<UserFence> fences;
  };

  void serve();
  void run(const Job& job);

  std::shared_ptr<const AddressSpace> space_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> banned_ = false;
  std::atomic<uint64_t> finished_ = 0;
  Streamer streamer_{*space_, stopped_};

  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  uint64_t submitted_ = 0;
  std::thread thread_;  // Started by the first batch, since most queues never get one.
};

}  // namespace xe::intel
