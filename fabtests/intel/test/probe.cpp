// Whether the rig works with the driver above it. scripts/lib/intel.sh runs it before any check.
#include <exception>

#include "support.hpp"

namespace xe::intel::test {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void probe() {
  constexpr size_t kSize = 256 * 1024;
  const Gpu gpu;
  std::printf("%s\n", ze_app::sim().describe());
  const auto first = gpu.alloc(kSize, ze_app::Kind::exportable);
  const auto second = gpu.alloc(kSize);
  const auto data = ze_app::pattern(kSize, 1);

  gpu.upload(second.get(), data);
  gpu.copy(first.get(), second.get(), kSize);
  require(gpu.download(first.get(), kSize) == data, "a compute engine's copy is wrong");
  gpu.fill(second.get(), 7, kSize);
  require(gpu.download(second.get(), kSize) == std::vector<uint8_t>(kSize, 7), "a fill is wrong");

  copy_on(copy_engine_of(gpu, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS), second.get(), first.get(), kSize);
  require(gpu.download(second.get(), kSize) == data, "a copy engine's copy is wrong");
  std::vector<uint8_t> exported(kSize);
  require(
      pread(ze_app::export_fd(gpu, first.get()), exported.data(), kSize, 0) > 0 && exported == data,
      "an export is wrong");
#ifdef XE_HAVE_KERNELS
  static_assert(kSize >= Shuffle::kBytes);
  require(Shuffle(gpu).is_right(first.get(), second.get()), "a kernel's result is wrong");
#endif
}

}  // namespace
}  // namespace xe::intel::test

int main() try { xe::intel::test::probe(); } catch (const std::exception& error) {
  std::fprintf(stderr, "probe: %s\n", error.what());
  return 1;
}
