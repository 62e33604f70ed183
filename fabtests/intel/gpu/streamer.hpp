// A command streamer: it reads batch buffers from GPU memory, and does what they say.
#pragma once

#include <atomic>
#include <vector>

#include "gpu/walker.hpp"

namespace xe::intel {

class Streamer {
 public:
  Streamer(const AddressSpace& space, const std::atomic<bool>& stopped)
      : space_(space), stopped_(stopped) {}

  // Returns at the batch's end, or once stopped. With direct submission a batch is a ring that
  // waits on a semaphore for more. Throws Hang.
  void run(uint64_t batch);

 private:
  void execute(const Instruction& command);
  void set_predicate(const Instruction& command);
  void start_batch(const Instruction& command);
  void wait_for_semaphore(const Instruction& command);
  void store_immediate(const Instruction& command);
  void store_register(const Instruction& command);
  void update_atomically(const Instruction& command);
  void post_sync(uint32_t operation, uint64_t address, uint64_t value);
  void set_heaps(const Instruction& command);
  uint64_t offset_if(bool partitioned) { return partitioned ? registers_.partition_offset() : 0; }

  const AddressSpace& space_;
  const std::atomic<bool>& stopped_;
  Registers registers_;
  Heaps heaps_;
  uint64_t next_ = 0;
  std::vector<uint64_t> returns_;  // From second-level batches.
  bool skipping_ = false;
};

}  // namespace xe::intel
