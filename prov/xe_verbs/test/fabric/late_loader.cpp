// A program that loads Level Zero only after the provider has started, as Python does when it
// imports a GPU library after MPI. With --no-loader it expects that there is none.
#include <dlfcn.h>

#include "node.hpp"

using namespace xe::test;
using ze_app::described;

namespace {

constexpr const char* kLoader = "libze_loader.so.1";

#define CALL(name, ...) \
  ze_app::check(reinterpret_cast<decltype(&(name))>(::dlsym(loader, #name))(__VA_ARGS__), #name)

void expect_host_transfer(Pair& pair) {
  const Data sent = pattern(100 * kKi, 1);
  Data got(sent.size());
  pair.transfer(got.data(), sent.data(), sent.size());
  REQUIRE(got == sent);
}

void expect_device_transfer(Pair& pair, void* loader) {
  uint32_t one = 1;
  ze_driver_handle_t driver = nullptr;
  ze_device_handle_t device = nullptr;
  ze_context_handle_t context = nullptr;
  const auto context_desc = described<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
  CALL(zeInit, ZE_INIT_FLAG_GPU_ONLY);
  CALL(zeDriverGet, &one, &driver);
  CALL(zeDeviceGet, driver, &one, &device);
  CALL(zeContextCreate, driver, &context_desc, &context);

  const Data sent = pattern(100 * kKi, 2);
  const auto memory =
      described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  std::array<void*, 2> buffers{};
  for (void*& buffer : buffers) {
    CALL(zeMemAllocDevice, context, &memory, sent.size(), 0, device, &buffer);
  }
  Data got(sent.size());
  pair.transfer(buffers[0], sent.data(), sent.size());
  const uint64_t before = pair.b.counted("ipc_bytes");
  pair.transfer(buffers[1], buffers[0], sent.size());
  REQUIRE(pair.b.counted("ipc_bytes") == before + sent.size());
  pair.transfer(got.data(), buffers[1], sent.size());
  REQUIRE(got == sent);
}

}  // namespace

int main(int argc, char** argv) try {
  use_machine("XE_SIM_PROFILE=max FI_XE_VERBS_STAGING=never");
  REQUIRE(::dlopen(kLoader, RTLD_LAZY | RTLD_NOLOAD) == nullptr);
  Pair pair;
  expect_host_transfer(pair);
  void* loader = ::dlopen(kLoader, RTLD_NOW | RTLD_LOCAL);
  REQUIRE((loader == nullptr) == (argc == 2 && argv[1] == std::string_view("--no-loader")));
  if (loader != nullptr) expect_device_transfer(pair, loader);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
