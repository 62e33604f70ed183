// Creates the verbs resources that an endpoint's channels share.
#include "transport/ib/iface.hpp"

#include <algorithm>

#include "transport/ib/packed_rkeys.hpp"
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

Status Iface::register_rails(const gpu::Span& memory, ZcopyOp& op) {
  // The largest single work request. It is short enough that a faster rail ends up with more
  // slices, and that packets on the main QP do not wait long behind one.
  constexpr size_t kMaxSlice = 1 * kMiB;
  constexpr size_t kSliceAlignment = 4 * kKiB;
  const mr::Access access = op.is_read() ? mr::Access::write : mr::Access::read;
  const size_t wanted = memory.size < kMinStriped ? 1 : op.rails;
  Status status;
  for (op.rails = 0; status && op.rails < wanted;) {
    Rail& rail = rails_[op.rails];
    status = store(op.mrs[op.rails], mr::register_span(rail.nic(), memory, access));
    if (status && op.kind == ZcopyOp::Kind::read_to_device) {
      status = zcopy_ops_.prepare_flushes(rail, op.rails);
    }
    if (status) ++op.rails;
  }
  if (op.rails == 0) return status;
  op.size = memory.size;
  op.local_address = mr::nic_address(memory);
  op.slice_size = std::min({round_up((memory.size + op.rails - 1) / op.rails, kSliceAlignment),
                            kMaxSlice, size_t{rails_.front().port().attributes.max_msg_sz}});
  return {};
}

}  // namespace xe::ib
