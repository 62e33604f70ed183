// Whether one device can use another's memory. Drivers have claimed so and then failed, or copied
// wrong bytes, so it is tried on a buffer of known contents: the owner's sample.
#pragma once

#include <functional>

#include "common/error.hpp"
#include "gpu/allocation.hpp"
#include "gpu/device.hpp"

namespace xe::gpu {

// Lives as long as the process.
struct Sample {
  std::unique_ptr<Allocation> memory;
  UniqueFd dmabuf;
};

// Made on first use, which blocks for a few fills.
Result<const Sample*> sample_of(Device& owner);

// Picks the part of a sample that one trial may write to.
uint32_t next_sample_slot();

// Both try once for each pair of devices, and block meanwhile. A failure's cause is a fixed phrase.
Status check_peer_access(Device& user, Device& owner);
Status check_imported_access(Device& user, const Uuid& owner, int sample, uint32_t slot);

// The failure that the pair's trial ended in, if there was one.
Status known_peer_access(const Device& user, const Uuid& owner);

}  // namespace xe::gpu
