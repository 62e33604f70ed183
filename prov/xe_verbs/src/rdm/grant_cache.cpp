// Requests grants, and keeps them until they are revoked.
#include "rdm/grant_cache.hpp"

#include "rdm/peer.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {

const Grant* GrantCache::look_up(uint64_t key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : last_ = found->second.get();
}

std::shared_ptr<Grant> GrantCache::find_or_request(Peer& peer, uint64_t key) {
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    const auto& region = found->second->region;
    if (!region || !region->is_stale()) return found->second;
    forget(key);
  }
  if (for_one_access_ && for_one_access_->key == key) return std::exchange(for_one_access_, {});
  if (for_every_region_ || requested_) return for_every_region_;

  transport::RmaChannel* rma = peer.channel()->rma();
  if (settings().checksum || rma == nullptr) {
    refuse_all(rma == nullptr ? "the transport has no direct RMA"
                              : std::string(text_of(StagingReason::checksum_on)));
  } else if (const auto offer = rma->offer_rma()) {
    requested_ = key;
    peer.send_ctrl({.type = wire::Type::grant_request, .tag = key}, {}, *offer);
  } else if (offer.error().code != FI_EAGAIN) {
    refuse_all(offer.error().cause);
  }
  return for_every_region_;
}

bool GrantCache::on_grant(Peer& peer, const wire::Header& header, Bytes payload) {
  if (std::exchange(requested_, {}) != header.tag) return false;
  const auto answer = take<wire::Grant>(payload).value_or(wire::Grant{});
  std::string refusal = wire::carried_text(payload.subspan(answer.answer_size));
  transport::RmaChannel& rma = *peer.channel()->rma();
  const Status connected = rma.connect_rma(payload.first(answer.answer_size));
  if (answer.scope == wire::Grant::every_region || !connected) {
    refuse_all(answer.scope == wire::Grant::every_region ? refusal : connected.error().cause);
    return true;
  }
  auto grant = std::make_shared<Grant>(Grant{header.tag, answer.base, answer.buffer.size, 0,
                                             answer.counted, nullptr, std::move(refusal)});
  if (answer.scope == wire::Grant::one_access) {
    for_one_access_ = std::move(grant);
    return true;
  }
  if (answer.rights != 0 && answer.buffer.on_device && settings().staging == Staging::always) {
    grant->refusal = text_of(StagingReason::forced);
  } else if (answer.rights != 0) {
    if (auto region = rma.open_region(answer.buffer, peer.ep().rma_ordering(), peer)) {
      grant->rights = answer.rights;
      grant->region = std::move(*region);
    } else {
      grant->refusal = region.error().cause;
    }
  }
  forget(header.tag);
  by_key_.emplace(header.tag, std::move(grant));
  return true;
}

bool GrantCache::on_revoke(Peer& peer, const wire::Header& header) {
  transport::RmaChannel* rma = peer.channel()->rma();
  if (rma == nullptr) return false;
  forget(header.tag);
  rma->note_revocation();
  return true;
}

// An operation in progress may still hold the grant, and finds that it has no rights left.
void GrantCache::forget(uint64_t key) {
  const auto node = by_key_.extract(key);
  if (node.empty()) return;
  last_ = nullptr;
  node.mapped()->rights = 0;
  node.mapped()->region.reset();
  node.mapped()->refusal = "the grant ended during the access";
}

void GrantCache::clear() {
  while (!by_key_.empty()) forget(by_key_.begin()->first);
}

void GrantCache::refuse_all(std::string why) {
  for_every_region_ = std::make_shared<Grant>();
  for_every_region_->refusal = std::move(why);
}

}  // namespace xe::rdm
