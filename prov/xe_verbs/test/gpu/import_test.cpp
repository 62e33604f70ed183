// Imports: each dma-buf once, and gone when the owner frees it.
#include "gpu/dmabuf_import.hpp"

#include "gpu/fd_client.hpp"
#include "gpu/fd_server.hpp"
#include "support.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

namespace {

constexpr size_t kSize = 3 * kMiB;
constexpr const char* kOldDriver = "XE_SIM_RELEASE=22.43";

// Shares an allocation of the application's, and frees it when asked. The request says whether to
// call release_freed.
void share_then_free(Pipe& pipe) {
  const ze_app::Gpu gpu;
  auto memory = gpu.alloc(kSize);
  pipe.send(must(share(must(query_pointer(memory.get(), kSize)))));
  const bool tells = pipe.receive<bool>();
  const uint8_t* address = memory.get();
  memory.reset();
  if (tells) release_freed(address, 1);
  pipe.send(true);
  pipe.await_close();
}

void import_from(Child& owner) {
  const auto handle = owner.pipe.receive<SharedHandle>();
  cr_assert(eventually([&] { return open_shared(handle, kSize, nullptr).has_value(); }));
  cr_assert_eq(counts().live_imports, 1);
}

// As an application imports a buffer from elsewhere.
ze_app::Memory import_as_application(const ze_app::Gpu& gpu, int dmabuf) {
  auto file = ze_app::described<ze_external_memory_import_fd_t>(
      ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  file.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  file.fd = dmabuf;
  auto description =
      ze_app::described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
  description.pNext = &file;
  void* address = nullptr;
  ZE_APP_CALL(zeMemAllocDevice, gpu.context(), &description, kSize, 0, gpu.device(), &address);
  return {static_cast<uint8_t*>(address), {gpu.context()}};
}

// The dma-buf of another process's buffer, which holds the pattern of `seed`.
UniqueFd foreign_dmabuf(Child& owner, uint32_t seed) {
  owner.pipe.send(seed);
  const auto fd_key = owner.pipe.receive<FdKey>();
  Result<FdReply> reply = fail(FI_EAGAIN, "");
  eventually([&] { return (reply = fetch_fds(fd_key)).has_value(); });
  return std::move(must(std::move(reply)).descriptors.front());
}

void export_dmabufs(Pipe& pipe) {
  const auto owner = std::make_shared<Cached>();
  std::vector<std::pair<Buffer, std::shared_ptr<FdExport>>> exported;
  for (;;) {
    const auto seed = pipe.receive<uint32_t>();
    const Buffer buffer = must(allocate_exportable(*devices()[0], kSize));
    write(*buffer, pattern(kSize, seed));
    exported.emplace_back(buffer,
                          must(FdExport::make(owner, {must(buffer->allocation->dmabuf())})));
    pipe.send(exported.back().second->fd_key());
  }
}

}  // namespace

TestSuite(import, .timeout = 120);

Test(import, one_dmabuf_imported_twice_survives_the_first_free) {
  use_machine(kOldDriver);
  Child owner(export_dmabufs);
  const UniqueFd dmabuf = foreign_dmabuf(owner, 1);
  auto first = must(import_dmabuf(*devices()[0], dmabuf.get()));
  const auto second = must(import_dmabuf(*devices()[0], dmabuf.get()));
  // Another tile of the card has the same handle in the kernel.
  must(import_dmabuf(*devices()[1], dmabuf.get()));
  first.reset();
  cr_expect(read(must(query_pointer(second->address(), kSize))) == pattern(kSize, 1));
  cr_expect_eq(counts().imports, 1);
}

Test(import, adopting_the_applications_own_dmabuf_leaves_its_allocation_alive) {
  use_machine(kOldDriver);
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(kSize);
  gpu.upload(memory.get(), pattern(kSize, 1));
  const auto* elsewhere = reinterpret_cast<const void*>(0xff11'0000'0000'0000);
  const int dmabuf = ze_app::export_fd(gpu, memory.get());
  cr_expect(read(must(adopt_dmabuf(dmabuf, elsewhere, 0, kSize))) == pattern(kSize, 1));
  cr_expect(gpu.download(memory.get(), kSize) == pattern(kSize, 1));
}

Test(import, the_applications_imports_are_told_apart_where_they_share_an_id) {
  use_machine(kOldDriver);
  Child owner(export_dmabufs);
  const ze_app::Gpu gpu;
  const uint8_t* address = nullptr;
  for (uint32_t seed = 1; seed <= 3; ++seed) {
    const UniqueFd dmabuf = foreign_dmabuf(owner, seed);
    const auto memory = import_as_application(gpu, dmabuf.get());
    cr_assert(seed < 3 || memory.get() == address, "the address did not come back");
    address = memory.get();
    const Span span = must(query_pointer(address, kSize));
    cr_expect((span.allocation->dmabuf() ? read_dmabuf(span) : read(span)) == pattern(kSize, seed));
  }
}

Test(import, one_that_takes_a_freed_allocations_address_and_id_gives_its_own_bytes) {
  use_machine("XE_SIM_RELEASE=24.13 FI_XE_VERBS_CACHE_IDLE=10m");
  Child owner(export_dmabufs);
  const ze_app::Gpu gpu;
  const UniqueFd dmabuf = foreign_dmabuf(owner, 1);
  must(allocate_exportable(*devices()[0], 1));  // The first export makes allocations of its own.
  auto memory = gpu.alloc(kSize);
  const uint8_t* address = memory.get();
  must(query_pointer(address, kSize));
  memory.reset();
  memory = import_as_application(gpu, dmabuf.get());
  cr_assert(memory.get() == address, "the address did not come back");
  cr_expect(read_dmabuf(must(query_pointer(address, kSize))) == pattern(kSize, 1));
}

Test(import, is_gone_when_the_owner_has_released_what_it_freed) {
  use_machine("FI_XE_VERBS_CACHE_IDLE=10m");
  Child owner(share_then_free);
  import_from(owner);
  owner.pipe.send(true);
  owner.pipe.receive<bool>();
  cr_expect_eq(counts().live_imports, 0);
}

// The wait gives up after a minute, and the entries would stay for two.
Test(import, goes_by_itself_after_a_free_that_nobody_reports) {
  use_machine("FI_XE_VERBS_CACHE_IDLE=2m");
  Child owner(share_then_free);
  import_from(owner);
  owner.pipe.send(false);
  cr_expect(eventually([] { return counts().live_imports == 0; }));
}

Test(import, a_stopped_importer_does_not_hold_up_a_free_for_ever) {
  use_machine("FI_XE_VERBS_CACHE_IDLE=10m");
  Child importer([](Pipe& pipe) {
    const auto handle = pipe.receive<SharedHandle>();
    pipe.send(eventually([&] { return open_shared(handle, kSize, nullptr).has_value(); }));
    pipe.send(eventually([] { return counts().live_imports == 0; }));
  });
  const ze_app::Gpu gpu;
  auto memory = gpu.alloc(kSize);
  const uint8_t* address = memory.get();
  importer.pipe.send(must(share(must(query_pointer(address, kSize)))));
  cr_assert(importer.pipe.receive<bool>());
  importer.stop();
  memory.reset();
  release_freed(address, 1);
  importer.resume();
  cr_expect(importer.pipe.receive<bool>());
}
