// A rail is one NIC port as one endpoint uses it. A connection's packets travel on one rail, which
// is the first unless that has failed, and large RDMA reads are striped over all the rails.
#pragma once

#include <functional>

#include "transport/ib/cq.hpp"
#include "transport/ib/nic.hpp"
#include "transport/ib/ports.hpp"
#include "transport/ib/srq.hpp"

namespace xe::ib {

// What the main QPs on one rail share. Only a rail that carries packets has any of it.
struct PacketBuffers {
  Srq srq;
  SendPool send_pool;
  uint32_t inline_size = 0;
  // Without an SRQ: how many buffers the QPs' own receive queues may still grow by.
  size_t spare_receives = 0;
  bool is_ready = false;
};

class Rail {
 public:
  // Opens the port's NIC and creates the first CQ. The last two arguments go to CqPool::start.
  Status start(const Port& port, size_t index, int srq_size, std::function<void()> on_completion) {
    port_ = port;
    index_ = index;
    const Status opened = store(nic_, Nic::open(port.device));
    return opened ? cqs_.start(*nic_, port.name(), srq_size, std::move(on_completion)) : opened;
  }

  const Port& port() const { return port_; }
  // Returns its place among the endpoint's rails.
  size_t index() const { return index_; }
  Nic& nic() const { return *nic_; }
  CqPool& cqs() { return cqs_; }
  const CqPool& cqs() const { return cqs_; }
  PacketBuffers& packets() { return packets_; }

  // Asks the NIC whether the port is active now.
  bool is_up() const {
    ibv_port_attr now{};
    return !nic_->failed() && ibv_query_port(nic_->context(), port_.number, &now) == 0 &&
           now.state == IBV_PORT_ACTIVE;
  }

 private:
  Port port_;
  size_t index_ = 0;
  Nic* nic_ = nullptr;
  CqPool cqs_;
  PacketBuffers packets_;
};

}  // namespace xe::ib
