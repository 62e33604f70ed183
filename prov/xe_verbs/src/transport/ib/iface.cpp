// Creates the verbs resources that an endpoint's channels share.
#include "transport/ib/iface.hpp"

#include "util/log.hpp"

namespace xe::ib {

InlineSend::InlineSend() {
  sge_.addr = reinterpret_cast<uintptr_t>(packet_.data());
  request_.opcode = IBV_WR_SEND;
  request_.sg_list = &sge_;
  request_.num_sge = 1;
}

Status Iface::start(const std::vector<Port>& ports) {
  const BufferCounts counts = buffer_counts();
  receive_buffer_count_ = counts.receive;
  for (const Port& port : ports) {
    const bool first = rails_.empty();
    Status started = rails_.emplace_back().start(port, first ? static_cast<int>(counts.receive) : 0,
                                                 [this] { wake_poller(); });
    if (started) continue;
    if (first) return started;
    log_warn("going on without {}: {}", port.name(), started.error().cause);
    rails_.pop_back();
    break;
  }

  Rail& first = rails_.front();
  Status status = send_pool_.grow(first.nic(), counts.send);
  if (status) status = srq_.start(first.nic(), counts.receive);
  return status ? store(inline_size_, negotiate_inline_size(first, srq_.handle())) : status;
}

}  // namespace xe::ib
