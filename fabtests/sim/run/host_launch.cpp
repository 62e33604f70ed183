#include "run/host_launch.hpp"

#include <cstdio>

#include "core/state.hpp"
#include "kernels/host_program.hpp"

namespace xe::sim {
namespace {

class Inspector : public KernelMemory {
 public:
  explicit Inspector(const Launch& launch) : launch_(launch), regions_(launch.regions) {}

  uint64_t host_bytes() const { return host_bytes_; }

 private:
  std::byte* reach(uint64_t address, uint64_t size) override {
    if (std::byte* bytes = find(address, size)) return bytes;
    if (launch_.indirect_regions && fault().empty()) {
      for (Region& region : launch_.indirect_regions(address))
        regions_.push_back(std::move(region));
      if (std::byte* bytes = find(address, size)) return bytes;
    }
    return refuse("reaches outside the allocations that it was given");
  }

  std::byte* find(uint64_t address, uint64_t size) {
    for (const Region& region : regions_) {
      const uint64_t offset = address - region.address;
      if (offset >= region.size || size > region.size - offset) continue;
      host_bytes_ += region.on_host ? size : 0;
      return region.bytes + offset;
    }
    return nullptr;
  }

  const Launch& launch_;
  std::vector<Region> regions_;
  uint64_t host_bytes_ = 0;
};

}  // namespace

void run_on_host(const Launch& launch) {
  auto& program = static_cast<HostProgram&>(*launch.program);
  const std::string& name = program.kernels[launch.kernel].name;
  try {
    if (!launch.checked && program.run_unchecked(launch)) return;
    Inspector inspector(launch);
    program.run(launch, inspector);
    counts().kernel_host_bytes += inspector.host_bytes();
    if (!inspector.fault().empty()) violation("kernel " + name + ' ' + inspector.fault());
  } catch (const BuildFailure& failure) {
    std::fprintf(stderr, "xe_sim: kernel %s: %s\n", name.c_str(), failure.log.c_str());
    throw Refusal{ZE_RESULT_ERROR_DEVICE_LOST};
  }
}

}  // namespace xe::sim
