// Tells the processes that imported an FdExport that it has been destroyed. An import keeps its
// memory allocated, so freed memory comes back only when every importer has dropped it.
#pragma once

#include <cstdint>

namespace xe::gpu {

// The request that a connection to a descriptor server carries. A request of the secret alone is a
// fetch.
struct FdRequest {
  enum class Kind : uint64_t { fetch, revoke };

  // Revoking this secret drops nothing. The owner sends it to wait for its earlier revocations.
  static constexpr uint64_t kBarrier = 0;

  uint64_t secret = 0;
  Kind kind = Kind::fetch;
  // In a fetch, this names the socket that a revocation goes to, or is zero.
  uint64_t importer = 0;
};

// Sends one revocation without blocking. If the importer cannot be told, its import expires as an
// idle one does.
void revoke(uint64_t importer, uint64_t secret) noexcept;

// Returns when the importers have acted on every revocation so far. One that takes more than a
// second, as a stopped process does, is not awaited again until it has been heard from.
void await_revocations();

void heard_from(uint64_t importer);

}  // namespace xe::gpu
