// Tells the processes that imported an offer that it has ended. An import keeps its memory
// allocated, so freed memory comes back only when every importer has let go.
#pragma once

#include <cstdint>

namespace xe::gpu {

// What a connection to a process's offer socket carries. A request of the secret alone is a fetch.
struct OfferRequest {
  enum class Kind : uint64_t { fetch, revoke };

  uint64_t secret = 0;
  Kind kind = Kind::fetch;
  uint64_t importer = 0;  // For a fetch: the socket that a revocation goes to, or zero for none.
};

// Never blocks. If the importer cannot be told, its import expires as an idle one does.
void revoke(uint64_t importer, uint64_t secret) noexcept;

// Returns when the importers have acted on every revocation so far. One that takes more than a
// second, as a stopped process does, is not awaited again until it has been heard from.
void await_revocations();

void heard_from(uint64_t importer);

}  // namespace xe::gpu
