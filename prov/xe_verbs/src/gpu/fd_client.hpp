// Fetches descriptors from another process's descriptor server.
#pragma once

#include <cstdint>
#include <vector>

#include "common/unique_fd.hpp"
#include "gpu/fd_server.hpp"

namespace xe::gpu {

struct FdReply {
  std::vector<UniqueFd> descriptors;  // There is at least one.
  uint32_t probe_slot = 0;            // The part of the owner's probe buffer that we may write.
};

// Asks for the descriptors that `fd_key` names. It never blocks, and fails with FI_EAGAIN until the
// reply has come. If `on_revoked` is given, the owner tells us when it destroys the FdExport.
Result<FdReply> fetch_fds(const FdKey& fd_key, OnRevoked on_revoked = nullptr);

// Whether fetches hold descriptors while they wait for their replies.
bool has_pending_fetches();

}  // namespace xe::gpu
