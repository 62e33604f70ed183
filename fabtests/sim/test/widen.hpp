// Builds and launches the kernel of sample.cl.
#pragma once

#include <span>

#include "support.hpp"

constexpr uint32_t kSample[] = {
#include "fabtests/sim/test/sample.words"
};

constexpr size_t kCount = 4000;

inline ze_result_t try_build(const Gpu& gpu, std::span<const uint32_t> words,
                             ze_module_handle_t* module,
                             ze_module_build_log_handle_t* log = nullptr) {
  auto descriptor = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
  descriptor.pInputModule = reinterpret_cast<const uint8_t*>(words.data());
  descriptor.inputSize = words.size_bytes();
  return zeModuleCreate(gpu.context(), gpu.device(), &descriptor, module, log);
}

inline ze_kernel_handle_t widen_kernel(const Gpu& gpu) {
  ze_module_handle_t module = nullptr;
  ZE_APP_CALL(try_build, gpu, kSample, &module);
  auto descriptor = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
  descriptor.pKernelName = "widen";
  ze_kernel_handle_t kernel = nullptr;
  ZE_APP_CALL(zeKernelCreate, module, &descriptor, &kernel);
  ZE_APP_CALL(zeKernelSetGroupSize, kernel, 32, 1, 1);
  return kernel;
}

// Fewer work items than elements, so that each strides.
inline void widen(const Gpu& gpu, ze_command_list_handle_t list, void* to, const void* from,
                  size_t count = kCount) {
  auto* kernel = widen_kernel(gpu);
  const uint64_t vectors = count / 4;
  const int32_t bias = 7;
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 0, sizeof to, &to);
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 1, sizeof from, &from);
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 2, sizeof vectors, &vectors);
  ZE_APP_CALL(zeKernelSetArgumentValue, kernel, 3, sizeof bias, &bias);
  const ze_group_count_t groups{3, 1, 1};
  ZE_APP_CALL(zeCommandListAppendLaunchKernel, list, kernel, &groups, nullptr, 0, nullptr);
}

inline std::vector<int32_t> widened() {
  std::vector<int32_t> values;
  for (const uint8_t byte : pattern(kCount, 1)) values.push_back(static_cast<int8_t>(byte) + 7);
  return values;
}
