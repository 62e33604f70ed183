// Modules and kernels.
#include <cstdio>
#include <cstring>

#include "api/entry.hpp"
#include "api/handles.hpp"

namespace xe::sim {
namespace {

constexpr uint32_t kMaxGroup = 1024;
constexpr size_t kMaxLocalMemory = 128 * kKiB;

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
    module->program = backing().load(*descriptor);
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

void get_variable(ze_module_handle_t, const char*, size_t*, void**) {
  std::fputs("xe_sim: the host cannot reach a module's variables on this driver\n", stderr);
  throw Refusal{ZE_RESULT_ERROR_UNSUPPORTED_FEATURE};
}

// A module that imports a function does not build, so none has to be linked.
void get_module_properties(ze_module_handle_t handle, ze_module_properties_t* properties) {
  find<Module>(handle);
  answer(properties);
}

void copy_text(const std::string& text, size_t* size, char* out) {
  if (out && *size != 0) {
    out[text.copy(out, *size - 1)] = '\0';
  } else {
    *size = text.size() + 1;
  }
}

void get_log(ze_module_build_log_handle_t handle, size_t* size, char* text) {
  copy_text(find<BuildLog>(handle)->text, size, text);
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
  publish(kernel, handle);
}

void set_argument(ze_kernel_handle_t handle, uint32_t index, size_t size, const void* value) {
  Launch& launch = find<Kernel>(handle)->launch;
  require(index < launch.arguments.size(), ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX);
  const Parameter& wanted = launch.program->kernels[launch.kernel].parameters[index];
  const bool is_local = wanted.kind == Parameter::Kind::local;
  require(is_local ? !value && size <= kMaxLocalMemory : size == wanted.size,
          ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  launch.arguments[index].assign(std::max<size_t>(size, 1), std::byte{});
  if (value) std::memcpy(launch.arguments[index].data(), value, size);
}

void set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  const Launch::Sizes size{x, y, z};
  require(
      std::ranges::min(size) != 0 && std::ranges::max(size) <= kMaxGroup && x * y * z <= kMaxGroup,
      ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION);
  find<Kernel>(handle)->launch.group_size = size;
}

void set_global_offset(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
  find<Kernel>(handle)->launch.offset = {x, y, z};
}

uint32_t largest_divisor(uint32_t items, uint32_t limit) {
  while (items % limit != 0) --limit;
  return limit;
}

void suggest_group_size(ze_kernel_handle_t, uint32_t items_x, uint32_t items_y, uint32_t items_z,
                        uint32_t* x, uint32_t* y, uint32_t* z) {
  *x = largest_divisor(items_x, kMaxGroup);
  *y = largest_divisor(items_y, kMaxGroup / *x);
  *z = largest_divisor(items_z, kMaxGroup / *x / *y);
}

const Signature& signature_of(ze_kernel_handle_t handle) {
  const Launch& launch = find<Kernel>(handle)->launch;
  return launch.program->kernels[launch.kernel];
}

void get_kernel_name(ze_kernel_handle_t handle, size_t* size, char* name) {
  copy_text(signature_of(handle).name, size, name);
}

void get_kernel_properties(ze_kernel_handle_t handle, ze_kernel_properties_t* properties) {
  const Signature& kernel = signature_of(handle);
  auto& out = answer(properties);
  out.numKernelArgs = kernel.parameters.size();
  out.maxSubgroupSize = kernel.sub_group_size != 0 ? kernel.sub_group_size : kSubGroupSize;
  out.maxNumSubgroups = kMaxGroup / out.maxSubgroupSize;
}

void set_indirect_access(ze_kernel_handle_t handle, ze_kernel_indirect_access_flags_t flags) {
  find<Kernel>(handle)->indirect = flags;
}

}  // namespace

TABLE(zeGetModuleProcAddrTable, ze_module_dditable_t) {
  table.pfnCreate = ENTRY(zeModuleCreate, create_module);
  table.pfnDestroy = ENTRY(zeModuleDestroy, destroy<Module>);
  table.pfnGetGlobalPointer = ENTRY(zeModuleGetGlobalPointer, get_variable);
  table.pfnGetProperties = ENTRY(zeModuleGetProperties, get_module_properties);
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
  table.pfnGetName = ENTRY(zeKernelGetName, get_kernel_name);
  table.pfnSetIndirectAccess = ENTRY(zeKernelSetIndirectAccess, set_indirect_access);
}

TABLE(zeGetKernelExpProcAddrTable, ze_kernel_exp_dditable_t) {
  table.pfnSetGlobalOffsetExp = ENTRY(zeKernelSetGlobalOffsetExp, set_global_offset);
}

}  // namespace xe::sim
