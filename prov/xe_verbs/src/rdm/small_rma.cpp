// Ends an access of the RMA fast path.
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
    repeat_in_software(*this, status.error());
  }
  ep.small_rma().give(*this);
}

}  // namespace xe::rdm
