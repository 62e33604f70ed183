// The MRs through which peers access a registered region directly. Unlike those of the caches, each
// covers exactly its region, may allow remote writes, and ends when the region is closed.
#pragma once

#include "transport/ib/iface.hpp"
#include "transport/rma.hpp"

namespace xe::ib {

// Describes the region with an rkey for each rail from `first_rail` on, up to one that cannot
// register it. The MRs are made once, and kept in `region`.
Result<wire::RemoteBuffer> expose_region(transport::ExposedRegion& region, const Iface& iface,
                                         size_t first_rail);

}  // namespace xe::ib
