// Hands descriptors to other processes of the same user that know a secret.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/error.hpp"
#include "common/unique_fd.hpp"
#include "gpu/idle_cache.hpp"

namespace xe::gpu {

struct Ticket {
  uint64_t socket = 0;  // The offering process's.
  uint64_t secret = 0;
};

// The async thread answers for it until it is destroyed, which revokes it.
class Offer {
 public:
  // The descriptors must stay open while `owner` lives.
  static Result<std::shared_ptr<Offer>> make(const std::shared_ptr<Cached>& owner,
                                             std::vector<int> descriptors);

  explicit Offer(const Ticket& ticket) : ticket_(ticket) {}
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;
  ~Offer();

  const Ticket& ticket() const { return ticket_; }

 private:
  Ticket ticket_;
};

bool offered_here(const Ticket& ticket);

// The owner behind a ticket of this process.
Result<std::shared_ptr<Cached>> offered_owner(const Ticket& ticket);

struct Delivery {
  std::vector<UniqueFd> descriptors;  // At least one.
  uint32_t sample_slot = 0;
};

// Lets go of what was made from an offer's descriptors. It runs on a thread that may block.
using OnRevoked = void (*)(uint64_t secret);

// Never blocks: FI_EAGAIN until the answer has come. Any other failure's cause is a fixed phrase.
// With `on_revoked`, of which a process has one, the owner tells us when it ends the offer.
Result<Delivery> fetch_offer(const Ticket& ticket, OnRevoked on_revoked = nullptr);

}  // namespace xe::gpu
