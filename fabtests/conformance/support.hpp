// What the conformance tests share. They reach the driver only through Level Zero, so they run
// unchanged on any. Each test is a process of its own.
#pragma once

#include <sys/stat.h>

#include <optional>

#include "common/unique_fd.hpp"
#include "test/support.hpp"

// The driver's release, such as 2627 for 26.27. Level Zero has no call that tells it.
inline unsigned release() {
  const char* text = std::getenv("XE_CONFORMANCE_RELEASE");
  unsigned year = 0;
  unsigned week = 0;
  cr_assert(text && std::sscanf(text, "%u.%u", &year, &week) == 2,
            "set XE_CONFORMANCE_RELEASE to the driver's release, such as 26.27");
  return year * 100 + week;
}

inline void need_release(unsigned first, const char* feature) {
  if (release() < first) cr_skip_test("this release has no %s", feature);
}

inline ze_device_properties_t properties_of(ze_device_handle_t device) {
  auto found = described<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  ZE_APP_CALL(zeDeviceGetProperties, device, &found);
  return found;
}

inline bool is_battlemage() { return properties_of(devices().front()).deviceId >> 8 == 0xe2; }

inline void need_battlemage() {
  if (!is_battlemage()) cr_skip_test("only Battlemage pools, recycles and compresses");
}

inline void without_compression() {
  with("NEOReadDebugKeys", "1");
  with("RenderCompressedBuffersEnabled", "0");
}

inline bool is_known(const Gpu& gpu, const void* pointer) {
  return properties_of(gpu, pointer).type != ZE_MEMORY_TYPE_UNKNOWN;
}

inline uint64_t id_of(const Gpu& gpu, const void* pointer) {
  return properties_of(gpu, pointer).id;
}

inline ze_device_handle_t device_of(const Gpu& gpu, const void* pointer) {
  auto found =
      described<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  ze_device_handle_t device = nullptr;
  ZE_APP_CALL(zeMemGetAllocProperties, gpu.context(), pointer, &found, &device);
  return device;
}

inline ino_t inode_of(int fd) {
  struct stat status {};
  cr_assert_eq(fstat(fd, &status), 0);
  return status.st_ino;
}

// The first group of engines that copy and do not compute.
inline uint32_t copy_group(const Gpu& gpu) {
  std::vector groups(8, described<ze_command_queue_group_properties_t>(
                            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES));
  uint32_t count = groups.size();
  ZE_APP_CALL(zeDeviceGetCommandQueueGroupProperties, gpu.device(), &count, groups.data());
  for (uint32_t i = 0; i < count; ++i) {
    if (groups[i].flags == ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY) return i;
  }
  throw std::runtime_error("the device has no copy engine");
}

using Extent = std::pair<const void*, size_t>;

inline std::optional<Extent> range_of(const Gpu& gpu, const void* pointer) {
  void* base = nullptr;
  size_t size = 0;
  if (zeMemGetAddressRange(gpu.context(), pointer, &base, &size) != 0) return std::nullopt;
  return Extent(base, size);
}

// An IPC handle, and the two fields of its private layout that the provider reads.
struct Handle {
  Handle(const Gpu& gpu, const void* pointer) : context(gpu.context()) {
    ZE_APP_CALL(zeMemGetIpcHandle, context, pointer, &raw);
    std::memcpy(&fd, raw.data, sizeof fd);
    std::memcpy(&offset, raw.data + 8, sizeof offset);
  }

  ze_result_t put() const {
    return newer<ze_result_t(ze_context_handle_t, ze_ipc_mem_handle_t)>("zeMemPutIpcHandle")(
        context, raw);
  }

  ze_context_handle_t context;
  ze_ipc_mem_handle_t raw{};
  int fd = -1;
  uint64_t offset = 0;
};

inline void need_put() { need_release(2317, "zeMemPutIpcHandle"); }

// A CPU mapping of a whole dma-buf. It shows what a NIC would see.
class View {
 public:
  explicit View(int fd)
      : size_(size_of_dmabuf(fd)),
        data_(static_cast<uint8_t*>(
            mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0))) {
    cr_assert_neq(data_, MAP_FAILED);
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { munmap(data_, size_); }

  bool shows(const Bytes& bytes, size_t offset = 0) const {
    return offset + bytes.size() <= size_ && std::equal(bytes.begin(), bytes.end(), data_ + offset);
  }
  void write(const Bytes& bytes) const { std::copy(bytes.begin(), bytes.end(), data_); }

 private:
  size_t size_;
  uint8_t* data_;
};

inline Memory allocate_with(const Gpu& gpu, size_t size, const void* chain) {
  auto descriptor = described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  descriptor.pNext = chain;
  void* pointer = nullptr;
  ZE_APP_CALL(zeMemAllocDevice, gpu.context(), &descriptor, size, 0, gpu.device(), &pointer);
  return Memory(static_cast<uint8_t*>(pointer), Free{gpu.context()});
}

inline void free_deferred(const Gpu& gpu, Memory memory) {
  auto policy = described<ze_memory_free_ext_desc_t>(ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC);
  policy.freePolicy = ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE;
  ZE_APP_CALL(zeMemFreeExt, gpu.context(), &policy, memory.release());
}

// Counts the calls of a callback given to zexMemFreeRegisterCallbackExt. Must outlive the memory.
struct FreeCounter {
  static auto* registrar() {
    return extension<ze_result_t(ze_context_handle_t, void*, void*)>(
        "zexMemFreeRegisterCallbackExt");
  }

  void watch(const Gpu& gpu, void* pointer) {
    need_release(2540, "free callback");
    struct {
      ze_base_desc_t header;
      void (*function)(void*);
      void* data;
    } callback{{}, [](void* data) { ++*static_cast<int*>(data); }, &calls};
    ZE_APP_CALL(registrar(), gpu.context(), &callback, pointer);
  }

  int calls = 0;
};
