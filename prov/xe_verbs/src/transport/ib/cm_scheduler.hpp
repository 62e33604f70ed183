// Paces the handshakes of one endpoint, and runs their timers. It does no I/O: a subclass gives it
// the clock and the count of QPs.
//
// Only a few handshakes are in flight, so that a first all-to-all neither floods the peers' UD QPs
// nor keeps this side from answering. The rest wait in order, and their timeouts have not begun.
#pragma once

#include <deque>

#include "transport/ib/cm_state_machine.hpp"

namespace xe::ib {

class CmScheduler {
 public:
  static constexpr size_t kMaxHandshakes = 64;

  explicit CmScheduler(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  std::chrono::milliseconds timeout() const { return timeout_; }
  virtual Clock::time_point now() const = 0;
  // Returns whether another QP may be created. If not, it asks for idle connections to be closed.
  virtual bool has_free_qp() = 0;

  // Starts as many of the queued handshakes as may be in flight. Call it after each input.
  void start_queued();
  // Retransmits what is due. Call it every few milliseconds while has_work().
  void on_timer();
  bool has_work() const { return !watched_.empty() || !queue_.empty(); }

  void on_state_changed(CmStateMachine& connection, CmStateMachine::State before);

 protected:
  ~CmScheduler() = default;

  virtual size_t qp_limit() const = 0;

 private:
  void release_slot(CmStateMachine& connection);

  std::chrono::milliseconds timeout_;
  // Either list may hold connections that have since left its state.
  std::deque<CmStateMachine*> queue_;
  std::deque<CmStateMachine*> watched_;
  size_t slots_in_use_ = 0;
  size_t unanswered_ = 0;
};

}  // namespace xe::ib
