// Implements an endpoint's completion bindings and its list of peers with pending sends.
#include "rdm/ep_context.hpp"

#include "rdm/peer.hpp"

namespace xe::rdm {

Status EpContext::admit_staging(uint64_t bytes, std::string_view reason) const {
  if (!requires_p2p_) return xe::admit_staging(bytes, reason);
  return fail(FI_EOPNOTSUPP, "FI_HMEM_P2P_REQUIRED forbids staging, which is needed because {}",
              reason);
}

Status EpContext::bind_cq(CompletionQueue& cq, uint64_t flags) {
  if (((flags & FI_TRANSMIT) && bindings_.send.queue) ||
      ((flags & FI_RECV) && bindings_.receive.queue)) {
    return fail(FI_EINVAL, "the endpoint already has a completion queue for that direction");
  }
  if (flags & FI_TRANSMIT) {
    bindings_.send.queue = bindings_.read.queue = bindings_.write.queue = &cq;
  }
  if (flags & FI_RECV) {
    bindings_.receive.queue = bindings_.remote_read.queue = bindings_.remote_write.queue = &cq;
  }
  return {};
}

Status EpContext::bind_counter(Cntr& cntr, uint64_t flags) {
  const std::pair<uint64_t, CompletionBinding*> events[] = {
      {FI_SEND, &bindings_.send},
      {FI_RECV, &bindings_.receive},
      {FI_READ, &bindings_.read},
      {FI_WRITE, &bindings_.write},
      {FI_REMOTE_READ, &bindings_.remote_read},
      {FI_REMOTE_WRITE, &bindings_.remote_write}};
  for (const auto& [flag, binding] : events) {
    if ((flags & flag) && binding->cntr != nullptr) {
      return fail(FI_EINVAL, "the endpoint already has a counter for that event");
    }
  }
  for (const auto& [flag, binding] : events) {
    if (flags & flag) binding->cntr = &cntr;
  }
  return {};
}

void EpContext::unbind_all() {
  bindings_ = {};
  fast_send_cq_ = fast_receive_cq_ = nullptr;
}

void EpContext::choose_fast_cqs() {
  fast_send_cq_ = bindings_.send.cntr == nullptr ? bindings_.send.queue : nullptr;
  fast_receive_cq_ = bindings_.receive.cntr == nullptr ? bindings_.receive.queue : nullptr;
}

bool EpContext::progress_pending_peers() {
  bool sent = false;
  for (size_t i = 0; i < pending_peers_.size();) {
    Peer& peer = *pending_peers_[i];
    sent |= peer.progress_pending();
    if (peer.has_pending()) {
      ++i;
      continue;
    }
    peer.on_unlisted();
    pending_peers_[i] = pending_peers_.back();
    pending_peers_.pop_back();
  }
  return sent;
}

size_t EpContext::pending_ctrl_count() const {
  size_t total = 0;
  for (const Peer* peer : pending_peers_) total += peer->pending_ctrl_count();
  return total;
}

Bytes EpContext::concatenate(Bytes first, Bytes second) {
  concatenated_.assign(first.begin(), first.end());
  concatenated_.insert(concatenated_.end(), second.begin(), second.end());
  return concatenated_;
}

}  // namespace xe::rdm
