#include "collective/board.hpp"

#include <sched.h>

#include <cstdio>

#include "runtime/progress.hpp"

namespace xe::glue::collective {
namespace {

// About a microsecond, in which a peer that runs on a core of its own usually arrives.
constexpr int kSpins = 64;
constexpr size_t kMaxCause = 400;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

size_t Board::segment_size(int ranks) { return ranks * sizeof(Member) + kCacheLine; }

Board::Board(void* segment, Hold hold, std::vector<int> members, int rank)
    : hold_(std::move(hold)),
      members_(std::move(members)),
      rank_(rank),
      shared_(static_cast<Member*>(segment)),
      breakage_(reinterpret_cast<std::atomic<Breakage>*>(shared_ + size())) {
  shared_[rank_].process = ProcessIdentity::own();
}

void Board::begin_step(Batch& batch) {
  if (all_posted_ < step_)
    for (int peer = 0; peer < size(); peer++)
      if (peer != rank_) await_step(batch, peer, step_);
  notice_breakage(batch);
  step_++;
}

void Board::post(Batch& batch, uint8_t note) {
  batch.wait();
  Post& own = post_of(rank_, step_);
  own.error = 0;
  if (const auto& error = batch.error()) {
    // Out of step, a peer may still be reading this post.
    if (notice_breakage(batch)) return;
    const std::string cause = batch.error_is_adopted()
                                  ? error->cause
                                  : fmt::format("rank {}: {}", members_[rank_], error->cause);
    std::snprintf(own.slot, kMaxCause, "%s", cause.c_str());
    own.error = error->code > 0 ? error->code : FI_EIO;
  }
  own.signature = signature_;
  own.note = note;
  own.step.store(step_, std::memory_order_release);
}

void Board::await(Batch& batch, int peer) {
  if (peer == rank_ || !await_step(batch, peer, step_)) return;
  const Post& post = post_of(peer, step_);
  if (post.signature != signature_)
    break_off(batch, peer, FI_ETRUNC);
  else if (post.error != 0)
    batch.adopt({post.error, std::string(post.slot, strnlen(post.slot, kMaxCause))});
}

void Board::await_all(Batch& batch) {
  for (int peer = 0; peer < size(); peer++) await(batch, peer);
  all_posted_ = step_;
}

bool Board::await_step(Batch& batch, int peer, uint64_t step) {
  const auto& flag = post_of(peer, step).step;
  const auto arrived = [&] { return flag.load(std::memory_order_acquire) >= step; };
  for (int spin = 0; spin < kSpins; spin++) {
    if (arrived()) return true;
    relax();
  }
  for (LivenessTimer timer; !arrived();) {
    if (notice_breakage(batch)) return false;
    // A peer may post its last step and then end in good order.
    if (timer.is_due() && is_dead(peer) && !arrived()) break_off(batch, peer, FI_ECONNRESET);
    progress();
    if (!arrived()) sched_yield();
  }
  return true;
}

void Board::break_off(Batch& batch, int culprit, int error) {
  Breakage none{};
  breakage_->compare_exchange_strong(none, {culprit + 1, error});
  notice_breakage(batch);
}

bool Board::notice_breakage(Batch& batch) const {
  const Breakage breakage = breakage_->load();
  if (breakage.culprit < 1 || breakage.culprit > size()) return false;
  if (batch.error()) return true;
  const int culprit = breakage.culprit - 1;
  batch.adopt(
      {breakage.error, breakage.error == FI_ETRUNC
                           ? fmt::format("ranks disagree with rank {} on a collective or its size",
                                         members_[culprit])
                           : fmt::format("rank {} (process {}) has died", members_[culprit],
                                         shared_[culprit].process.pid)});
  return true;
}

// Sequentially consistent: either this rank sees the breakage, or await_visitors sees this rank.
void Board::enter_buffers(Batch& batch) {
  shared_[rank_].in_buffers.store(true);
  notice_breakage(batch);
}

void Board::leave_buffers() { shared_[rank_].in_buffers.store(false, std::memory_order_release); }

void Board::await_visitors() const {
  // While the ranks are in step, a visitor has left before it posts.
  if (breakage_->load().culprit == 0) return;
  for (int peer = 0; peer < size(); peer++) {
    for (LivenessTimer timer; shared_[peer].in_buffers.load(); sched_yield())
      if (timer.is_due() && is_dead(peer)) break;
  }
}

void Board::leave_scratch() { shared_[rank_].left_scratch.store(step_, std::memory_order_release); }

void Board::await_scratch_readers() const {
  const uint64_t last = shared_[rank_].left_scratch.load();
  for (int peer = 0; peer < size(); peer++) {
    for (LivenessTimer timer; shared_[peer].left_scratch.load() < last; sched_yield())
      if (breakage_->load().culprit != 0 || (timer.is_due() && is_dead(peer))) break;
  }
}

}  // namespace xe::glue::collective
