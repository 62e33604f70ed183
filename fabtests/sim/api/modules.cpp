// Modules and kernels.
#include <cstdio>
#include <cstring>

#include "api/entry.hpp"
#include "api/handles.hpp"

namespace xe::sim {
namespace {

constexpr uint32_t kMaxGroup = 1024;

struct Module : Object {
  using Handle = ze_module_handle_t;
  static constexpr const char* kNoun = "module";

  std::shared_ptr<Program> program;
};

struct BuildLog : Object {
  using Handle = ze_module_build_log_handle_t;
  static constexpr const char* kNoun = "build log";

  std::string text;
};

void create_module(ze_context_handle_t, ze_device_handle_t device,
                   const ze_module_desc_t* descriptor, ze_module_handle_t* handle,
                   ze_module_build_log_handle_t* log_handle) {
  find<Device>(device);
  require(given(descriptor).pInputModule, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(descriptor->format == ZE_MODULE_FORMAT_IL_SPIRV, ZE_RESULT_ERROR_INVALID_NATIVE_BINARY);
  auto module = std::make_shared<Module>();
  auto log = std::make_shared<BuildLog>();
  try {
    module->program =
        backing().load(std::as_bytes(std::span(descriptor->pInputModule, descriptor->inputSize)));
  } catch (const BuildFailure& failure) {
    log->text = failure.log;
    std::fprintf(stderr, "xe_sim: zeModuleCreate: %s\n", failure.log.c_str());
  }
  if (log_handle) publish(log, log_handle);
  require(module->program != nullptr, ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
  publish(module, handle);
}

void get_kernel_names(ze_module_handle_t handle, uint32_t* count, const char** names) {
  const auto& kernels = find<Module>(handle)->program->kernels;
  enumerate(count, names, kernels.size(),
            [&](const char*& name, uint32_t i) { name = kernels[i].name.c_str(); });
}

void get_log(ze_module_build_log_handle_t handle, size_t* size, char* text) {
  const std::string& log = find<BuildLog>(handle)->text;
  if (text && *size != 0) {
    text[log.copy(text, *size - 1)] = '\0';
  } else {
    *size = log.size() + 1;
  }
}

void create_kernel(ze_module_handle_t module, const ze_kernel_desc_t* descriptor,
                   ze_kernel_handle_t* handle) {
  require(given(descriptor).pKernelName, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  auto kernel = std::make_shared<Kernel>();
  Launch& launch = kernel->launch;
  launch.program = find<Module>(module)->program;
  const auto& all = launch.program->kernels;
  const auto found = std::find_if(all.begin(), all.end(), [&](const Signature& signature) {
    return signature.name == descriptor->pKernelName;
  });
  require(found != all.end(), ZE_RESULT_ERROR_INVALID_KERNEL_NAME);
  launch.kernel = found - all.begin();
  launch.arguments.resize(found->parameters.size());
  launch.group_size = 1;
  publish(kernel, handle);
}

void set_argument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value) {
  Launch& launch = find<Kernel>(handle)->launch;
  require(index < launch.arguments.size(), ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
  const size_t wanted = launch.program->kernels[launch.kernel].parameters[index].size;
  require(size == wanted, ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  launch.arguments[index].assign(size, std::byte{});
  if (value) std::memcpy(launch.arguments[index].data(), value, size);
}

void set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  require(x != 0 && x <= kMaxGroup, ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
  require(y == 1 && z == 1, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  find<Kernel>(handle)->launch.group_size = x;
}

void suggest_group_size(ze_kernel_handle_t, uint32_t items, uint32_t, uint32_t, uint32_t* x,
                        uint32_t* y, uint32_t* z) {
  for (*x = kMaxGroup; items % *x != 0;) --*x;
  *y = *z = 1;
}

void get_kernel_properties(ze_kernel_handle_t handle, ze_kernel_properties_t* properties) {
  auto& out = answer(properties);
  out.numKernelArgs = find<Kernel>(handle)->launch.arguments.size();
  out.maxSubgroupSize = 32;
  out.maxNumSubgroups = kMaxGroup / out.maxSubgroupSize;
}

void set_indirect_access(ze_kernel_handle_t handle, ze_kernel_indirect_access_flags_t) {
  find<Kernel>(handle);
}

}  // namespace

TABLE(zeGetModuleProcAddrTable, ze_module_dditable_t) {
  table.pfnCreate = ENTRY(zeModuleCreate, create_module);
  table.pfnDestroy = ENTRY(zeModuleDestroy, destroy<Module>);
  table.pfnGetKernelNames = ENTRY(zeModuleGetKernelNames, get_kernel_names);
}

TABLE(zeGetModuleBuildLogProcAddrTable, ze_module_build_log_dditable_t) {
  table.pfnDestroy = ENTRY(zeModuleBuildLogDestroy, destroy<BuildLog>);
  table.pfnGetString = ENTRY(zeModuleBuildLogGetString, get_log);
}

TABLE(zeGetKernelProcAddrTable, ze_kernel_dditable_t) {
  table.pfnCreate = ENTRY(zeKernelCreate, create_kernel);
  table.pfnDestroy = ENTRY(zeKernelDestroy, destroy<Kernel>);
  table.pfnSetArgumentValue = ENTRY(zeKernelSetArgumentValue, set_argument);
  table.pfnSetGroupSize = ENTRY(zeKernelSetGroupSize, set_group_size);
  table.pfnSuggestGroupSize = ENTRY(zeKernelSuggestGroupSize, suggest_group_size);
  table.pfnGetProperties = ENTRY(zeKernelGetProperties, get_kernel_properties);
  table.pfnSetIndirectAccess = ENTRY(zeKernelSetIndirectAccess, set_indirect_access);
}

}  // namespace xe::sim
