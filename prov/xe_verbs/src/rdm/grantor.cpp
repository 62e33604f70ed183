// Decides what to grant, and revokes it.
#include "rdm/grantor.hpp"

#include "rdm/peer.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {
namespace {

constexpr const char* kWritesOff = "FI_XE_VERBS_REMOTE_WRITE is off";

// Returns why no region of this endpoint can be granted, if that is so.
Status check_endpoint(const Peer& peer) {
  if (!peer.ep().domain().regions().are_backed()) {
    return fail(FI_EOPNOTSUPP, "the target's domain was opened without FI_MR_ALLOCATED");
  }
  if (settings().checksum) return fail(FI_EPERM, StagingReason::checksum_on);
  if (peer.channel()->rma() == nullptr) return fail(FI_ENOSYS, "the transport has no direct RMA");
  return {};
}

// Fills in the grant of a region. A failure is the reason for what it does not allow.
Status describe(Peer& peer, Region& region, wire::Grant& grant) {
  const auto exposed = peer.ep().domain().regions().expose(region);
  if (!exposed) return fail(exposed);
  if (!(*exposed)->readable && !(*exposed)->writable) return fail(FI_EPERM, "{}", kWritesOff);
  const auto buffer = peer.channel()->rma()->expose(**exposed);
  if (!buffer) return fail(buffer);
  const CompletionBindings& bindings = peer.ep().bindings();
  const bool counts_writes = bindings.remote_write.cntr != nullptr || region.writes != nullptr;
  grant.base = region.remote_base;
  grant.rights =
      ((*exposed)->readable ? FI_REMOTE_READ : 0) | ((*exposed)->writable ? FI_REMOTE_WRITE : 0);
  grant.counted = (bindings.remote_read.cntr != nullptr ? FI_REMOTE_READ : 0) |
                  (counts_writes ? FI_REMOTE_WRITE : 0);
  grant.buffer = *buffer;
  return settings().remote_write ? Status() : fail(FI_EPERM, "{}", kWritesOff);
}

}  // namespace

void Grantor::serve(Peer& peer, const wire::Header& header, Bytes offer) {
  wire::Grant grant;
  Status status = closing_ ? fail(FI_ESHUTDOWN, "the target is closing") : check_endpoint(peer);
  const auto answer = status.and_then([&] { return peer.channel()->rma()->accept_rma(offer); });
  if (!answer) {
    grant.scope = wire::Grant::every_region;
    status = fail(answer);
  } else if (Region* region = peer.ep().domain().regions().find(header.tag)) {
    holders_[header.tag].insert(&peer);
    status = describe(peer, *region, grant);
  } else {
    grant.scope = wire::Grant::one_access;
    status = fail(FI_EKEYREJECTED, "the region was registered after the access began");
  }
  transport::RmaSetup body = answer.value_or(transport::RmaSetup());
  grant.answer_size = body.size();
  body.insert(body.begin(), bytes_of(grant).begin(), bytes_of(grant).end());
  peer.send_ctrl({.type = wire::Type::grant, .tag = header.tag}, body,
                 status ? Bytes() : wire::text_payload(status.error().cause));
}

void Grantor::start_revocation(Peer& peer) {
  transport::RmaChannel& channel = *peer.channel()->rma();
  const uint64_t number = channel.revoke();
  if (!channel.has_stopped(number)) {
    revocations_.push_back({&channel, number, peer.awaited().wait()});
  }
}

void Grantor::revoke(uint64_t key, const Region& region) {
  const auto holders = holders_.extract(key);
  if (holders.empty()) return;
  for (Peer* peer : holders.mapped()) {
    start_revocation(*peer);
    peer->send_unprompted({.type = wire::Type::revoke, .tag = key});
    // The peer's import keeps device memory allocated until the peer has read this.
    if (peer->is_local() && region.exposed && !region.exposed->memory.on_host()) {
      peer->channel()->wake_peer();
    }
  }
}

void Grantor::revoke_each(const Regions& regions) {
  while (!holders_.empty()) {
    const uint64_t key = holders_.begin()->first;
    revoke(key, *regions.find(key));
  }
}

void Grantor::revoke_all() {
  closing_ = true;
  for (const auto& [key, peers] : std::exchange(holders_, {})) {
    for (Peer* peer : peers) start_revocation(*peer);
  }
}

bool Grantor::is_settled() {
  std::erase_if(revocations_, [](const Revocation& revocation) {
    return revocation.channel->has_stopped(revocation.number);
  });
  return revocations_.empty();
}

}  // namespace xe::rdm
