// Collectives that read and write the peers' own buffers, in two steps whatever their size: one
// that carries the handles, and one after which no rank touches another's buffer. A reduction is
// one kernel between the two.
#pragma once

#include "collective/board.hpp"
#include "collective/memory.hpp"

namespace xe::glue::collective {

class Direct {
 public:
  Direct(Board& board, Batch& batch, const Task& task, Device* device)
      : board_(board), batch_(batch), task_(task), device_(device) {}

  // Writes this rank's handles to its slot; false if its buffers do not allow this route.
  bool offer();
  // Once every rank that has an input has posted an offer.
  void run();

 private:
  struct Handles {
    fi_xe_verbs_handle input;
    fi_xe_verbs_handle output;  // Of an allreduce, and of a reduce at its root.
  };

  Handles& handles_of(int rank) const { return *reinterpret_cast<Handles*>(board_.slot(rank)); }
  Buffer input_of(int rank);
  Buffer output_of(int rank);
  Buffer open(const fi_xe_verbs_handle& handle, size_t size);
  void reduce(Range range, const Outputs& results);
  void transfer();

  Board& board_;
  Batch& batch_;
  const Task& task_;
  Device* device_;
  Loans loans_;
  Loans opened_;
};

}  // namespace xe::glue::collective
