#include "collective/board.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "base/unique_fd.hpp"
#include "runtime/progress.hpp"

namespace xe::glue::collective {
namespace {

// About a microsecond, in which a peer that runs on a core of its own usually arrives.
constexpr int kSpins = 64;
constexpr auto kLivenessInterval = std::chrono::milliseconds(200);
constexpr size_t kMaxCause = 400;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// When a process started, which tells it from a later one with its pid. Zero if it has ended, and
// nothing if that cannot be told. Unlike a pidfd this holds no descriptor, and containers allow it.
std::optional<uint64_t> start_time_of(int64_t pid) {
  const UniqueFd file(::open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC));
  char text[1024] = {};
  if (!file || ::read(file.get(), text, sizeof text - 1) < 0)
    return errno == ENOENT || errno == ESRCH ? std::optional<uint64_t>(0) : std::nullopt;
  // The state follows the name, which may hold anything; the start is 19 fields later.
  const char* field = std::strrchr(text, ')');
  if (field == nullptr) return std::nullopt;
  if (field[2] == 'Z' || field[2] == 'X') return 0;
  for (int i = 0; i < 20 && field != nullptr; i++) field = std::strchr(field + 1, ' ');
  if (field == nullptr) return std::nullopt;
  return std::strtoull(field, nullptr, 10);
}

// Says when it is time to look at a peer's process again.
class LivenessTimer {
 public:
  bool is_due() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < kLivenessInterval) return false;
    last_ = now;
    return true;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace

size_t Board::segment_size(int ranks) { return ranks * sizeof(Member) + kCacheLine; }

Board::Board(void* segment, Hold hold, std::vector<int> members, int rank)
    : hold_(std::move(hold)),
      members_(std::move(members)),
      rank_(rank),
      shared_(static_cast<Member*>(segment)),
      breakage_(reinterpret_cast<std::atomic<Breakage>*>(shared_ + size())) {
  shared_[rank_].pid = ::getpid();
  shared_[rank_].start_time = start_time_of(::getpid()).value_or(0);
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

bool Board::is_dead(int peer) const {
  const uint64_t known = shared_[peer].start_time;
  return known != 0 && start_time_of(shared_[peer].pid).value_or(known) != known;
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
                                         shared_[culprit].pid)});
  return true;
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
