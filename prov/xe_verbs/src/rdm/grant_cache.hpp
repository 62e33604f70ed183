// The initiator's side of grants: what it knows of one peer's regions, and its requests to know
// more. grantor.hpp has the target's side.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "transport/rma.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

class Peer;

// The target's answer about one key.
struct Grant {
  // Whether the access may be direct. One that the target would refuse is not, so that it gets the
  // target's own error.
  bool covers(const wire::Target& target, uint64_t right) const {
    const uint64_t offset = target.address - base;
    return (rights & right) != 0 && offset <= size && target.size <= size - offset;
  }

  uint64_t key = 0;
  uint64_t base = 0;
  uint64_t size = 0;
  uint64_t rights = 0;   // As in wire::Grant. It becomes zero when the grant is revoked.
  uint64_t counted = 0;  // As in wire::Grant.
  std::unique_ptr<transport::RemoteRegion> region;
  std::string refusal;  // Why a valid access that it does not cover takes the software path.
};

class GrantCache {
 public:
  // Returns the answer for `key`. If there is none yet, it asks the peer and returns null.
  std::shared_ptr<Grant> find_or_request(Peer& peer, uint64_t key);
  // The fast path: returns the answer if there is one.
  const Grant* find(uint64_t key) {
    return last_ != nullptr && last_->key == key ? last_ : look_up(key);
  }
  const Grant* last_used() const { return last_; }

  // These handle validated packets, and return false if the packet is not allowed.
  bool on_grant(Peer& peer, const wire::Header& header, Bytes payload);
  bool on_revoke(Peer& peer, const wire::Header& header);

  // Drops every answer, because the peer is lost.
  void clear();

 private:
  const Grant* look_up(uint64_t key);
  void forget(uint64_t key);
  void refuse_all(std::string why);

  const Grant* last_ = nullptr;
  std::unordered_map<uint64_t, std::shared_ptr<Grant>> by_key_;
  // Operations start in order, so one request at a time is enough.
  std::optional<uint64_t> requested_;
  std::shared_ptr<Grant> for_one_access_;
  std::shared_ptr<Grant> for_every_region_;
};

}  // namespace xe::rdm
