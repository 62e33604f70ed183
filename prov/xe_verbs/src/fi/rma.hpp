// The slow path of fi_rma, which the MPI glue's endpoint uses too.
#pragma once

#include "fi/posting.hpp"
#include "rdm/rma_call.hpp"

namespace xe::fi {

// The most remote ranges that one call may have.
constexpr size_t kMaxRmaRanges = 256;

// Starts a read or write of `buffers`, which fill the remote ranges in order. It shortens `targets`
// to fit the buffers. The caller holds the lock.
Status start_rma(Endpoint& endpoint, fi_addr_t number, const rdm::RmaCall& call,
                 std::span<wire::Target> targets, Buffers buffers);

}  // namespace xe::fi
