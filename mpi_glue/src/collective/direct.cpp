#include "collective/direct.hpp"

namespace xe::glue::collective {

bool Direct::offer() {
  const bool shares_output = task_.gives_whole_result();
  const bool has_output = task_.output.data != nullptr;
  if (task_.input.device != device_) return false;
  if (task_.reduces() && (!task_.usable_on(device_, task_.input) ||
                          (has_output && !task_.usable_on(device_, task_.output))))
    return false;
  // In place, a rank must not overwrite what a peer, or a later kernel of its own, has yet to read.
  if (task_.in_place() &&
      (task_.pattern == Pattern::alltoall || task_.pattern == Pattern::reduce_scatter ||
       (shares_output && board_.size() > static_cast<int>(kernels::kMaxInputs))))
    return false;

  Handles& own = handles_of(board_.rank());
  return loans_.share(task_.input, task_.input_size(board_.size()), own.input) &&
         (!shares_output || !has_output || loans_.share(task_.output, task_.size, own.output));
}

void Direct::run() {
  board_.enter_buffers(batch_);
  transfer();
  batch_.wait();
  // A peer may free its buffer as soon as it returns, and expects the memory back.
  opened_.clear();
  board_.leave_buffers();
  board_.begin_step(batch_);
  board_.post(batch_);
  board_.await_all(batch_);
}

void Direct::transfer() {
  const int rank = board_.rank();
  const int ranks = board_.size();
  // In a reduction only this rank touches its share of any buffer.
  const Range share = Range{0, task_.size}.share(rank, ranks);
  switch (task_.pattern) {
    case Pattern::spread:
      if (task_.wanted.size == 0) return;
      return batch_.copy(task_.output, input_of(task_.root) + task_.wanted.offset,
                         task_.wanted.size);
    case Pattern::allgather:
    case Pattern::alltoall:
      // Each rank starts at another peer, so that no device's links serve everyone at once.
      for (int turn = 0; turn < ranks; turn++) {
        const int peer = (rank + turn) % ranks;
        const size_t offset = task_.pattern == Pattern::alltoall ? task_.block(rank).offset : 0;
        batch_.copy(task_.output + peer * task_.size, input_of(peer) + offset, task_.size);
      }
      return;
    case Pattern::reduce_scatter:
      return reduce(task_.block(rank), {task_.output.data});
    case Pattern::reduce:
      return reduce(share, {(output_of(task_.root) + share.offset).data});
    case Pattern::allreduce: {
      // The kernel that reduces a share also hands it out, so a call costs one launch.
      Outputs results;
      for (int turn = 0; turn < ranks; turn++)
        results.push_back((output_of((rank + turn) % ranks) + share.offset).data);
      return reduce(share, results);
    }
  }
}

void Direct::reduce(Range range, const Outputs& results) {
  Inputs inputs;
  for (int peer = 0; peer < board_.size(); peer++)
    inputs.push_back((input_of(peer) + range.offset).data);
  batch_.reduce(task_.reduction, inputs, device_, results, range.size);
}

Buffer Direct::input_of(int rank) {
  if (rank == board_.rank()) return task_.input;
  return open(handles_of(rank).input, task_.input_size(board_.size()));
}

Buffer Direct::output_of(int rank) {
  return rank == board_.rank() ? task_.output : open(handles_of(rank).output, task_.size);
}

Buffer Direct::open(const fi_xe_verbs_handle& handle, size_t size) {
  if (batch_.error()) return {};
  const auto opened = opened_.open(handle, size, device_);
  return batch_.check(opened) ? *opened : Buffer{};
}

}  // namespace xe::glue::collective
