#include "collective/rounds.hpp"

namespace xe::glue::collective {
namespace {

// In one step every rank reads everything. These are the totals up to which that beats a second
// step, which on a device also costs a launch.
constexpr size_t kHostOneStepLimit = 32 * kKiB;
constexpr size_t kDeviceOneStepLimit = 512 * kKiB;

// Whether a reduction goes by reduce-scatter and gather, rather than each rank reducing everything.
bool takes_two_steps(const Task& task, int ranks, bool on_device, Algorithm algorithm) {
  if (!task.gives_whole_result()) return false;
  if (algorithm != Algorithm::automatic) return algorithm == Algorithm::two_step;
  return task.size * ranks > (on_device ? kDeviceOneStepLimit : kHostOneStepLimit);
}

}  // namespace

Rounds::Rounds(Board& board, const Scratch* scratch, Workspace& host_spare, Batch& batch,
               const Task& task, Algorithm algorithm)
    : board_(board),
      scratch_(scratch),
      host_spare_(host_spare),
      batch_(batch),
      task_(task),
      device_(scratch != nullptr ? scratch->device() : nullptr),
      rank_(board.rank()),
      ranks_(board.size()),
      stride_(scratch != nullptr ? Scratch::kSlotSize : Board::kSlotSize),
      length_(task.size),
      two_step_(takes_two_steps(task, ranks_, scratch != nullptr, algorithm)) {
  if (task.pattern != Pattern::alltoall && task.pattern != Pattern::reduce_scatter) return;
  length_ = 0;
  for (int rank = 0; rank < ranks_; rank++) length_ = std::max(length_, task.block(rank).size);
  stride_ = std::min(stride_ / ranks_ / kCacheLine * kCacheLine, length_);
}

Buffer Rounds::slot(int rank) const {
  return scratch_ != nullptr ? scratch_->slot(rank, board_.parity()) : Buffer{board_.slot(rank)};
}

// Otherwise the rank's own contribution goes through its slot like the others'.
bool Rounds::reads_own_input() const {
  return task_.usable_on(device_, task_.input) && (two_step_ || !task_.in_place());
}

void Rounds::fill(size_t round) {
  const Buffer own = slot(rank_);
  const Range chunk = this->chunk(round);
  if (task_.pattern == Pattern::alltoall || task_.pattern == Pattern::reduce_scatter) {
    const bool skips_own = !task_.reduces() || reads_own_input();
    for (int peer = 0; peer < ranks_; peer++) {
      const Range piece = this->piece(peer, round);
      if (peer != rank_ || !skips_own)
        batch_.copy(own + peer * stride_, task_.input + piece.offset, piece.size);
    }
  } else if (two_step_ && reads_own_input()) {
    const Range kept = chunk.share(rank_, ranks_);
    batch_.copy(own, task_.input + chunk.offset, kept.offset - chunk.offset);
    batch_.copy(own + (kept.end() - chunk.offset), task_.input + kept.end(),
                chunk.end() - kept.end());
  } else if (task_.input.data != nullptr) {
    batch_.copy(own, task_.input + chunk.offset, chunk.size);
  }
}

void Rounds::run(bool primed) {
  for (size_t round = 0; round * stride_ < length_; round++) {
    if (round > 0 || !primed) {
      board_.begin_step(batch_);
      fill(round);
      board_.post(batch_);
      if (task_.pattern == Pattern::spread)
        board_.await(batch_, task_.root);
      else
        board_.await_all(batch_);
    }
    drain(round);
  }
  batch_.wait();
}

// What it starts runs beside the next round's fill. In place too the two touch different bytes.
void Rounds::drain(size_t round) {
  const Range chunk = this->chunk(round);
  switch (task_.pattern) {
    case Pattern::spread:
      return keep_wanted(chunk);
    case Pattern::allgather:
    case Pattern::alltoall: {
      const bool scattered = task_.pattern == Pattern::alltoall;
      const Buffer own = task_.input + (scattered ? piece(rank_, round) : chunk).offset;
      for (int peer = 0; peer < ranks_; peer++)
        batch_.copy(task_.output + (peer * task_.size + chunk.offset),
                    peer == rank_ ? own : slot(peer) + (scattered ? rank_ * stride_ : 0),
                    chunk.size);
      return;
    }
    case Pattern::reduce_scatter: {
      const Range own = piece(rank_, round);
      return reduce_to_output(inputs(rank_ * stride_, own.offset), {round * stride_, own.size});
    }
    case Pattern::allreduce:
    case Pattern::reduce:
      if (two_step_) return reduce_and_gather(chunk);
      if (task_.output.data != nullptr) reduce_to_output(inputs(0, chunk.offset), chunk);
  }
}

void Rounds::keep_wanted(Range chunk) {
  const size_t start = std::max(chunk.offset, task_.wanted.offset);
  const size_t end = std::min(chunk.end(), task_.wanted.end());
  if (start >= end) return;
  batch_.copy(task_.output + (start - task_.wanted.offset),
              rank_ == task_.root ? task_.input + start : slot(task_.root) + (start - chunk.offset),
              end - start);
}

void Rounds::reduce_and_gather(Range chunk) {
  const Range own = chunk.share(rank_, ranks_);
  const Inputs shares = inputs(own.offset - chunk.offset, own.offset);
  board_.begin_step(batch_);
  batch_.reduce(task_.reduction, shares, slot(rank_), own.size);
  board_.post(batch_);
  board_.await_all(batch_);
  if (task_.output.data == nullptr) return;
  for (int peer = 0; peer < ranks_; peer++) {
    const Range share = chunk.share(peer, ranks_);
    batch_.copy(task_.output + share.offset, slot(peer), share.size);
  }
}

// Always in the order of the ranks, so that the bits do not depend on who reduces, or when.
Inputs Rounds::inputs(size_t slot_offset, size_t input_offset) const {
  Inputs all;
  for (int peer = 0; peer < ranks_; peer++) all.push_back(slot(peer).data + slot_offset);
  if (reads_own_input()) all[rank_] = task_.input.data + input_offset;
  return all;
}

void Rounds::reduce_to_output(const Inputs& inputs, Range range) {
  if (range.size == 0) return;
  const Buffer output = task_.output + range.offset;
  if (task_.usable_on(device_, output))
    return batch_.reduce(task_.reduction, inputs, output, range.size);
  const Buffer spare = scratch_ != nullptr ? scratch_->spare(rank_)
                                           : host_spare_.get(batch_, nullptr, Board::kSlotSize);
  batch_.reduce(task_.reduction, inputs, spare, range.size);
  batch_.wait();
  batch_.copy(output, spare, range.size);
}

}  // namespace xe::glue::collective
