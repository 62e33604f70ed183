#include "harness/memory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace xe::bench {
namespace {

constexpr size_t kPage = 4096;

size_t count_devices() {
  try {
    if (const size_t count = ze_app::devices().size()) return count;
    throw std::runtime_error("the driver lists none");
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format(
        "no Level Zero GPU ({}): give --memory=host, or use xe-run --sim=max", error.what()));
  }
}

size_t choose_device(const std::vector<uint64_t>& listed, int local_rank) {
  const size_t count = count_devices();
  if (listed.empty()) return local_rank % count;
  const size_t index = listed[local_rank % listed.size()];
  if (index < count) return index;
  throw std::runtime_error(fmt::format(
      "--devices names device {}, but this rank sees {} (xe-run --all-devices shows it all)", index,
      count));
}

}  // namespace

Memory::Memory(const Options& options, int local_rank) {
  if (options.memory == "host") return;
  if (options.memory == "exportable") kind_ = ze_app::Kind::exportable;
  if (options.memory == "pinned") kind_ = ze_app::Kind::host;
  if (options.memory == "shared") kind_ = ze_app::Kind::shared;
  device_index_ = choose_device(options.devices, local_rank);
  gpu_ = std::make_unique<ze_app::Gpu>(device_index_);
  void* control = nullptr;
  simulated_ = zeDriverGetExtensionFunctionAddress(ze_app::driver(), XE_SIM_CONTROL, &control) ==
               ZE_RESULT_SUCCESS;
}

Buffer Memory::allocate(size_t size) const {
  size = std::max<size_t>(size, 1);
  if (gpu_) return gpu_->alloc(size, kind_);
  void* pages = std::aligned_alloc(kPage, round_up(size, kPage));
  if (pages == nullptr) throw std::runtime_error(fmt::format("cannot allocate {} bytes", size));
  return {static_cast<uint8_t*>(pages), [](uint8_t* memory) { std::free(memory); }};
}

void Memory::write(void* to, const std::vector<uint8_t>& bytes) const {
  if (gpu_) return gpu_->upload(to, bytes);
  std::copy(bytes.begin(), bytes.end(), static_cast<uint8_t*>(to));
}

std::vector<uint8_t> Memory::read(const void* from, size_t size) const {
  const auto* first = static_cast<const uint8_t*>(from);
  return gpu_ ? gpu_->download(from, size) : std::vector<uint8_t>(first, first + size);
}

void Memory::expect(const void* buffer, const std::vector<uint8_t>& bytes) const {
  const std::vector<uint8_t> found = read(buffer, bytes.size());
  if (found == bytes) return;
  const auto [is, should] = std::mismatch(found.begin(), found.end(), bytes.begin());
  throw std::runtime_error(fmt::format("WRONG DATA: byte {} of {} is {:#04x}, not {:#04x}",
                                       is - found.begin(), bytes.size(), *is, *should));
}

std::string Memory::device_name() const {
  auto properties = ze_app::described<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  ZE_APP_CALL(zeDeviceGetProperties, gpu_->device(), &properties);
  return properties.name;
}

}  // namespace xe::bench
