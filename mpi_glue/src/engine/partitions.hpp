// The two ends of a partitioned message, which may divide it differently.
//
// Each ready range travels as a header and then the bytes themselves, which the receiver takes
// straight into their place.
#pragma once

#include <deque>
#include <vector>

#include "engine/task.hpp"

namespace xe::glue {

class PartitionedTask : public Task {
 public:
  struct Setup {
    std::shared_ptr<const Roster> roster;
    uint64_t id;
    int peer;
    Span data;
    int partitions;
  };

  explicit PartitionedTask(const Setup& setup)
      : Task(setup.roster, setup.id),
        peer_(setup.peer),
        data_(setup.data),
        partitions_(setup.partitions) {}

  // The bytes of partitions `low` to `high`.
  Range range_of(int low, int high) const {
    const size_t each = data_.size / partitions_;
    return {low * each, (high - low + 1) * each};
  }
  int partitions() const { return partitions_; }

 protected:
  struct Header {
    Range range;
    uint64_t is_last = 0;
  };
  struct Part {
    Header header;
    Message header_message;
    Message data_message;
  };

  int peer_;
  Span data_;
  int partitions_;
  std::deque<Part> parts_;
};

class PartitionedSend : public PartitionedTask {
 public:
  using PartitionedTask::PartitionedTask;

  // Throws if one of them is ready already. A `failure` in preparing them goes to the receiver.
  void send(int low, int high, const Status& failure);

 private:
  void restart() override;
  bool advance() override;
  void post_part(const Range& range);

  std::vector<bool> ready_;
  int unready_ = 0;
};

class PartitionedReceive : public PartitionedTask {
 public:
  using PartitionedTask::PartitionedTask;

  // Throws once the task has ended in failure.
  bool has_arrived(int partition) const;
  // Valid once the task is done.
  size_t bytes_received() const { return received_; }

 private:
  void restart() override;
  bool advance() override;
  void on_received(const Message& message, bool succeeded) override;

  std::vector<size_t> arrived_;  // Bytes, for each partition.
  size_t received_ = 0;
  enum class Next { header, waiting, data, nothing } next_ = Next::header;
};

}  // namespace xe::glue
