#include "benchmarks/snapshot.hpp"

namespace xe::bench {
namespace {

constexpr uint32_t kSpirv[] = {
#include "benchmarks/snapshot.words"
};

constexpr uint32_t kGroupSize = 64;

ze_module_handle_t create_module(const ze_app::Gpu& gpu) {
  auto descriptor = ze_app::described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
  descriptor.format = ZE_MODULE_FORMAT_IL_SPIRV;
  descriptor.inputSize = sizeof kSpirv;
  descriptor.pInputModule = reinterpret_cast<const uint8_t*>(kSpirv);
  ze_module_handle_t created = nullptr;
  ZE_APP_CALL(zeModuleCreate, gpu.context(), gpu.device(), &descriptor, &created, nullptr);
  return created;
}

ze_kernel_handle_t create_kernel(ze_module_handle_t from) {
  auto descriptor = ze_app::described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
  descriptor.pKernelName = "snapshot";
  ze_kernel_handle_t created = nullptr;
  ZE_APP_CALL(zeKernelCreate, from, &descriptor, &created);
  return created;
}

}  // namespace

SnapshotKernel::SnapshotKernel(const ze_app::Gpu& gpu)
    : gpu_(gpu),
      module_(create_module(gpu), zeModuleDestroy),
      kernel_(create_kernel(module_.get()), zeKernelDestroy) {
  ZE_APP_CALL(zeKernelSetGroupSize, kernel_.get(), kGroupSize, 1, 1);
}

void SnapshotKernel::copy(void* to, const void* from, size_t size) const {
  const auto words = static_cast<uint32_t>(size / sizeof(uint32_t));
  auto* const kernel = kernel_.get();
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 0, sizeof from, static_cast<const void*>(&from));
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 1, sizeof to, static_cast<const void*>(&to));
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 2, sizeof words, &words);
  const ze_group_count_t groups{(words + kGroupSize - 1) / kGroupSize, 1, 1};
  ZE_APP_CALL(zeCommandListAppendLaunchKernel, gpu_.list(), kernel, &groups, nullptr, 0, nullptr);
}

}  // namespace xe::bench
