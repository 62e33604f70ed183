// Sends the request of an RMA read or an atomic to the target's software, and receives the reply.
#pragma once

#include "rdm/rx_op.hpp"

namespace xe::rdm {

class FetchOp : public RxOp {
 public:
  // Returns false if the channel cannot take the request now.
  bool send_request(wire::Header header, Bytes body) {
    header.id = id();
    return peer().try_send(header, {}, body);
  }

  bool on_packet(const wire::Header& header, Bytes payload) override {
    if (state() != State::idle) return RxOp::on_packet(header, payload);
    // A FIN in place of the reply means that the target refused the access.
    if (header.type == wire::Type::fin) {
      abort(wire::carried_error(header, payload));
      return true;
    }
    if (header.type != wire::Type::reply ||
        wire::message_size(header, payload) != memory().size()) {
      return false;
    }
    begin(static_cast<uint32_t>(header.tag), header, payload);
    return true;
  }

 protected:
  using RxOp::RxOp;
};

}  // namespace xe::rdm
