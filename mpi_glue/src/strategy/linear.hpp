// The strategy for collectives that MPICH runs as one message to each peer, straight from and to
// the application's blocks. The glue copies the rank's own block, and packs others on their device.
#pragma once

#include "strategy/staging.hpp"

namespace xe::glue {

struct Side {
  // Nothing of the side is significant at this rank.
  Side() = default;
  // Block i goes to or comes from ranks[i].
  Side(const Blocks& side, std::vector<int> ranks);

  const Blocks* blocks = nullptr;
  std::vector<int> peers;
  Pieces pieces;
};

// False, with nothing planned, if the device blocks have to be staged instead. `rank` is at most
// once among each side's peers.
bool exchange_linearly(Call& call, const Side& out, const Side& in, int rank);

}  // namespace xe::glue
