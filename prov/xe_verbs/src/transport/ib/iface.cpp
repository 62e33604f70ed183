// Creates the verbs resources that an endpoint's channels share, and works out its limit on QPs.
#include "transport/ib/iface.hpp"

#include <algorithm>
#include <thread>

#include "common/launcher.hpp"
#include "transport/ib/packed_rkeys.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::ib {
namespace {

constexpr size_t kMinQps = 8;
constexpr size_t kDeepQueuePeers = 8;

constinit std::atomic<size_t> open_ifaces{0};

// The ranks of a node divide three quarters of a NIC's QPs. If the launcher does not say how many
// there are, there may be one on each processor.
size_t share_of_process(const Nic& nic) {
  const uint64_t ranks =
      local_size().value_or(std::nullopt).value_or(std::thread::hardware_concurrency());
  return static_cast<size_t>(nic.limits().max_qp) / 4 * 3 / std::max<uint64_t>(ranks, 1);
}

}  // namespace

InlineSend::InlineSend() {
  request_.opcode = IBV_WR_SEND;
  request_.sg_list = &sge_;
  request_.num_sge = 1;
}

Iface::Iface(WakeupSignal& wakeup, Connector& connector,
             std::function<void(const Channel&)> forget_qp)
    : wakeup_(wakeup), connector_(connector), forget_qp_(std::move(forget_qp)) {
  ++open_ifaces;
}

Iface::~Iface() { --open_ifaces; }

Status Iface::start(const std::vector<Port>& ports) {
  buffer_counts_ = buffer_counts();
  for (const Port& port : ports) {
    const size_t index = rails_.size();
    Status started = rails_.emplace_back().start(
        port, index, static_cast<int>(buffer_counts_.receive), [this] { wake_poller(); });
    if (started) continue;
    if (index == 0) return started;
    log_warn("going on without {}: {}", port.name(), started.error().cause);
    rails_.pop_back();
    break;
  }
  process_qps_ = share_of_process(rails_.front().nic());
  return prepare_for_packets(rails_.front());
}

Status Iface::prepare_for_packets(Rail& rail) {
  PacketBuffers& packets = rail.packets();
  if (packets.is_ready) return {};
  Status status;
  if (packets.send_pool.empty()) status = packets.send_pool.grow(rail.nic(), buffer_counts_.send);
  if (status) status = packets.srq.start(rail.nic(), buffer_counts_.receive);
  if (status)
    status = store(packets.inline_size, negotiate_inline_size(rail, packets.srq.handle()));
  packets.spare_receives = buffer_counts_.receive;
  packets.is_ready = status.has_value();
  return status;
}

bool Iface::take_deep_queue() { return deep_queues_++ < kDeepQueuePeers; }

size_t Iface::qp_limit() const {
  const size_t wanted = settings().max_qps.value_or(process_qps_ / open_ifaces);
  return std::max(std::min<size_t>(wanted, observed_qp_limit_), kMinQps);
}

size_t Iface::free_qps() const {
  const size_t limit = qp_limit();
  size_t most = 0;
  for (const Rail& rail : rails_) most = std::max(most, rail.cqs().reservations());
  return limit - std::min(most, limit);
}

bool Iface::lower_qp_limit(const Rail& rail) {
  if (rail.cqs().reservations() < kMinQps) return false;
  observed_qp_limit_ = rail.cqs().reservations();
  report_qp_shortage();
  return true;
}

void Iface::report_qp_shortage() {
  is_short_of_qps_ = true;
  request_slow_progress();
  wake_service();
}

Status Iface::check_p2p(const gpu::Span& memory) const {
  if (has_p2p_ || memory.on_host()) return {};
  return fail(FI_EOPNOTSUPP, StagingReason::p2p_disabled);
}

Result<mr::MrRef> Iface::register_span(Rail& rail, const gpu::Span& memory,
                                       mr::Access access) const {
  return check_p2p(memory).and_then([&] { return mr::register_span(rail.nic(), memory, access); });
}

Status Iface::register_rails(const gpu::Span& memory, size_t first_rail, ZcopyOp& op) {
  // The largest single work request. It is short enough that a faster rail ends up with more
  // slices, and that packets on the main QP do not wait long behind one.
  constexpr size_t kMaxSlice = 1 * kMiB;
  constexpr size_t kSliceAlignment = 4 * kKiB;
  const mr::Access access = op.is_read() ? mr::Access::write : mr::Access::read;
  const size_t wanted = memory.size < kMinStriped ? 1 : op.rails;
  Status status;
  for (op.rails = 0; status && op.rails < wanted;) {
    Rail& rail = rails_[(first_rail + op.rails) % rails_.size()];
    status = store(op.mrs[rail.index()], register_span(rail, memory, access));
    if (status && op.kind == ZcopyOp::Kind::read_to_device) {
      status = zcopy_ops_.prepare_flushes(rail);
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
