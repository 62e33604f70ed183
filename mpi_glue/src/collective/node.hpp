// A communicator's ranks on one node, and how they agree on a route for each call.
//
// No rank knows its peers' kinds of memory. So each prepares the route that suits its own buffers
// and names it in its first post. If all named the same, that post was the route's first step.
#pragma once

#include "collective/board.hpp"
#include "collective/scratch.hpp"
#include "collective/settings.hpp"

namespace xe::glue::collective {

class Direct;

class Node {
 public:
  Node(Board board, Settings settings) : board_(std::move(board)), settings_(settings) {}
  // Memory that is freed may be reused at once, so the peers must be done with the scratch.
  ~Node() { board_.await_scratch_readers(); }

  // The task's ranks are the board's.
  void run(Batch& batch, const Task& task);

 private:
  enum Offer : uint8_t {
    kHost = 1,      // Host or eager data, in the board's slot.
    kStaged = 2,    // Device data in the board's slot.
    kScratch = 4,   // Data in the scratch's slot.
    kDirect = 8,    // Handles in the board's slot.
    kUnready = 16,  // Nothing, as the rank has no scratch on the device of its buffers.
    kAny = 32,      // Nothing, as the rank has no input.
  };

  bool try_route(Batch& batch, const Task& task);
  bool follow_route(Batch& batch, const Task& task, Direct& direct, Offer own);
  Offer prepare(Batch& batch, const Task& task, Direct& direct);
  const char* staging_reason(const Task& task) const;
  void count_staging(Batch& batch, const Task& task) const;

  Board board_;
  Settings settings_;
  Scratch scratch_;
  Workspace host_spare_;
};

}  // namespace xe::glue::collective
