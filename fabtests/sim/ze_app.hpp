// Plays the application in tests: owns a context, allocates, uploads and downloads. It works on any
// Level Zero driver; only sim() and what uses it need the simulated one. Link with -lze_loader.
// Failures throw std::runtime_error.
#pragma once

#include <level_zero/ze_api.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "xe_sim.h"

namespace ze_app {

inline void check(ze_result_t result, const char* call) {
  if (result == ZE_RESULT_SUCCESS) return;
  char text[96];
  std::snprintf(text, sizeof text, "%s failed with 0x%x", call, result);
  throw std::runtime_error(text);
}

#define ZE_APP_CALL(function, ...) ::ze_app::check(function(__VA_ARGS__), #function)

// A zeroed descriptor or property structure of the given type.
template <class T>
T described(ze_structure_type_t type) {
  T value{};
  value.stype = type;
  return value;
}

// The first driver. Initialises Level Zero, which reads the environment then and not again.
inline ze_driver_handle_t driver() {
  static auto* const first = [] {
    ZE_APP_CALL(zeInit, ZE_INIT_FLAG_GPU_ONLY);
    uint32_t count = 1;
    ze_driver_handle_t handle = nullptr;
    ZE_APP_CALL(zeDriverGet, &count, &handle);
    return handle;
  }();
  return first;
}

inline std::vector<ze_device_handle_t> devices() {
  uint32_t count = 0;
  ZE_APP_CALL(zeDeviceGet, driver(), &count, nullptr);
  std::vector<ze_device_handle_t> all(count);
  ZE_APP_CALL(zeDeviceGet, driver(), &count, all.data());
  return all;
}

inline const xe_sim_control& sim() {
  static const auto* const table = [] {
    void* address = nullptr;
    ZE_APP_CALL(zeDriverGetExtensionFunctionAddress, driver(), XE_SIM_CONTROL, &address);
    return static_cast<const xe_sim_control*>(address);
  }();
  return *table;
}

inline xe_sim_counts counts() {
  xe_sim_counts now{};
  sim().read(&now);
  return now;
}

// Everything that has crossed between device and host, by copy, kernel or CPU mapping.
inline uint64_t bytes_through_host(const xe_sim_counts& now = counts()) {
  return now.device_to_host_bytes + now.host_to_device_bytes + now.kernel_host_bytes +
         now.mapped_bytes;
}

struct Free {
  ze_context_handle_t context = nullptr;
  void operator()(uint8_t* pointer) const { zeMemFree(context, pointer); }
};

// Must not outlive its Gpu.
using Memory = std::unique_ptr<uint8_t, Free>;

enum class Kind { device, exportable, host, shared };

// One device, with a context of its own and a blocking command list. One thread at a time.
class Gpu {
 public:
  explicit Gpu(size_t index = 0) : Gpu(devices().at(index)) {}
  explicit Gpu(ze_device_handle_t device) : device_(device) {
    auto context = described<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    ZE_APP_CALL(zeContextCreate, driver(), &context, &context_);
    auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    queue.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    ZE_APP_CALL(zeCommandListCreateImmediate, context_, device_, &queue, &list_);
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    zeCommandListDestroy(list_);
    zeContextDestroy(context_);
  }

  ze_device_handle_t device() const { return device_; }
  ze_context_handle_t context() const { return context_; }
  ze_command_list_handle_t list() const { return list_; }

  Memory alloc(size_t size, Kind kind = Kind::device) const {
    auto on_device = described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    auto on_host = described<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    auto exported =
        described<ze_external_memory_export_desc_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
    exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    if (kind == Kind::exportable) on_device.pNext = &exported;
    void* pointer = nullptr;
    if (kind == Kind::host) {
      ZE_APP_CALL(zeMemAllocHost, context_, &on_host, size, 0, &pointer);
    } else if (kind == Kind::shared) {
      ZE_APP_CALL(zeMemAllocShared, context_, &on_device, &on_host, size, 0, device_, &pointer);
    } else {
      ZE_APP_CALL(zeMemAllocDevice, context_, &on_device, size, 0, device_, &pointer);
    }
    return Memory(static_cast<uint8_t*>(pointer), Free{context_});
  }

  // These take any kind of memory and return when the bytes are there. The simulator counts them
  // like any other copy, so reset its counts after uploading and read them before downloading.
  void copy(void* to, const void* from, size_t size) const {
    if (size == 0) return;
    ZE_APP_CALL(zeCommandListAppendMemoryCopy, list_, to, from, size, nullptr, 0, nullptr);
  }
  void fill(void* to, uint8_t value, size_t size) const {
    ZE_APP_CALL(zeCommandListAppendMemoryFill, list_, to, &value, 1, size, nullptr, 0, nullptr);
  }
  template <class T>
  void upload(void* to, const std::vector<T>& values) const {
    copy(to, values.data(), values.size() * sizeof(T));
  }
  template <class T = uint8_t>
  std::vector<T> download(const void* from, size_t count) const {
    std::vector<T> values(count);
    copy(values.data(), from, count * sizeof(T));
    return values;
  }

 private:
  ze_device_handle_t device_;
  ze_context_handle_t context_ = nullptr;
  ze_command_list_handle_t list_ = nullptr;
};

// Device memory with no address. It must outlive its mappings, and can have only one at a time.
// Sizes and offsets are multiples of 64 KiB, or of 2 MiB from that size on.
class PhysicalMemory {
 public:
  PhysicalMemory(const Gpu& gpu, size_t size) : handle_(nullptr, Destroy{gpu.context()}) {
    auto descriptor = described<ze_physical_mem_desc_t>(ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
    descriptor.size = size;
    ze_physical_mem_handle_t handle = nullptr;
    ZE_APP_CALL(zePhysicalMemCreate, gpu.context(), gpu.device(), &descriptor, &handle);
    handle_.reset(handle);
  }

  ze_physical_mem_handle_t handle() const { return handle_.get(); }

 private:
  struct Destroy {
    ze_context_handle_t context;
    void operator()(ze_physical_mem_handle_t handle) const {
      zePhysicalMemDestroy(context, handle);
    }
  };

  std::unique_ptr<_ze_physical_mem_handle_t, Destroy> handle_;
};

// Reserved addresses. Declare it after its physical memory, so that it is unmapped first.
// `at` is an offset in the range.
class VirtualRange {
 public:
  VirtualRange(const Gpu& gpu, size_t size) : context_(gpu.context()), size_(size) {
    void* first = nullptr;
    ZE_APP_CALL(zeVirtualMemReserve, context_, nullptr, size, &first);
    data_ = static_cast<uint8_t*>(first);
  }
  VirtualRange(const VirtualRange&) = delete;
  VirtualRange& operator=(const VirtualRange&) = delete;
  ~VirtualRange() {
    for (const auto& [at, size] : mapped_) zeVirtualMemUnmap(context_, data_ + at, size);
    zeVirtualMemFree(context_, data_, size_);
  }

  uint8_t* data() const { return data_; }

  void map(size_t at, size_t size, const PhysicalMemory& physical, size_t physical_offset = 0) {
    ZE_APP_CALL(zeVirtualMemMap, context_, data_ + at, size, physical.handle(), physical_offset,
                ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
    mapped_[at] = size;
  }

  // Unmaps each mapping that starts in the range by itself, as older drivers need.
  void unmap(size_t at, size_t size) {
    for (auto next = mapped_.lower_bound(at); next != mapped_.end() && next->first - at < size;) {
      ZE_APP_CALL(zeVirtualMemUnmap, context_, data_ + next->first, next->second);
      next = mapped_.erase(next);
    }
  }

 private:
  ze_context_handle_t context_;
  size_t size_;
  uint8_t* data_ = nullptr;
  std::map<size_t, size_t> mapped_;  // Sizes, by offset.
};

// `next` is an extension for the driver to fill too.
inline ze_memory_allocation_properties_t properties_of(const Gpu& gpu, const void* pointer,
                                                       void* next = nullptr) {
  auto found =
      described<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  found.pNext = next;
  ZE_APP_CALL(zeMemGetAllocProperties, gpu.context(), pointer, &found, nullptr);
  return found;
}

// The dma-buf behind an allocation. The descriptor stays the driver's, unless that is an old one.
inline int export_fd(const Gpu& gpu, const void* pointer) {
  auto exported =
      described<ze_external_memory_export_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
  exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  properties_of(gpu, pointer, &exported);
  return exported.fd;
}

// Bytes that differ by seed and by position, so that a misplaced or stale one shows.
inline std::vector<uint8_t> pattern(size_t size, uint32_t seed) {
  std::vector<uint8_t> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = ((i + seed * 0x10001ULL) * 0x9e3779b97f4a7c15) >> 56;
  return bytes;
}

}  // namespace ze_app
