// The target's side of grants: it tells peers how to access a region directly, and takes that back
// when the region is closed. Each endpoint has one.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "rdm/awaited_peer.hpp"
#include "rdm/regions.hpp"

namespace xe::rdm {

class Grantor {
 public:
  // Answers a validated request for a grant.
  void serve(Peer& peer, const wire::Header& header, Bytes offer);

  // Ends the grants for the region that has this key.
  void revoke(uint64_t key, const Region& region);
  // Ends the grants for every region. Peers may ask for new ones.
  void revoke_each(const Regions& regions);
  // Ends all grants, for an endpoint that is closing. Peers learn of it when the channel ends.
  void revoke_all();
  // Returns whether every peer has stopped using what was revoked. It becomes true by polling.
  bool is_settled();

 private:
  struct Revocation {
    transport::RmaChannel* channel;
    uint64_t number;
    AwaitedPeer::Wait wait;
  };

  void start_revocation(Peer& peer);

  // The peers that have an answer for each key, be it a grant or a refusal.
  std::unordered_map<uint64_t, std::unordered_set<Peer*>> holders_;
  std::vector<Revocation> revocations_;
  bool closing_ = false;
};

}  // namespace xe::rdm
