// SPIR-V modules: they run, late, and their accesses are checked and counted.
#include <glob.h>
#include <sys/wait.h>

#include <string>

#include "widen.hpp"

namespace {

constexpr uint32_t kUnsupported[] = {
#include "fabtests/sim/test/unsupported.words"
};

bool widens_rightly(Kind source) {
  const Gpu gpu;
  const auto from = filled(gpu, kCount, 1, source);
  const auto to = gpu.alloc(4 * kCount + 16);
  widen(gpu, gpu.list(), to.get() + 16, from.get());
  return gpu.download<int32_t>(to.get() + 16, kCount) == widened();
}

}  // namespace

TestSuite(kernels, .timeout = 120);

Test(kernels, a_kernel_runs_on_pooled_and_compressed_memory, .init = on_battlemage) {
  cr_assert(widens_rightly(Kind::device));
  cr_assert(counts().kernels == 1 && counts().kernel_host_bytes == 0 && counts().violations == 0);
}

Test(kernels, reads_of_host_memory_are_counted_even_when_eager) {
  need_host_backing();
  with("XE_SIM_COMPLETION", "eager");
  cr_assert(widens_rightly(Kind::device) && counts().kernel_host_bytes == 0);
  cr_assert(widens_rightly(Kind::host) && counts().kernel_host_bytes == kCount);
  cr_assert(widens_rightly(Kind::shared) && counts().kernel_host_bytes == 2 * kCount);
}

Test(kernels, a_kernel_is_late) {
  need_host_backing();
  with("XE_SIM_COMPLETION", "held");
  const Gpu gpu;
  const Async async(gpu);
  const auto from = filled(gpu, kCount, 1);
  const auto to = gpu.alloc(4 * kCount, Kind::host);
  const auto* values = reinterpret_cast<const int32_t*>(to.get());
  widen(gpu, async.list, to.get(), from.get());
  cr_assert(std::vector(values, values + kCount) != widened());
  sim().drain();
  cr_assert(std::vector(values, values + kCount) == widened());
  cr_assert_eq(counts().kernel_host_bytes, 4 * kCount);
}

Test(kernels, a_stray_access_is_a_violation) {
  need_host_backing();
  const Gpu gpu;
  const auto from = filled(gpu, kCount, 1);
  const auto to = gpu.alloc(8 * kCount);
  widen(gpu, gpu.list(), to.get(), from.get(), kCount + 4);
  cr_assert_eq(counts().violations, 1, "past the end");
  widen(gpu, gpu.list(), to.get(), pattern(kCount, 1).data());
  cr_assert_eq(counts().violations, 2, "plain host memory");
  widen(gpu, gpu.list(), to.get() + 4, from.get());
  cr_assert_eq(counts().violations, 3, "misaligned");
}

Test(kernels, running_into_a_hole_in_virtual_memory_is_a_violation) {
  need_host_backing();
  const Gpu gpu;
  const auto from = filled(gpu, kCount, 1);
  const PhysicalMemory physical(gpu, 2 * kMiB);
  VirtualRange range(gpu, 4 * kMiB);
  range.map(0, 2 * kMiB, physical);
  widen(gpu, gpu.list(), range.data() + 2 * kMiB - 16, from.get());
  cr_assert_eq(counts().violations, 1);
}

Test(kernels, pinned_pages_are_no_argument) {
  need_host_backing();
  const Gpu gpu;
  const auto to = gpu.alloc(4 * kCount);
  Bytes pages(kCount);
  ZE_APP_CALL(extension<ze_result_t(void*, void*, size_t)>("zexDriverImportExternalPointer"),
              driver(), pages.data(), pages.size());
  widen(gpu, gpu.list(), to.get(), pages.data());
  cr_assert_eq(counts().violations, 1);
}

Test(kernels, bad_launches_are_refused) {
  const Gpu gpu;
  auto* kernel = widen_kernel(gpu);
  const uint32_t narrow = 0;
  const ze_group_count_t groups{1, 1, 1};
  cr_assert_eq(zeKernelSetArgumentValue(kernel, 2, sizeof narrow, &narrow),
               ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE);
  cr_assert_neq(zeCommandListAppendLaunchKernel(gpu.list(), kernel, &groups, nullptr, 0, nullptr),
                ZE_RESULT_SUCCESS);
  const Async copy_engine(gpu, 1);
  cr_assert_throw(widen(gpu, copy_engine.list, nullptr, nullptr, 0), std::runtime_error);
}

Test(kernels, the_log_names_what_is_not_supported) {
  need_host_backing();
  const Gpu gpu;
  ze_module_handle_t module = nullptr;
  ze_module_build_log_handle_t log = nullptr;
  cr_assert_eq(try_build(gpu, kUnsupported, &module, &log), ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
  char text[200] = {};
  size_t size = sizeof text;
  ZE_APP_CALL(zeModuleBuildLogGetString, log, &size, text);
  cr_assert(std::strstr(text, "barrier"), "%s", text);
}

Test(kernels, a_module_that_is_cut_short_does_not_build) {
  need_host_backing();
  const Gpu gpu;
  ze_module_handle_t module = nullptr;
  for (const size_t words : {3UL, 6UL}) {
    cr_assert_eq(try_build(gpu, std::span(kUnsupported, words), &module, nullptr),
                 ZE_RESULT_ERROR_MODULE_BUILD_FAILURE);
  }
}

Test(kernels, ranks_fill_an_empty_cache_together) {
  need_host_backing();
  char directory[] = "/tmp/xe sim cache XXXXXX";
  cr_assert(mkdtemp(directory));
  with("XE_SIM_CACHE", directory);
  for (int rank = 0; rank < 3; ++rank) {
    if (fork() == 0) _exit(widens_rightly(Kind::device) ? 0 : 1);
  }
  for (int status = 0; wait(&status) > 0;) cr_expect_eq(status, 0);

  glob_t files{};
  glob((std::string(directory) + "/*").c_str(), 0, nullptr, &files);
  cr_expect_eq(files.gl_pathc, 4, "the module, its translation, the lowered form and the library");
  for (const char* path : std::span(files.gl_pathv, files.gl_pathc)) unlink(path);
  globfree(&files);
  rmdir(directory);
}
