// Another process's dma-buf, imported through zeMemAllocDevice.
#include <sys/syscall.h>
#include <sys/wait.h>

#include <tuple>

#include "support.hpp"

namespace {

constexpr size_t kSize = 64 * kKiB;

// The dma-buf of a process that filled it with the pattern of `seed` and has gone. Level Zero must
// not have started in this process.
xe::UniqueFd foreign_dmabuf(uint32_t seed) {
  constexpr int kAgreed = 400;
  const pid_t child = fork();
  if (child == 0) {
    const Gpu gpu;
    const auto memory = filled(gpu, kSize, seed, Kind::exportable);
    dup2(export_fd(gpu, memory.get()), kAgreed);
    raise(SIGSTOP);
    _exit(0);
  }
  cr_assert_eq(waitpid(child, nullptr, WUNTRACED), child);
  const xe::UniqueFd process(syscall(SYS_pidfd_open, child, 0));
  xe::UniqueFd fd(syscall(SYS_pidfd_getfd, process.get(), kAgreed, 0));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  cr_assert(static_cast<bool>(fd));
  return fd;
}

// The driver is given a duplicate, whose number is high so that nothing else takes it.
struct Import {
  Import(const Gpu& gpu, const xe::UniqueFd& dmabuf) : lent(fcntl(dmabuf.get(), F_DUPFD, 500)) {
    auto import =
        described<ze_external_memory_import_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
    import.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    import.fd = lent;
    memory = allocate_with(gpu, kSize, &import);
  }

  int lent;
  Memory memory;
};

}  // namespace

TestSuite(imports, .timeout = 60);

Test(imports, an_import_outlives_its_exporter_and_shares_its_bytes) {
  const auto dmabuf = foreign_dmabuf(1);
  const Gpu gpu;
  const Import import(gpu, dmabuf);
  cr_expect_eq(properties_of(gpu, import.memory.get()).type, ZE_MEMORY_TYPE_DEVICE);
  cr_expect(gpu.download(import.memory.get(), kSize) == pattern(kSize, 1));
  gpu.upload(import.memory.get(), pattern(kSize, 2));
  cr_expect(View(dmabuf.get()).shows(pattern(kSize, 2)));
}

Test(imports, the_import_closes_the_descriptor_from_26_14) {
  const auto dmabuf = foreign_dmabuf(1);
  const Gpu gpu;
  Import import(gpu, dmabuf);
  cr_expect_eq(is_open(import.lent), release() < 2614);
}

Test(imports, the_free_closes_no_descriptor) {
  const auto dmabuf = foreign_dmabuf(1);
  const Gpu gpu;
  Import import(gpu, dmabuf);
  cr_assert_eq(dup2(dmabuf.get(), import.lent), import.lent);
  import.memory.reset();
  cr_expect(is_open(import.lent));
}

Test(imports, imports_share_one_id_before_23_30) {
  const auto one = foreign_dmabuf(1);
  const auto other = foreign_dmabuf(2);
  const Gpu gpu;
  const Import first(gpu, one);
  const Import second(gpu, other);
  const uint64_t id = id_of(gpu, first.memory.get());
  cr_expect_eq(id == UINT32_MAX, release() < 2330);
  cr_expect_eq(id == id_of(gpu, second.memory.get()), release() < 2330);
}

Test(imports, a_second_import_survives_the_free_of_the_first_from_23_09) {
  const auto dmabuf = foreign_dmabuf(1);
  const Gpu gpu;
  const auto target = gpu.alloc(kSize);
  Import first(gpu, dmabuf);
  Import second(gpu, dmabuf);
  Async async(gpu, copy_group(gpu));
  // This first copy makes whatever a copy needs, so that nothing takes the freed GEM handle.
  cr_assert_eq(wait_for(async.copy(target.get(), first.memory.get(), kSize)), ZE_RESULT_SUCCESS);
  gpu.fill(target.get(), 0, kSize);
  first.memory.reset();
  auto* done = async.copy(target.get(), second.memory.get(), kSize);
  if (release() < 2309) {
    cr_expect_eq(zeEventHostSynchronize(done, kSecond / 4), ZE_RESULT_NOT_READY);
    std::ignore = second.memory.release();  // Intel's driver would abort in the free.
  } else {
    cr_expect(wait_for(done) == 0 && gpu.download(target.get(), kSize) == pattern(kSize, 1));
  }
}
