// Admits queued handshakes, and gives the waiting ones their timer ticks.
#include "transport/ib/cm_scheduler.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;
using State = CmStateMachine::State;

// Verbs can be slow. After this long the rest is left for the next call, so that the async thread's
// other callbacks can run.
constexpr auto kTimeSlice = 20ms;
// A handshake that has had no answer for this long gives up its slot, so that stopped peers do not
// hold up the others.
constexpr auto kSlotTime = 2s;

}  // namespace

void CmScheduler::on_state_changed(CmStateMachine& connection, State before) {
  if (before == State::req_sent) {
    --unanswered_;
    release_slot(connection);
  }
  if (connection.state() == State::req_sent) ++unanswered_;
  if (connection.state() == State::queued && !std::exchange(connection.is_listed_, true)) {
    queue_.push_back(&connection);
  }
  if (connection.awaits_answer() && !std::exchange(connection.is_watched_, true)) {
    watched_.push_back(&connection);
  }
}

void CmScheduler::release_slot(CmStateMachine& connection) {
  if (std::exchange(connection.holds_slot_, false)) --slots_in_use_;
}

// Unanswered REQs may hold only half of the QPs. Endpoints that all wait for each other can then
// always make room to accept one.
void CmScheduler::start_queued() {
  if (queue_.empty()) return;
  for (const auto start = now(); !queue_.empty() && now() - start < kTimeSlice;) {
    CmStateMachine& connection = *queue_.front();
    const bool starts = connection.state() == State::queued;
    if (starts &&
        (slots_in_use_ >= kMaxHandshakes || unanswered_ >= qp_limit() / 2 || !has_free_qp())) {
      return;
    }
    queue_.pop_front();
    connection.is_listed_ = false;
    if (!starts) continue;
    connection.holds_slot_ = true;
    ++slots_in_use_;
    connection.start_handshake();
  }
}

void CmScheduler::on_timer() {
  const auto start = now();
  for (size_t left = watched_.size(); left > 0 && now() - start < kTimeSlice; --left) {
    CmStateMachine& connection = *watched_.front();
    watched_.pop_front();
    if (start - connection.started_ >= kSlotTime) release_slot(connection);
    if (connection.awaits_answer()) connection.on_timer();
    connection.is_watched_ = connection.awaits_answer();
    if (connection.is_watched_) watched_.push_back(&connection);
  }
  start_queued();
}

}  // namespace xe::ib
