// A channel's QPs on the rails that carry none of its packets. They carry only RDMA reads.
//
// They are opened at the first large read, by an offer and an answer on the main QP. Reads do not
// wait for that, and use a rail only once a test read has crossed it. So a rail that cannot reach
// the peer delays nothing. A rail that has failed is offered again after a while.
#pragma once

#include "transport/ib/control_packet.hpp"
#include "transport/ib/iface.hpp"

namespace xe::ib {

class ExtraRails {
 public:
  // `owner` gets the completions of the reads. All four must outlive this object.
  ExtraRails(Iface& iface, const Route& route, RcQpOwner& owner, ControlSender& sender)
      : iface_(iface), route_(route), owner_(owner), sender_(sender) {}

  // Offers each rail that is closed and is due to be tried.
  void offer();
  void on_offer(const ControlPacket& offer);
  void on_answer(const ControlPacket& answer);
  void on_read_completed(const RcQp& qp) { at(qp.position()).state = State::ready; }

  // Returns the QP with the fewest outstanding reads, among `best` and those at the first `rails`
  // positions that have room. `best` may be null.
  RcQp* least_busy(RcQp* best, size_t rails);
  bool has_reads() const;

  // These close our QPs, and return the slices that they had not finished.
  std::vector<Slice> drop(RcQp& qp, const Error& why);
  std::vector<Slice> drop_on_failed_nics();
  std::vector<Slice> close();
  // Closes the QPs that answer the peer's reads.
  void close_responders();

 private:
  enum class State : uint8_t { closed, offered, testing, ready };

  struct ExtraRail {
    State state = State::closed;
    unsigned failures = 0;
    Clock::time_point next_offer;
    RcQp qp;
    RcQp responder;
  };

  ExtraRail& at(size_t position) { return rails_[position - 1]; }
  bool is_position(size_t position) const { return position != 0 && position < route_.size(); }
  Status open(RcQp& qp, size_t position, uint32_t sends);

  Iface& iface_;
  const Route& route_;
  RcQpOwner& owner_;
  ControlSender& sender_;
  std::array<ExtraRail, kMaxRails - 1> rails_;
};

}  // namespace xe::ib
