// Who owns which descriptor, IPC handles of each release, and access between cards.
#include <fcntl.h>
#include <sys/wait.h>

#include "support.hpp"

namespace {

ze_result_t try_import(const Gpu& gpu, int fd, void** pointer) {
  auto import =
      described<ze_external_memory_import_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  import.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  import.fd = fd;
  auto descriptor = described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  descriptor.pNext = &import;
  return zeMemAllocDevice(gpu.context(), &descriptor, 1, 0, gpu.device(), pointer);
}

Bytes read_import(const Gpu& gpu, int fd) {
  void* pointer = nullptr;
  ZE_APP_CALL(try_import, gpu, fd, &pointer);
  return gpu.download(pointer, 100);
}

ze_ipc_mem_handle_t handle_of(const Gpu& gpu, const void* pointer) {
  ze_ipc_mem_handle_t handle{};
  ZE_APP_CALL(zeMemGetIpcHandle, gpu.context(), pointer, &handle);
  return handle;
}

Bytes read_handle(const Gpu& gpu, const ze_ipc_mem_handle_t& handle) {
  void* pointer = nullptr;
  ZE_APP_CALL(zeMemOpenIpcHandle, gpu.context(), gpu.device(), handle, 0, &pointer);
  Bytes bytes = gpu.download(pointer, 100);
  ZE_APP_CALL(zeMemCloseIpcHandle, gpu.context(), pointer);
  return bytes;
}

// Whether a handle opens by a descriptor that the importer put in it, the exporter being gone.
bool opens_by_replaced_fd() {
  const Gpu gpu;
  const auto memory = filled(gpu, 100, 1);
  auto handle = handle_of(gpu, memory.get());
  const int fd = dup(export_fd(gpu, memory.get()));
  const uint32_t nobody = INT32_MAX;
  std::memcpy(handle.data, &fd, sizeof fd);
  std::memcpy(handle.data + 16, &nobody, sizeof nobody);
  try {
    return read_handle(gpu, handle) == pattern(100, 1);
  } catch (const std::runtime_error&) {
    return false;
  }
}

bool import_consumes_fd() {
  need_host_backing();
  const Gpu gpu;
  auto memory = filled(gpu, 100, 1);
  const int fd = fcntl(export_fd(gpu, memory.get()), F_DUPFD, 500);
  memory.reset();
  cr_assert(read_import(gpu, fd) == pattern(100, 1), "a duplicate keeps freed memory alive");
  cr_assert(counts().imports == 1 && counts().live_imports == 1);
  return !is_open(fd);
}

}  // namespace

TestSuite(sharing, .timeout = 60);

Test(sharing, the_driver_owns_an_exported_descriptor) {
  const Gpu gpu;
  auto memory = gpu.alloc(100);
  const int fd = export_fd(gpu, memory.get());
  cr_assert_eq(export_fd(gpu, memory.get() + 50), fd);
  cr_assert_eq(counts().exports, 2);
  memory.reset();
  cr_assert(!is_open(fd) && counts().violations == 0);

  memory = gpu.alloc(100);
  close(export_fd(gpu, memory.get()));
  memory.reset();
  cr_assert_eq(counts().violations, 1);
}

Test(sharing, the_last_put_closes_the_descriptor) {
  auto* put = newer<ze_result_t(ze_context_handle_t, ze_ipc_mem_handle_t)>("zeMemPutIpcHandle");
  const Gpu gpu;
  const auto memory = gpu.alloc(100);
  const int fd = export_fd(gpu, memory.get());
  const auto handle = handle_of(gpu, memory.get());
  ZE_APP_CALL(put, gpu.context(), handle);
  cr_assert(is_open(fd));
  ZE_APP_CALL(put, gpu.context(), handle);
  cr_assert_not(is_open(fd));
}

Test(sharing, an_old_driver_leaves_it_to_the_caller) {
  with("XE_SIM_EXPORT_FD", "caller");
  const Gpu gpu;
  auto memory = gpu.alloc(100);
  const int fd = export_fd(gpu, memory.get());
  cr_assert_neq(export_fd(gpu, memory.get()), fd);
  memory.reset();
  cr_assert(is_open(fd));
}

Test(sharing, freeing_any_chunk_drops_a_reference_to_the_pools_descriptor, .init = on_battlemage) {
  const Gpu gpu;
  const auto kept = gpu.alloc(100);
  auto other = gpu.alloc(100);
  int fd = -1;
  std::memcpy(&fd, handle_of(gpu, kept.get()).data, sizeof fd);
  other.reset();
  cr_assert_not(is_open(fd));
}

Test(sharing, a_copy_by_another_card_closes_the_descriptor) {
  const Gpu gpu;
  const auto memory = gpu.alloc(100);
  const int fd = export_fd(gpu, memory.get());
  Gpu(1).download(memory.get(), 100);
  cr_assert(is_open(fd), "device 1 is the other tile");
  Gpu(2).download(memory.get(), 100);
  cr_assert_not(is_open(fd));
}

Test(sharing, an_import_leaves_the_descriptor_before_26_14) { cr_assert_not(import_consumes_fd()); }

Test(sharing, an_import_consumes_the_descriptor_from_26_14) {
  with("XE_SIM_RELEASE", "26.14");
  cr_assert(import_consumes_fd());
}

Test(sharing, a_legacy_handle_opens_by_the_descriptor_in_it) { cr_assert(opens_by_replaced_fd()); }

Test(sharing, an_opaque_handle_ignores_a_replaced_descriptor_before_26_18, .init = on_battlemage) {
  with("XE_SIM_RELEASE", "26.09");
  cr_assert_not(opens_by_replaced_fd());
}

Test(sharing, an_opaque_handle_honours_a_replaced_descriptor_from_26_18, .init = on_battlemage) {
  with("XE_SIM_RELEASE", "26.18");
  cr_assert(opens_by_replaced_fd());
}

Test(sharing, only_a_handle_imports_compressed_memory_rightly, .init = on_battlemage) {
  need_host_backing();
  const Gpu gpu;
  const auto memory = filled(gpu, 3 * kMiB, 1);
  const auto handle = handle_of(gpu, memory.get());
  cr_assert(read_import(gpu, dup(export_fd(gpu, memory.get()))) != pattern(100, 1));
  if (fork() == 0) {
    closefrom(STDERR_FILENO + 1);
    _exit(read_handle(gpu, handle) == pattern(100, 1) ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  cr_assert_eq(status, 0);
}

Test(sharing, an_opaque_handle_with_a_reused_number_opens_old_storage) {
  need_host_backing();
  with("XE_SIM_RELEASE", "26.31");
  const Gpu gpu;
  auto memory = filled(gpu, 100, 1);
  const auto later = filled(gpu, 100, 2);
  const auto old_handle = handle_of(gpu, memory.get());
  cr_assert(read_handle(gpu, old_handle) == pattern(100, 1));
  const int fd = export_fd(gpu, memory.get());
  memory.reset();
  while (dup(STDERR_FILENO) < fd) continue;
  close(fd);
  cr_assert_eq(export_fd(gpu, later.get()), fd);
  cr_assert(read_handle(gpu, handle_of(gpu, later.get())) == pattern(100, 1));
}

Test(sharing, access_between_cards_can_be_absent_failing_or_wrong) {
  const Gpu near;
  const Gpu far(2);
  const auto memory = filled(near, 100, 1);
  Bytes seen(100);
  ze_bool_t can = 0;
  cr_assert(far.download(memory.get(), 100) == pattern(100, 1));

  change("XE_SIM_PEER", "corrupt");
  cr_assert(far.download(memory.get(), 100) != pattern(100, 1));
  cr_assert(read_import(far, export_fd(near, memory.get())) != pattern(100, 1));
  cr_assert(near.download(memory.get(), 100) == pattern(100, 1));

  change("XE_SIM_PEER", "fail");
  ZE_APP_CALL(zeDeviceCanAccessPeer, far.device(), near.device(), &can);
  cr_assert(can && try_copy(far, seen.data(), memory.get(), 100) != ZE_RESULT_SUCCESS);

  change("XE_SIM_PEER", "none");
  ZE_APP_CALL(zeDeviceCanAccessPeer, far.device(), near.device(), &can);
  void* pointer = nullptr;
  cr_assert(!can && try_import(far, export_fd(near, memory.get()), &pointer) != ZE_RESULT_SUCCESS);
}
