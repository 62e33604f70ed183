// A rail is one NIC port as one endpoint uses it. The first rail carries all packets, and large
// RDMA reads are striped over all the rails.
#pragma once

#include <functional>

#include "transport/ib/cq.hpp"
#include "transport/ib/nic.hpp"
#include "transport/ib/ports.hpp"

namespace xe::ib {

class Rail {
 public:
  // Opens the port's NIC and creates the first CQ. The last two arguments go to CqPool::start.
  Status start(const Port& port, int srq_size, std::function<void()> on_completion) {
    port_ = port;
    const Status opened = store(nic_, Nic::open(port.device));
    return opened ? cqs_.start(*nic_, port.name(), srq_size, std::move(on_completion)) : opened;
  }

  const Port& port() const { return port_; }
  Nic& nic() const { return *nic_; }
  CqPool& cqs() { return cqs_; }
  const CqPool& cqs() const { return cqs_; }

 private:
  Port port_;
  Nic* nic_ = nullptr;
  CqPool cqs_;
};

}  // namespace xe::ib
