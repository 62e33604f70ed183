// The simulated machine: drivers, cards and tiles, as the hierarchy and the affinity mask show
// them.
#pragma once

#include <vector>

#include "core/objects.hpp"
#include "core/settings.hpp"

namespace xe::sim {

struct Driver;

struct Device : Object {
  using Handle = ze_device_handle_t;
  static constexpr const char* kNoun = "device";

  Driver* driver = nullptr;
  unsigned card = 0;  // Unaffected by the mask, so the same in every process.
  PciAddress pci{};
  int tile = -1;       // Negative for a whole card.
  unsigned tiles = 1;  // Above one, allocations are split among them.
  bool is_subdevice = false;
  Device* parent = nullptr;
  std::vector<Device*> subdevices;

  unsigned queue_groups() const;
  static unsigned queues_in(unsigned group) { return group == 2 ? 7 : 1; }
};

// One product family's driver, and which behaviours its release has.
struct Driver : Object {
  using Handle = ze_driver_handle_t;
  static constexpr const char* kNoun = "driver";

  bool xe2 = false;
  unsigned release = 0;
  bool pools = false;
  bool recycles = false;
  bool compresses = false;
  std::vector<Device*> devices;

  bool replays_copies() const { return release < 2249; }
  bool has_virtual_memory() const { return release >= 2305; }
  bool counts_gem_handles() const { return release >= 2309; }
  bool counts_exports() const { return release >= 2317; }
  bool has_device_status() const { return release >= 2326; }
  bool imports_have_ids() const { return release >= 2330; }
  bool status_shows_loss() const { return release >= 2330; }
  bool repeats_ids() const { return release >= 2352 && release < 2431; }
  bool mappings_have_a_type() const { return release >= 2531; }
  bool has_free_callback() const { return release >= 2540; }
  bool maps_to_host() const { return release >= 2601; }
  bool opaque_handles() const { return release >= (xe2 ? 2609U : 2631U); }
  bool import_consumes_fd() const { return release >= 2614; }
  bool export_decompresses() const { return release >= 2609 && settings().decompression; }
  bool honours_replaced_fd() const { return release >= 2618; }
  bool maps_at_offsets() const { return release >= 2627; }
  bool unmaps_ranges() const { return release >= 2627; }
  bool handles_have_physical_offset() const { return release > 2631; }
  bool honours_uncompressed_hint() const { return release > 2631; }
  size_t largest_pool() const { return release == 2627 ? 2 * kMiB : 16 * kMiB; }
};

inline unsigned Device::queue_groups() const { return driver->xe2 ? 2 : 3; }

struct Context : Object {
  using Handle = ze_context_handle_t;
  static constexpr const char* kNoun = "context";

  Driver* driver = nullptr;
};

// The drivers that have a visible device.
const std::vector<Driver*>& drivers();

}  // namespace xe::sim
