// Builds SPIR-V files as the provider does, and prints how many bytes of registers each kernel
// spills. It fails if any does.
#include <fstream>
#include <iostream>
#include <iterator>

#include "support.hpp"

using namespace xe::intel::test;

namespace {

using Module = Owned<ze_module_handle_t, zeModuleDestroy>;

Module build(const Gpu& gpu, const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<uint8_t> spirv(std::istreambuf_iterator<char>(file), {});
  if (spirv.empty()) throw std::runtime_error(std::string("cannot read ") + path);
  auto description = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
  description.format = ZE_MODULE_FORMAT_IL_SPIRV;
  description.inputSize = spirv.size();
  description.pInputModule = spirv.data();
  description.pBuildFlags = "-ze-opt-greater-than-4GB-buffer-required";
  ze_module_handle_t module = nullptr;
  ZE_APP_CALL(zeModuleCreate, gpu.context(), gpu.device(), &description, &module, nullptr);
  return Module(module);
}

uint32_t spilled_bytes(const Module& module, const char* name) {
  auto description = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
  description.pKernelName = name;
  ze_kernel_handle_t handle = nullptr;
  ZE_APP_CALL(zeKernelCreate, module.get(), &description, &handle);
  const Owned<ze_kernel_handle_t, zeKernelDestroy> kernel(handle);
  auto properties = described<ze_kernel_properties_t>(ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES);
  ZE_APP_CALL(zeKernelGetProperties, handle, &properties);
  return properties.spillMemSize;
}

}  // namespace

int main(int argc, char** argv) try {
  const Gpu gpu;
  bool spills = false;
  for (int i = 1; i < argc; ++i) {
    const Module module = build(gpu, argv[i]);
    uint32_t count = 0;
    ZE_APP_CALL(zeModuleGetKernelNames, module.get(), &count, nullptr);
    std::vector<const char*> names(count);
    ZE_APP_CALL(zeModuleGetKernelNames, module.get(), &count, names.data());
    for (const char* name : names) {
      const uint32_t bytes = spilled_bytes(module, name);
      std::cout << argv[i] << ' ' << name << " spills " << bytes << '\n';
      spills = spills || bytes != 0;
    }
  }
  return spills ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
