// What the probe and the rig's tests share. They use Level Zero alone, and none of the product.
#pragma once

#include <unistd.h>

#include <array>
#include <numeric>

#include "ze_app.hpp"

namespace xe::intel::test {

using ze_app::described;
using ze_app::Gpu;

// The handles below belong to their Gpu's context, and must not outlive it.
template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using List = Owned<ze_command_list_handle_t, zeCommandListDestroy>;

// An immediate list of the first group that only copies.
inline List copy_engine_of(const Gpu& gpu, ze_command_queue_mode_t mode) {
  uint32_t count = 0;
  ZE_APP_CALL(zeDeviceGetCommandQueueGroupProperties, gpu.device(), &count, nullptr);
  std::vector groups(count, described<ze_command_queue_group_properties_t>(
                                ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES));
  ZE_APP_CALL(zeDeviceGetCommandQueueGroupProperties, gpu.device(), &count, groups.data());
  auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  queue.mode = mode;
  while (groups.at(queue.ordinal).flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE) {
    ++queue.ordinal;
  }
  ze_command_list_handle_t list = nullptr;
  ZE_APP_CALL(zeCommandListCreateImmediate, gpu.context(), gpu.device(), &queue, &list);
  return List(list);
}

inline void copy_on(const List& list, void* to, const void* from, size_t size,
                    ze_event_handle_t done = nullptr) {
  ZE_APP_CALL(zeCommandListAppendMemoryCopy, list.get(), to, from, size, done, 0, nullptr);
}

// Some drivers close the descriptor that they are given, so it is a duplicate that is never closed.
inline ze_app::Memory import(const Gpu& gpu, int dmabuf, size_t size) {
  auto source =
      described<ze_external_memory_import_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  source.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  source.fd = dup(dmabuf);
  auto memory = described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  memory.pNext = &source;
  void* pointer = nullptr;
  ZE_APP_CALL(zeMemAllocDevice, gpu.context(), &memory, size, 0, gpu.device(), &pointer);
  return {static_cast<uint8_t*>(pointer), ze_app::Free{gpu.context()}};
}

#ifdef XE_HAVE_KERNELS
// The kernel of shuffle.cl, on kItems words.
class Shuffle {
 public:
  static constexpr uint32_t kItems = 64 * 1024;
  static constexpr size_t kBytes = kItems * sizeof(uint32_t);

  explicit Shuffle(const Gpu& gpu) : gpu_(gpu) {
    static constexpr uint32_t kSpirv[] = {
#include "fabtests/intel/test/shuffle.words"
    };
    auto source = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
    source.format = ZE_MODULE_FORMAT_IL_SPIRV;
    source.inputSize = sizeof kSpirv;
    source.pInputModule = reinterpret_cast<const uint8_t*>(kSpirv);
    ze_module_handle_t module = nullptr;
    ZE_APP_CALL(zeModuleCreate, gpu.context(), gpu.device(), &source, &module, nullptr);
    module_.reset(module);
    auto name = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    name.pKernelName = "shuffle";
    ze_kernel_handle_t kernel = nullptr;
    ZE_APP_CALL(zeKernelCreate, module, &name, &kernel);
    kernel_.reset(kernel);
  }

  // Returns when it has run.
  ze_result_t launch(void* to, const void* from) const {
    uint32_t index = 0;
    const auto pass = [&](const auto& value) {
      ZE_APP_CALL(zeKernelSetArgumentValue, kernel_.get(), index++, sizeof(decltype(value)),
                  &value);
    };
    pass(to);
    pass(from);
    pass(kStep);
    pass(-1);
    pass(kAdded);
    ZE_APP_CALL(zeKernelSetGroupSize, kernel_.get(), kGroupSize, 1, 1);
    const ze_group_count_t groups{kItems / kGroupSize, 1, 1};
    return zeCommandListAppendLaunchKernel(gpu_.list(), kernel_.get(), &groups, nullptr, 0,
                                           nullptr);
  }

  static std::vector<uint32_t> input() {
    std::vector<uint32_t> words(kItems);
    std::iota(words.begin(), words.end(), 0x12345);
    return words;
  }

  static std::vector<uint32_t> output() {
    const std::vector<uint32_t> from = input();
    std::vector<uint32_t> to(kItems);
    for (size_t i = 0; i < kItems; ++i)
      to[i] = from[i * kStep % kItems] + kAdded[0] + 2 * kAdded[3];
    return to;
  }

  bool is_right(void* to, void* from) const {
    gpu_.upload(from, input());
    return launch(to, from) == ZE_RESULT_SUCCESS && gpu_.download<uint32_t>(to, kItems) == output();
  }

 private:
  static constexpr uint32_t kGroupSize = 64;
  static constexpr uint64_t kStep = 77;
  static constexpr std::array<uint32_t, 4> kAdded{1000, 1, 2, 30000};

  const Gpu& gpu_;
  Owned<ze_module_handle_t, zeModuleDestroy> module_;
  Owned<ze_kernel_handle_t, zeKernelDestroy> kernel_;
};
#endif

}  // namespace xe::intel::test
