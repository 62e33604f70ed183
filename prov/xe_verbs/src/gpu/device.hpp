// The GPUs and tiles that this process sees.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace xe::gpu {

class Driver;
class CommandQueues;

// A device's UUID is the same in every process, whatever its ZE_AFFINITY_MASK.
using Uuid = std::array<uint8_t, 16>;

struct DeviceInfo {
  Uuid uuid{};
  std::string name;
  std::string pci_address;  // As in sysfs: 0000:3a:00.0. Tiles share their card's. May be empty.
  uint32_t pci_device_id = 0;
  uint64_t memory_size = 0;
  uint64_t largest_allocation = 0;
  uint64_t bar_size = 0;    // How much of its memory the CPU can reach. Zero if unknown.
  bool integrated = false;  // Its memory is the system's.
  bool fp64 = false;
  bool may_compress = false;  // The dma-buf of a default allocation may hold compressed bytes.

  bool small_bar() const { return bar_size != 0 && bar_size < memory_size; }
};

// A GPU, or one tile of it. It lives as long as the process.
class Device {
 public:
  Device(Driver& driver, void* handle, Device* parent, DeviceInfo info);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const DeviceInfo& info() const { return info_; }

  // Returns the card that this device is a tile of, or null.
  Device* parent() const { return parent_; }

  // Returns the first tile of a card that spreads its allocations over tiles, and otherwise this
  // device.
  Device& first_tile() { return first_child_ != nullptr ? first_child_->first_tile() : *this; }

  // These three are for the rest of gpu/.
  Driver& driver() const { return driver_; }
  void* handle() const { return handle_; }  // A ze_device_handle_t.
  CommandQueues& queues() const { return *queues_; }

 private:
  Driver& driver_;
  void* handle_;
  Device* parent_;
  Device* first_child_ = nullptr;
  DeviceInfo info_;
  std::unique_ptr<CommandQueues> queues_;
};

// Returns what zeDeviceGet lists, over all drivers and in their order. It is empty if present() is
// false.
std::span<Device* const> devices();

// Returns the device or tile behind an application's ze_device_handle_t, or null.
Device* device_of_handle(const void* handle);

// Returns the visible device or tile with this UUID, or null.
Device* device_of_uuid(const Uuid& uuid);

// Says why devices() is empty.
const std::string& absence_reason();

}  // namespace xe::gpu
