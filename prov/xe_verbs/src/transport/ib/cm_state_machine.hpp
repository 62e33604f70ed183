// One side of the connection manager's protocol with one peer. It does no I/O: a subclass creates
// the QPs, sends the messages and hears the events. docs/design/verbs-transport.md draws it.
//
// A connection outlives its RC QPs. Each side numbers the QPs that it creates for a peer, and that
// generation is in its messages. A QP is connected to a generation of the peer's at most once, so a
// late message can never join a new QP to an old stream of packets. Crossing REQs on one path need
// no tie-break, a duplicate gets the same answer, and an endpoint can connect to itself.
#pragma once

#include <optional>

#include "transport/ib/cm_message.hpp"
#include "util/async_thread.hpp"

namespace xe::ib {

class CmScheduler;

class CmStateMachine {
 public:
  enum class State : uint8_t {
    idle,      // There is no QP, and none is wanted.
    queued,    // It waits for the scheduler to let it start a handshake.
    req_sent,  // Our QP is not connected yet.
    rep_sent,  // Our QP is connected and can receive. The peer's may not be yet.
    established,
    draining,  // The polling thread is to destroy the QP, and then call on_drained().
    closing,   // There is no QP, and the peer has yet to acknowledge our CLOSE.
    disconnected,
  };

  enum class Event : uint8_t {
    established,
    drain,        // The QP is of no more use.
    peer_closed,  // The peer has destroyed its QPs. The message has its count of packets.
    silent,       // A CLOSE went unanswered for the whole timeout.
    timed_out,
    rejected,
  };

  // Exactly one of two distinct endpoints `leads`, and its path wins if their REQs cross. `seed`
  // varies the retransmission interval, so that peers that started together drift apart.
  CmStateMachine(CmScheduler& scheduler, bool leads, uint64_t seed);
  CmStateMachine(const CmStateMachine&) = delete;
  CmStateMachine& operator=(const CmStateMachine&) = delete;

  State state() const { return state_; }
  Path path() const { return path_; }
  uint32_t generation() const { return generation_; }
  // The last generation of the peer's that a QP of ours was connected to.
  uint32_t peer_generation() const { return peer_generation_; }

  // Starts a handshake, unless there is a connection or one is on its way.
  void request();
  // Finds out whether a peer to which there is no connection is still there.
  void check_peer();
  // The connected QP has been destroyed. After a `failure`, the other paths are probed at once.
  void on_drained(bool reconnects, bool failure);
  void on_message(const CmMessage& message);
  // A packet on the RC QP proves that the peer is connected, just as an RTU does.
  void on_packet();
  // Ends the connection for good. Every later request is answered with a REJ.
  void disconnect() { set_state(State::disconnected); }

 protected:
  ~CmStateMachine() = default;

  // Creates a QP on path(), in place of any unconnected one. This and connect_qp() are tried again
  // after a failure, unless they call disconnect().
  virtual bool create_qp() = 0;
  virtual bool connect_qp(const CmMessage& message) = 0;
  // Returns false if the datagram could not even be posted.
  virtual bool send(CmType type, Path path) = 0;
  // Sends a PROBE on each path, if there is more than one.
  virtual void send_probes() = 0;
  // `message` is the one that caused the event, or null.
  virtual void report(Event event, const CmMessage* message) = 0;

 private:
  friend class CmScheduler;

  bool is_connected() const { return state_ == State::rep_sent || state_ == State::established; }
  bool awaits_answer() const {
    return state_ == State::req_sent || state_ == State::rep_sent || state_ == State::closing;
  }
  void set_state(State state);
  void begin_wait(State state);
  void start_handshake();
  void on_timer();
  void retransmit();
  void switch_path(Path path);
  bool ensure_qp();
  void note_life(Path path);
  void on_message_while_connected(const CmMessage& message);
  void on_message_while_unconnected(const CmMessage& message);
  bool connect(const CmMessage& message);
  void drain(bool reconnects);

  CmScheduler& scheduler_;
  const bool leads_;
  const std::chrono::milliseconds first_interval_;
  State state_ = State::idle;
  Path path_;
  bool has_unconnected_qp_ = false;
  bool reconnects_ = false;  // Another handshake is to follow the draining.
  uint32_t generation_ = 0;
  uint32_t peer_generation_ = 0;
  uint32_t newest_seen_ = 0;  // Messages of older generations of the peer's are dropped.

  Clock::time_point started_;
  Clock::time_point deadline_;
  Clock::time_point retransmit_at_;
  std::chrono::milliseconds interval_{};

  bool path_is_suspect_ = false;
  // What has answered since the last probes were sent.
  bool path_has_answered_ = false;
  std::optional<Path> other_path_;
  // How much later than another path the present one may answer, and still be kept.
  std::chrono::milliseconds path_patience_{};

  // These three are the scheduler's.
  bool is_watched_ = false;
  bool is_listed_ = false;
  bool holds_slot_ = false;
};

}  // namespace xe::ib
