// The initiator's side of RMA. An operation waits for the target's grant, and then goes directly if
// the grant covers it. Otherwise, and after any failure of the direct path, the target's software
// serves it, and gives the result.
#pragma once

#include <span>

#include "rdm/peer.hpp"

namespace xe::rdm {

// Starts an RMA call whose `memory` is spread over `targets` in order. It reports one completion,
// and never fails. `call.target` is ignored. The payload of an inject must be in host memory.
void start_rma(Peer& peer, const RmaCall& call, std::span<const wire::Target> targets,
               const Memory& memory);

// The fast path, for at most transport::kMaxSmallAccess bytes of host memory and at least one.
// Returns false, having done nothing, if the call needs start_rma.
[[gnu::always_inline]] inline bool try_small_rma(Peer& peer, const RmaCall& call, void* local) {
  if (!peer.can_access_fast() || (call.flags & FI_FENCE)) return false;
  const Grant* grant = peer.grants().find(call.target.key);
  if (grant == nullptr || !grant->covers(call.target, call.right())) return false;
  EpContext& ep = peer.ep();
  SmallRma& small = ep.small_rma().take();
  small.peer = &peer;
  small.call = call;
  small.local = static_cast<std::byte*>(local);
  small.notifies = (grant->counted & call.right()) || (call.flags & FI_REMOTE_CQ_DATA);
  if (call.flags & FI_INJECT) {
    small.local = small.injected.data();
    if (call.target.size <= kFewBytes) {
      copy_few_bytes(small.local, local, call.target.size);
    } else {
      std::memcpy(small.local, local, call.target.size);
    }
  }
  const transport::AccessStart outcome = grant->region->start_small(
      {call.target.address - grant->base, call.writes, (call.flags & FI_MORE) != 0}, small.local,
      call.target.size, small);
  if (outcome > transport::AccessStart::done) [[unlikely]] {
    ep.small_rma().give(small);
    return false;
  }
  ep.small_rma_started();
  peer.add_rma(RmaPath::direct, !call.writes);
  if (outcome == transport::AccessStart::done) {
    small.finished({});
  } else if (small.notifies || (call.flags & FI_MORE)) {
    ep.domain().wakeup().service().keep_awake();
  }
  return true;
}

// A still faster path for fi_inject_write, where it follows other writes to the same region. It has
// the same conditions.
[[gnu::always_inline]] inline bool try_inject(Peer& peer, const wire::Target& target,
                                              const void* bytes) {
  const Grant* grant = peer.grants().last_used();
  if (!peer.can_access_fast() || grant == nullptr || grant->key != target.key ||
      !grant->covers(target, FI_REMOTE_WRITE) || (grant->counted & FI_REMOTE_WRITE)) {
    return false;
  }
  const int result = grant->region->try_inject(target.address - grant->base, bytes, target.size,
                                               target.address, target.key);
  if (result != 0) [[unlikely]] {
    if (result == transport::RemoteRegion::kNotInjected) return false;
    peer.grants().last_used()->region->on_inject_error(result);
  }
  peer.ep().small_rma_started();
  peer.add_rma(RmaPath::direct, false);
  return true;
}

// Starts the software path for a small access that has failed.
void repeat_in_software(Peer& peer, const RmaCall& call, const void* local, const Error& why);

}  // namespace xe::rdm
