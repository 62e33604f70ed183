#include "transport/ib/commons.hpp"

#include "util/log.hpp"

namespace xe::ib {

Status Commons::start(const std::vector<Port>& ports) {
  counts = buffer_counts();
  for (const Port& port : ports) {
    const bool first = rails.empty();
    Status started = rails.emplace_back().start(port, first ? static_cast<int>(counts.receive) : 0,
                                                [this] { wakeup.notify(); });
    if (started) continue;
    if (first) return started;
    log_warn("going on without {}: {}", port.name(), started.error().cause);
    rails.pop_back();
    break;
  }
  inline_part.addr = reinterpret_cast<uintptr_t>(inline_packet.data());
  inline_request.opcode = IBV_WR_SEND;
  inline_request.sg_list = &inline_part;
  inline_request.num_sge = 1;

  Rail& first = rails.front();
  Status status = send_pool.grow(first.nic(), counts.send);
  if (status) status = shared_receives.start(first.nic(), counts.receive);
  return status ? keep(inline_size, negotiate_inline_size(first, shared_receives.queue())) : status;
}

}  // namespace xe::ib
