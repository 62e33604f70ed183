// Collectives through slots: each rank copies a slot's worth in, and its peers take what they need.
// The slots are the board's, with the CPU reducing, or the device scratch's, with kernels.
#pragma once

#include "collective/scratch.hpp"
#include "collective/settings.hpp"

namespace xe::glue::collective {

class Rounds {
 public:
  // With a null `scratch` the slots are the board's, and `host_spare` holds results on their way
  // to a device.
  Rounds(Board& board, const Scratch* scratch, Workspace& host_spare, Batch& batch,
         const Task& task, Algorithm algorithm);

  // Writes this rank's slot for the step that has begun.
  void fill(size_t round);
  // `primed` says that the first round has been filled, posted and awaited.
  void run(bool primed);

 private:
  Buffer slot(int rank) const;
  Range chunk(size_t round) const { return Range{0, task_.size}.part(round * stride_, stride_); }
  Range piece(int rank, size_t round) const {
    return task_.block(rank).part(round * stride_, stride_);
  }
  bool reads_own_input() const;

  void drain(size_t round);
  void keep_wanted(Range chunk);
  void reduce_and_gather(Range chunk);
  Inputs inputs(size_t slot_offset, size_t input_offset) const;
  void reduce_to_output(const Inputs& inputs, Range range);

  Board& board_;
  const Scratch* scratch_;
  Workspace& host_spare_;
  Batch& batch_;
  const Task& task_;
  Device* device_;
  int rank_;
  int ranks_;
  size_t stride_;  // How far a round advances in the input, or in each of its blocks.
  size_t length_;  // How far they go in all.
  bool two_step_;
};

}  // namespace xe::glue::collective
