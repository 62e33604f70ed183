// Watches a channel over time: it probes a peer that is silent, and finds out when it is idle.
#include "transport/ib/channel.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;
using transport::Awaited;

constexpr uint32_t kSilentTicks = 5;

}  // namespace

// Posts a one-byte RDMA read. The peer's NIC answers it without the CPU, so a process that is
// merely stopped still counts as alive. A signalled request that is outstanding does as well.
void Channel::post_keepalive() {
  if (!is_established() || !main_qp_.has_room()) return;
  if (main_qp_.outstanding() > 0 && main_qp_.last_is_signalled()) return;
  if (const int result = main_qp_.read_keepalive_byte(); result != 0) post_failed(result);
}

bool Channel::on_tick(bool may_probe) {
  if (rma_connection_) rma_connection_->on_tick();
  if (is_established()) {
    if (extra_rails_) repeat_reads(extra_rails_->drop_on_failed_nics());
    if (main_qp_.rail().nic().failed()) on_path_failed({FI_EIO, "the NIC has failed"});
    send_waiting();
  }
  const bool has_spoken = std::exchange(watch_.received, packets_received_) != packets_received_;
  if (has_spoken || handler_->awaits() == Awaited::nothing) {
    watch_.silent_ticks = 0;
    return false;
  }
  if (++watch_.silent_ticks < kSilentTicks || !may_probe) return false;
  watch_.silent_ticks = 0;
  post_keepalive();
  if (state_ == State::suspended && !wants_connection_) iface_.connector().check_peer(*this);
  return true;
}

bool Channel::drained() {
  if (loss_ || log_.has_all_arrived()) return true;
  // The last packets may be unsignalled. The keep-alive's completion will cover them.
  if (log_.backlog().empty()) post_keepalive();
  return false;
}

// A new connection gets time to carry what it was made for. The peer's reads and RMA cannot be seen
// from here, so where there may be any, the wait is long, and doubles so that they end in time.
std::optional<Clock::time_point> Channel::idle_since(Clock::time_point now, bool is_short_of_qps) {
  if (!is_established()) return std::nullopt;
  const uint32_t traffic =
      log_.posted() + packets_received_ + (rma_connection_ ? rma_connection_->posted() : 0);
  const bool is_busy = has_reads() || (rma_connection_ && !rma_connection_->is_quiet());
  if (std::exchange(watch_.traffic, traffic) != traffic || is_busy) {
    watch_.has_carried_traffic = true;
    watch_.last_use = now;
  }
  Clock::duration patience = watch_.has_carried_traffic ? 20ms : 1s;
  if (handler_->awaits() == Awaited::transfer || rma_responder_.is_open()) {
    if (!is_short_of_qps) return std::nullopt;
    patience = 1s * (1 << watch_.transfers_interrupted);
  }
  if (now - watch_.last_use < patience) return std::nullopt;
  return watch_.last_use;
}

void Channel::suspend_idle() {
  constexpr uint8_t kMaxDoublings = 5;
  const bool interrupts = handler_->awaits() == Awaited::transfer;
  watch_.transfers_interrupted =
      interrupts ? std::min<uint8_t>(watch_.transfers_interrupted + 1, kMaxDoublings) : 0;
  begin_draining();
}

}  // namespace xe::ib
