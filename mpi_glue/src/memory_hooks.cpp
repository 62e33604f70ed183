// Interposes on the Level Zero calls that free and allocate device memory, so that nothing idle in
// our caches costs the application an allocation. Correct bytes never depend on these hooks: a
// program that links the loader statically, or calls it through dlsym, bypasses them.
#include <dlfcn.h>
#include <level_zero/ze_api.h>

#include <cstdint>

#include "data/scratch.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

// The loader is not in the global scope if it came with a library that was opened RTLD_LOCAL.
void* find_next(const char* name) {
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  void* loader = dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  return loader != nullptr ? dlsym(loader, name) : nullptr;
}

// Calls the function that `Hook` hides.
template <auto Hook, class... Arguments>
ze_result_t call_next(const char* name, Arguments... arguments) {
  static const auto next = reinterpret_cast<decltype(Hook)>(find_next(name));
  return next != nullptr ? next(arguments...) : ZE_RESULT_ERROR_UNINITIALIZED;
}

// Before MPI has met a GPU nothing is cached, and the hooks must not load the provider.
bool caches_exist() { return known_gpus.load(std::memory_order_relaxed) == Gpus::some; }

ze_result_t after_free(ze_result_t result, const void* address, size_t size) noexcept {
  if (result == ZE_RESULT_SUCCESS && caches_exist()) ops().release_freed(address, size);
  return result;
}

// A failed allocation makes the driver free what it kept for recycling, which we may still hold.
template <class Allocate>
ze_result_t allocate_with_retry(const Allocate& allocate) noexcept {
  const ze_result_t result = allocate();
  if (result != ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY || !caches_exist()) return result;
  try {
    free_idle_scratch();
  } catch (const std::exception&) {
    return result;
  }
  ops().release_freed(nullptr, SIZE_MAX);
  return allocate();
}

}  // namespace
}  // namespace xe::glue

#define XE_NEXT(name, ...) ::xe::glue::call_next<&(name)>(#name, __VA_ARGS__)

// ze_api.h gives these C linkage and default visibility.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ze_result_t zeMemFree(ze_context_handle_t context, void* address) {
  return xe::glue::after_free(XE_NEXT(zeMemFree, context, address), address, 1);
}

ze_result_t zeMemFreeExt(ze_context_handle_t context, const ze_memory_free_ext_desc_t* policy,
                         void* address) {
  return xe::glue::after_free(XE_NEXT(zeMemFreeExt, context, policy, address), address, 1);
}

ze_result_t zeMemCloseIpcHandle(ze_context_handle_t context, const void* address) {
  return xe::glue::after_free(XE_NEXT(zeMemCloseIpcHandle, context, address), address, 1);
}

ze_result_t zeVirtualMemUnmap(ze_context_handle_t context, const void* address, size_t size) {
  return xe::glue::after_free(XE_NEXT(zeVirtualMemUnmap, context, address, size), address, size);
}

ze_result_t zeMemAllocDevice(ze_context_handle_t context,
                             const ze_device_mem_alloc_desc_t* description, size_t size,
                             size_t alignment, ze_device_handle_t device, void** address) {
  return xe::glue::allocate_with_retry([&] {
    return XE_NEXT(zeMemAllocDevice, context, description, size, alignment, device, address);
  });
}

ze_result_t zeMemAllocShared(ze_context_handle_t context,
                             const ze_device_mem_alloc_desc_t* on_device,
                             const ze_host_mem_alloc_desc_t* on_host, size_t size, size_t alignment,
                             ze_device_handle_t device, void** address) {
  return xe::glue::allocate_with_retry([&] {
    return XE_NEXT(zeMemAllocShared, context, on_device, on_host, size, alignment, device, address);
  });
}

ze_result_t zePhysicalMemCreate(ze_context_handle_t context, ze_device_handle_t device,
                                ze_physical_mem_desc_t* description,
                                ze_physical_mem_handle_t* memory) {
  return xe::glue::allocate_with_retry(
      [&] { return XE_NEXT(zePhysicalMemCreate, context, device, description, memory); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
