// Each rank's device memory for a communicator, which all its peers on the node keep open.
#pragma once

#include "collective/board.hpp"
#include "collective/memory.hpp"

namespace xe::glue::collective {

class Scratch {
 public:
  static constexpr size_t kSlotSize = 4 * kMiB;

  // Collective over the board, at a time when no rank reads the old scratch. With a null `device`
  // the rank keeps the one it had, or takes its first. Only the board's failures are the batch's.
  void set_up(Board& board, Batch& batch, Device* device);

  // Null before set_up.
  Device* device() const { return device_; }
  // Why the ranks cannot do `task` on their devices, or null. All of them give the same answer.
  const char* obstacle(const Task& task) const;

  // A rank has a slot for each parity of step, and a spare that only it uses.
  Buffer slot(int rank, int parity) const { return areas_[rank] + parity * kSlotSize; }
  Buffer spare(int rank) const { return slot(rank, 2); }

 private:
  enum Lack : uint8_t { kMemory = 1, kPeerAccess = 2, kFp64 = 4 };

  uint8_t allocate(Board& board);
  uint8_t open_peers(const Board& board);
  void agree(Board& board, Batch& batch, uint8_t lacks);

  Device* device_ = nullptr;
  uint8_t lacks_ = 0;  // What any rank lacks.
  Workspace own_;
  Loans loans_;
  std::vector<Buffer> areas_;
};

}  // namespace xe::glue::collective
