// The host memory that a communicator's ranks on one node share, and the steps they take in it.
//
// In each step every rank makes one post: a flag, and a slot of data. Steps alternate between two
// posts a rank. A rank posts a step only when it has finished reading the one before. So once all
// have posted step s, nobody reads s - 1 any more, and its memory may be written for s + 1. That is
// why calls need no barrier between them. The device scratch alternates by the same rule.
#pragma once

#include <atomic>
#include <vector>

#include "collective/batch.hpp"
#include "collective/liveness.hpp"
#include "common/process_identity.hpp"
#include "runtime/provider.hpp"

namespace xe::glue::collective {

class Board {
 public:
  static constexpr size_t kSlotSize = 128 * kKiB;
  // Each must get a cache line of every slot.
  static constexpr int kMaxRanks = kSlotSize / kCacheLine;

  static size_t segment_size(int ranks);

  // `members` are the communicator's ranks on this node; all other ranks here index that list.
  // Every rank must have made its Board before any takes a step.
  Board(void* segment, Hold hold, std::vector<int> members, int rank);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  int parity() const { return static_cast<int>(step_ % 2); }

  // Posts are checked against this, so that ranks in different calls fail instead of mixing data.
  void start_call(const Task& task) {
    signature_ = task.size * 8 + static_cast<uint64_t>(task.pattern);
  }

  // Moves on to the next step, once this rank's slots for it are free.
  void begin_step(Batch& batch);
  // Finishes the batch's work, then announces the slots, or else the batch's failure.
  void post(Batch& batch, uint8_t note = 0);
  // These wait for posts of this step. A peer's failure or death becomes the batch's.
  void await(Batch& batch, int peer);
  void await_all(Batch& batch);

  char* slot(int peer) const { return post_of(peer, step_).slot; }
  uint8_t note(int peer) const { return post_of(peer, step_).note; }

  // These enclose this rank's work on its peers' own buffers. If the ranks are out of step already,
  // the batch fails instead.
  void enter_buffers(Batch& batch);
  void leave_buffers();
  // Before a failed call gives offered buffers back: waits until no living peer works on them.
  void await_visitors() const;

  // Says that this rank has finished reading its peers' device scratch, up to this step.
  void leave_scratch();
  // Waits until the peers have said so too, or never will. They need nothing from MPI to get there.
  void await_scratch_readers() const;

 private:
  // The first bytes of the slot share the flag's cache line.
  struct alignas(2 * kCacheLine) Post {
    std::atomic<uint64_t> step;
    uint64_t signature;
    int32_t error;  // If not zero, the slot holds the cause.
    uint8_t note;
    alignas(32) char slot[kSlotSize];
  };

  struct Member {
    Post posts[2];
    ProcessIdentity process;
    std::atomic<bool> in_buffers;
    std::atomic<uint64_t> left_scratch;
  };

  // Once set, the ranks are out of step for good.
  struct Breakage {
    int32_t culprit;  // A rank, plus one.
    int32_t error;
  };

  Post& post_of(int peer, uint64_t step) const { return shared_[peer].posts[step % 2]; }
  bool await_step(Batch& batch, int peer, uint64_t step);
  bool is_dead(int peer) const { return shared_[peer].process.has_ended(); }
  void break_off(Batch& batch, int culprit, int error);
  bool notice_breakage(Batch& batch) const;

  Hold hold_;
  std::vector<int> members_;
  int rank_;
  Member* shared_;
  std::atomic<Breakage>* breakage_;
  uint64_t step_ = 0;
  uint64_t all_posted_ = 0;  // The last step that every rank is known to have posted.
  uint64_t signature_ = 0;
};

}  // namespace xe::glue::collective
