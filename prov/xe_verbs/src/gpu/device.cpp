// Finds the drivers and their GPUs, once.
#include "gpu/device.hpp"

#include <cstdlib>
#include <deque>
#include <mutex>
#include <vector>

#include "gpu/command_queues.hpp"
#include "gpu/describe.hpp"
#include "gpu/driver.hpp"
#include "gpu/query_pointer.hpp"
#include "util/log.hpp"

namespace xe::gpu {
namespace {

using DriverHandles = std::vector<ze_driver_handle_t>;
using DeviceHandles = std::vector<ze_device_handle_t>;

std::string affinity_mask() {
  const char* mask = std::getenv("ZE_AFFINITY_MASK");
  return mask != nullptr ? mask : "";
}

Result<DriverHandles> start_drivers() {
  // This is ze_init_driver_type_desc_t, which older headers lack. The flag asks for GPUs.
  struct {
    uint32_t stype = 0x00020021;
    const void* next = nullptr;
    uint32_t flags = 1;
  } gpus;
  auto listed = list_all<DriverHandles>(nullptr, [&](uint32_t* count, ze_driver_handle_t* items) {
    return XE_ZE(zeInitDrivers, count, items, &gpus);
  });
  if (listed && !listed->empty()) return listed;

  // Older loaders keep the first caller's flags, so ours must not narrow the application's.
  if (auto started = XE_ZE(zeInit, 0); !started) return fail(started);
  return list_all<DriverHandles>(nullptr, [](uint32_t* count, ze_driver_handle_t* items) {
    return XE_ZE(zeDriverGet, count, items);
  });
}

template <class Function>
void find_extension(const Driver& driver, const char* name, Function*& function) {
  void* address = nullptr;
  if (XE_ZE(zeDriverGetExtensionFunctionAddress, driver.handle, name, &address)) {
    function = reinterpret_cast<Function*>(address);
  }
}

// Returns the driver's own handle behind one of the loader's, or null.
template <class Handle>
Handle unwrap(zel_handle_type_t type, Handle handle) {
  void* native = nullptr;
  if (!XE_ZE(zelLoaderTranslateHandle, type, handle, &native)) return nullptr;
  return static_cast<Handle>(native);
}

void find_extensions(Driver& driver) {
  driver.native_handle = unwrap(ZEL_HANDLE_DRIVER, driver.handle);
  driver.native_context = unwrap(ZEL_HANDLE_CONTEXT, driver.context);
  if (driver.native_handle == nullptr || driver.native_context == nullptr) return;
  find_extension(driver, "zeIntelMemMapDeviceMemToHost", driver.map_to_host);
  find_extension(driver, "zexDriverImportExternalPointer", driver.pin_host);
  find_extension(driver, "zexDriverReleaseImportedPointer", driver.unpin_host);
}

// The drivers and devices of this process. Only `unlisted` changes after construction.
class Machine {
 public:
  Machine() {
    const Status found = discover();
    if (!found) absence = found.error().cause;
    if (found && listed.empty()) absence = "Level Zero lists no GPU";
    if (listed.empty()) log_info("every pointer is host memory: {}", absence);
  }

  std::vector<Driver*> drivers;
  std::vector<Device*> listed;
  std::deque<Device> all;  // Sub-devices too.
  std::string absence;
  const std::string mask = affinity_mask();

  // These devices own memory though zeDeviceGet does not list them. They are the cards of the
  // COMBINED hierarchy.
  std::mutex unlisted_mutex;
  std::deque<Device> unlisted;

 private:
  Status discover() {
    if (auto opened = open_level_zero(); !opened) return opened;
    const auto handles = start_drivers();
    if (!handles) return fail(handles);
    Status outcome;
    for (ze_driver_handle_t handle : *handles) {
      if (auto added = add_driver(handle); !added) {
        tell_user("cannot use a Level Zero driver, or its GPUs' memory: " + added.error().cause);
        outcome = added;
      }
    }
    stop_calls_at_exit();
    return listed.empty() ? outcome : Status();
  }

  Status add_driver(ze_driver_handle_t handle) {
    const auto handles =
        list_all<DeviceHandles>(nullptr, [&](uint32_t* count, ze_device_handle_t* items) {
          return XE_ZE(zeDeviceGet, handle, count, items);
        });
    if (!handles) return fail(handles);

    Driver& driver = owned_drivers_.emplace_back();
    driver.handle = handle;
    for (ze_device_handle_t device_handle : *handles) {
      auto info = describe_device(device_handle);
      if (!info && info.error().code == FI_ENODEV) continue;
      if (!info) return fail(info);
      if (driver.context == nullptr) {
        if (auto opened = open(driver); !opened) return opened;
      }
      listed.push_back(&add_device(driver, device_handle, nullptr, std::move(*info)));
      if (driver.first_device == nullptr) driver.first_device = listed.back();
    }
    return {};
  }

  Status open(Driver& driver) {
    const auto context = described<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    if (auto made = XE_ZE(zeContextCreate, driver.handle, &context, &driver.context); !made) {
      return made;
    }
    auto properties = described<ze_driver_properties_t>(ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
    if (XE_ZE(zeDriverGetProperties, driver.handle, &properties)) {
      driver.version = properties.driverVersion;
    }
    find_extensions(driver);
    drivers.push_back(&driver);
    return {};
  }

  Device& add_device(Driver& driver, ze_device_handle_t handle, Device* parent, DeviceInfo info) {
    Device& device = all.emplace_back(driver, handle, parent, std::move(info));
    const auto children =
        list_all<DeviceHandles>(nullptr, [&](uint32_t* count, ze_device_handle_t* items) {
          return XE_ZE(zeDeviceGetSubDevices, handle, count, items);
        });
    for (ze_device_handle_t child : children.value_or(DeviceHandles())) {
      if (auto child_info = describe_device(child)) {
        add_device(driver, child, &device, std::move(*child_info));
      }
    }
    return device;
  }

  std::deque<Driver> owned_drivers_;
};

// It is never destroyed, because the driver may be gone by then. The kernel frees what it held.
Machine& machine() {
  static Machine& instance = *new Machine;
  return instance;
}

}  // namespace

Device::Device(Driver& driver, void* handle, Device* parent, DeviceInfo info)
    : driver_(driver),
      handle_(handle),
      parent_(parent),
      info_(std::move(info)),
      queues_(std::make_unique<CommandQueues>(*this)) {
  if (parent != nullptr && parent->first_child_ == nullptr) parent->first_child_ = this;
}

Device::~Device() = default;

Result<Device*> Driver::device_for(ze_device_handle_t device) {
  if (device == nullptr) return first_device;
  if (Device* known = device_of_handle(device)) return known;
  const std::lock_guard lock(machine().unlisted_mutex);
  for (Device& known : machine().unlisted) {
    if (known.handle() == device) return &known;
  }
  auto info = describe_device(device);
  if (!info) return fail(info);
  return &machine().unlisted.emplace_back(*this, device, nullptr, std::move(*info));
}

bool present() { return !machine().listed.empty(); }
std::span<Driver* const> drivers() { return machine().drivers; }
std::span<Device* const> devices() { return machine().listed; }
const std::string& absence_reason() { return machine().absence; }

Device* device_of_handle(const void* handle) {
  for (Device& device : machine().all) {
    if (device.handle() == handle) return &device;
  }
  return nullptr;
}

Device* device_of_uuid(const Uuid& uuid) {
  for (Device& device : machine().all) {
    if (device.info().uuid == uuid) return &device;
  }
  return nullptr;
}

void warn_of_late_mask() {
  static constinit std::atomic<bool> warned{false};
  if (affinity_mask() == machine().mask || warned.exchange(true)) return;
  log_warn(
      "ZE_AFFINITY_MASK changed after Level Zero had started, to no effect: set it before "
      "MPI_Init or fi_getinfo");
}

}  // namespace xe::gpu
