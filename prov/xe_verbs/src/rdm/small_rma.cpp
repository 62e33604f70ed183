// Ends the accesses of the RMA fast paths.
#include "rdm/rma_op.hpp"

namespace xe::rdm {

void SmallRma::finished(const Status& status) {
  EpContext& ep = peer->ep();
  ep.small_rma_ended();
  peer->remove_rma(RmaPath::direct, !call.writes);
  if (status) [[likely]] {
    ep.count_direct_rma(call.target.size);
    if (notifies) [[unlikely]]
      peer->send_notice(call.notice(), call.target);
    (call.writes ? ep.bindings().write : ep.bindings().read)
        .succeed({{call.context, call.kind(), 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL},
                 call.flags & FI_COMPLETION);
  } else {
    repeat_in_software(*peer, call, local, status.error());
  }
  ep.small_rma().give(*this);
}

void Peer::injects_done(uint32_t writes, size_t bytes) {
  ep_.small_rma_ended(writes);
  ep_.count_direct_rma(bytes);
  rma_order_.remove_direct_writes(writes);
  if (rma_order_.is_strict()) update_fast_path();
  if (Cntr* cntr = ep_.bindings().write.cntr) cntr->successes += writes;
}

void Peer::inject_failed(uint64_t address, uint64_t key, Bytes payload, const Error& why) {
  ep_.small_rma_ended();
  remove_rma(RmaPath::direct, false);
  repeat_in_software(*this, {{address, payload.size(), key}, 0, nullptr, FI_INJECT, true},
                     payload.data(), why);
}

}  // namespace xe::rdm
