// Finds out whether one device can use another's memory (peer-to-peer access). Drivers have claimed
// so and then failed, or copied wrong bytes, so it is tried on a buffer of known contents.
#pragma once

#include <functional>

#include "common/error.hpp"
#include "gpu/device.hpp"
#include "gpu/owned_allocation.hpp"

namespace xe::gpu {

// The buffer that other devices probe. Each device has one, which lives as long as the process.
struct ProbeBuffer {
  std::unique_ptr<OwnedAllocation> memory;
  UniqueFd dmabuf;
};

// Returns the device's probe buffer. The first call makes it, and blocks for a few fills.
Result<const ProbeBuffer*> probe_buffer_of(Device& owner);

// Picks the slot of a probe buffer that one probe may write to, so that probes do not collide.
uint32_t next_probe_slot();

// These probe each pair of devices once, and block meanwhile. The first is for two devices of this
// process, and the second for another process's device.
Status check_peer_access(Device& user, Device& owner);
Status check_imported_access(Device& user, const Uuid& owner, int probe_buffer, uint32_t slot);

// Returns the failure that the pair's probe ended in, if there was one. It never probes.
Status known_peer_access(const Device& user, const Uuid& owner);

}  // namespace xe::gpu
