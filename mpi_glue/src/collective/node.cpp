#include "collective/node.hpp"

#include "collective/direct.hpp"
#include "collective/rounds.hpp"

namespace xe::glue::collective {

void Node::run(Batch& batch, const Task& task) {
  board_.start_call(task);
  while (!try_route(batch, task)) scratch_.set_up(board_, batch, task.device());
}

// False, on every rank, if the scratch has to be set up first.
bool Node::try_route(Batch& batch, const Task& task) {
  Direct direct(board_, batch, task, scratch_.device());
  board_.begin_step(batch);
  const Offer own = prepare(batch, task, direct);
  board_.post(batch, own);
  const bool done = follow_route(batch, task, direct, own);
  if (own == kDirect && batch.error()) board_.await_visitors();
  return done;
}

bool Node::follow_route(Batch& batch, const Task& task, Direct& direct, Offer own) {
  // Any rank can take a broadcast from host memory, so its root need not hear the others' offers.
  unsigned offers = 0;
  if (task.pattern == Pattern::spread) {
    board_.await(batch, task.root);
    offers = board_.note(task.root);
  }
  if (offers != kHost && offers != kStaged) {
    board_.await_all(batch);
    // All ranks have read all posts, so they all know.
    if (batch.error()) return true;
    for (int peer = 0; peer < board_.size(); peer++) offers |= board_.note(peer) & ~kAny;
  } else if (offers == kStaged && own != kStaged) {
    count_staging(batch, task);
  }

  if ((offers & kUnready) != 0) return false;
  if (offers == kDirect) {
    direct.run();
  } else if ((offers & (kScratch | kDirect)) == 0) {
    Rounds(board_, nullptr, host_spare_, batch, task, settings_.algorithm).run(true);
  } else {
    Rounds(board_, &scratch_, host_spare_, batch, task, settings_.algorithm)
        .run(offers == kScratch);
    board_.leave_scratch();
  }
  return true;
}

Node::Offer Node::prepare(Batch& batch, const Task& task, Direct& direct) {
  const bool eager = task.size <= kEagerLimit && settings_.algorithm == Algorithm::automatic &&
                     !settings_.host_route;
  const bool on_host = task.device() == nullptr || eager;
  const bool staged = !on_host && staging_reason(task) != nullptr;
  const bool unready = !on_host && !staged && task.device() != scratch_.device();
  if (task.input.data == nullptr) return unready ? kUnready : kAny;

  // A root's output does not matter to what it gives.
  const bool from_host =
      on_host || (task.pattern == Pattern::spread && task.input.device == nullptr);
  if (from_host || staged) {
    if (!from_host) count_staging(batch, task);
    Rounds(board_, nullptr, host_spare_, batch, task, settings_.algorithm).fill(0);
    return from_host ? kHost : kStaged;
  }
  if (unready) return kUnready;
  // The direct route takes one launch, where the scratch takes a copy and then a launch.
  const bool one_step = task.gives_whole_result() && settings_.algorithm == Algorithm::one_step;
  if (!one_step && !batch.error() && direct.offer()) return kDirect;
  Rounds(board_, &scratch_, host_spare_, batch, task, settings_.algorithm).fill(0);
  return kScratch;
}

const char* Node::staging_reason(const Task& task) const {
  return settings_.host_route ? "XE_MPI_GLUE_HOST_ROUTE is set" : scratch_.obstacle(task);
}

void Node::count_staging(Batch& batch, const Task& task) const {
  const bool only_gives = task.pattern == Pattern::spread && task.in_place();
  const size_t given = task.input.device != nullptr ? task.input_size(board_.size()) : 0;
  const size_t taken = task.output.device != nullptr && !only_gives
                           ? task.output_size(board_.rank(), board_.size())
                           : 0;
  batch.stage(given + taken, staging_reason(task));
}

}  // namespace xe::glue::collective
