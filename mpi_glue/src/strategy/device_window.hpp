// Windows in which some rank exposes device memory.
//
// MPICH hands contiguous puts and gets between ranks to the provider, and does all else with the
// target's CPU. Here the origin does the rest at once instead, from such puts and gets on a twin of
// the window, whose exclusive lock makes accumulates atomic.
#pragma once

#include <optional>

#include "data/data.hpp"
#include "runtime/function_ref.hpp"

namespace xe::glue {

class DeviceWindow {
 public:
  struct Part {
    int64_t size;
    int64_t unit;
    int64_t on_device;
  };

  // What an operation reads and writes. `target` is based at zero.
  struct Access {
    int rank;
    MPI_Aint place;
    Data target;
    MPI_Op op;
    bool atomic;
    std::optional<Data> origin;
    std::optional<Data> result;
    std::optional<Data> compare;
  };

  // Collective, as is close.
  DeviceWindow(void* base, const Part& own, MPI_Comm comm);
  int close();

  bool has_rank(int rank) const { return rank >= 0 && size_t(rank) < parts_.size(); }
  void perform(Access access);

 private:
  enum class Move { get, put };
  void move(const Access& access, const Span& packed, Move direction);
  void update(const Access& access, const Span& operand);

  void* base_;
  int rank_;
  std::vector<Part> parts_;
  MPI_Win twin_ = MPI_WIN_NULL;
  std::mutex mutex_;  // A process holds one lock on a target at a time.
};

}  // namespace xe::glue
