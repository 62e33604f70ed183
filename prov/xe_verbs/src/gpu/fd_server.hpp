// The descriptor server. It passes descriptors (SCM_RIGHTS) to processes of the same user that know
// a secret. It runs on the async thread, so a peer needs neither ptrace rights nor our progress.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/error.hpp"
#include "gpu/idle_cache.hpp"

namespace xe::gpu {

// What a peer needs in order to fetch an FdExport's descriptors.
struct FdKey {
  uint64_t socket = 0;  // The name of the exporting process's socket.
  uint64_t secret = 0;
};

// Makes descriptors available to peers. Destroying it revokes them from those that fetched them.
class FdExport {
 public:
  // The descriptors must stay open while `owner` lives.
  static Result<std::shared_ptr<FdExport>> make(const std::shared_ptr<Cached>& owner,
                                                std::vector<int> descriptors);

  explicit FdExport(const FdKey& fd_key) : fd_key_(fd_key) {}
  FdExport(const FdExport&) = delete;
  FdExport& operator=(const FdExport&) = delete;
  ~FdExport();

  const FdKey& fd_key() const { return fd_key_; }

 private:
  FdKey fd_key_;
};

// Whether the key is one of this process's own, whose memory needs no import.
bool exported_here(const FdKey& fd_key);

// Returns the `owner` that a key of this process was made for.
Result<std::shared_ptr<Cached>> exported_object(const FdKey& fd_key);

// The failure for a secret that the server does not know.
Failure not_exported();

// Drops what was made from an export's descriptors. It runs on a thread that may block.
using OnRevoked = void (*)(uint64_t secret);

// Starts the server if need be, and returns the name of its socket, to which owners send their
// revocations. A process has one `on_revoked`.
Result<uint64_t> listen_for_revocations(OnRevoked on_revoked);

}  // namespace xe::gpu
