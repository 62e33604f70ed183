// The fast path of RMA: a few bytes of host memory, to or from a region that has been granted. It
// needs no request, only a record from which the access can be reported or repeated.
#pragma once

#include "rdm/rma_call.hpp"
#include "transport/rma.hpp"

namespace xe::rdm {

class Peer;

struct SmallRma final : transport::Completion {
  void finished(const Status& status) override;

  Peer* peer;
  RmaCall call;
  std::byte* local;
  bool notifies;
  std::array<std::byte, transport::kMaxSmallAccess> injected;
};
static_assert(wire::kInjectLimit <= transport::kMaxSmallAccess);

}  // namespace xe::rdm
