#include "gpu/kernel.hpp"

#include <map>

#include "gpu/command_queues.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

struct Module {
  ze_module_handle_t handle = nullptr;
  std::map<std::string, ze_kernel_handle_t, std::less<>> kernels;
};

// The mutex guards only the map. The lock of the device's compute list guards a Module and its
// kernels' arguments.
Module& module_for(const Device& device, const void* spirv) {
  static constinit std::mutex mutex;
  static auto& modules = *new std::map<std::pair<const Device*, const void*>, Module>;
  const std::lock_guard lock(mutex);
  return modules[{&device, spirv}];
}

std::string take_log(ze_module_build_log_handle_t log) {
  if (log == nullptr) return {};
  size_t size = 0;
  XE_ZE_RESULT(zeModuleBuildLogGetString, log, &size, nullptr);
  std::string text(size, '\0');
  if (size != 0) XE_ZE_RESULT(zeModuleBuildLogGetString, log, &size, text.data());
  XE_ZE_RESULT(zeModuleBuildLogDestroy, log);
  return text.substr(0, text.find('\0'));
}

Result<ze_module_handle_t> compile(const Device& device, const fi_xe_verbs_launch& launch) {
  // Intel's compiler ends the process when it is given anything else.
  const std::string_view module_bytes(static_cast<const char*>(launch.spirv), launch.spirv_size);
  if (!module_bytes.starts_with("\x03\x02\x23\x07")) {
    return fail(FI_EINVAL, "the module of kernel {} is not SPIR-V", launch.kernel);
  }
  auto description = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
  description.format = ZE_MODULE_FORMAT_IL_SPIRV;
  description.inputSize = launch.spirv_size;
  description.pInputModule = static_cast<const uint8_t*>(launch.spirv);
  description.pBuildFlags = "-ze-opt-greater-than-4GB-buffer-required";
  ze_module_handle_t module = nullptr;
  ze_module_build_log_handle_t log = nullptr;
  const auto built = XE_ZE(zeModuleCreate, device.driver().context, handle_of(device), &description,
                           &module, &log);
  const std::string text = take_log(log);
  if (built) return module;
  return fail(built.error().code, "cannot compile the module of kernel {} for {}: {}{}{}",
              launch.kernel, device.info().name, built.error().cause, text.empty() ? "" : "\n",
              text);
}

Result<ze_kernel_handle_t> find_kernel(const Device& device, const fi_xe_verbs_launch& launch) {
  Module& module = module_for(device, launch.spirv);
  if (const auto found = module.kernels.find(launch.kernel); found != module.kernels.end()) {
    return found->second;
  }
  if (module.handle == nullptr) {
    const auto compiled = compile(device, launch);
    if (!compiled) return fail(compiled);
    module.handle = *compiled;
  }
  auto description = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
  description.pKernelName = launch.kernel;
  ze_kernel_handle_t kernel = nullptr;
  auto made = XE_ZE(zeKernelCreate, module.handle, &description, &kernel);
  // Pointers may travel inside a structure or a table.
  if (made) made = XE_ZE(zeKernelSetIndirectAccess, kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
  if (!made) return fail(made.error().code, "kernel {}: {}", launch.kernel, made.error().cause);
  module.kernels.emplace(launch.kernel, kernel);
  return kernel;
}

Status append_locked(const Device& device, const fi_xe_verbs_launch& launch,
                     ze_command_list_handle_t list, ze_event_handle_t event) {
  const auto kernel = find_kernel(device, launch);
  if (!kernel) return fail(kernel);
  auto set = XE_ZE(zeKernelSetGroupSize, *kernel, launch.group_size, 1, 1);
  for (uint32_t i = 0; set && i < launch.arg_count; ++i) {
    set = XE_ZE(zeKernelSetArgumentValue, *kernel, i, launch.args[i].size, launch.args[i].value);
  }
  if (!set) return set;
  const ze_group_count_t groups{launch.group_count, 1, 1};
  return XE_ZE(zeCommandListAppendLaunchKernel, list, *kernel, &groups, event, 0, nullptr);
}

}  // namespace

Result<std::unique_ptr<Work>> start_kernel(Device& device, const fi_xe_verbs_launch& launch) {
  const auto append = [&](ze_command_list_handle_t list, ze_event_handle_t event) {
    return append_locked(device, launch, list, event);
  };
  return device.queues().submit(CommandQueues::compute, std::cref(append));
}

Status append_kernel(Device& device, const fi_xe_verbs_launch& launch,
                     ze_command_list_handle_t list) {
  const auto lock = device.queues().lock_kernels();
  return append_locked(device, launch, list, nullptr);
}

}  // namespace xe::gpu
