#include "xe-doctor/small_bar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "common/bytes.hpp"
#include "gpu/device.hpp"
#include "topo/sysfs.hpp"

namespace xe::doctor {
namespace {

// Sysfs does not give the size of a card's memory, but every card that xe drives has this much.
constexpr uint64_t kMinMemory = 4 * kGiB;

// An integrated GPU always has this address. Its BAR is small, and that does no harm.
constexpr const char* kIntegrated = "0000:00:02.0";

// Device memory lies behind BAR 2. Each line of `resource` has a start, an end and flags.
uint64_t memory_bar_size(const std::string& folder) {
  std::istringstream lines(topo::read_text(folder + "/resource"));
  std::string line;
  for (int bar = 0; bar <= 2; ++bar) std::getline(lines, line);
  uint64_t start = 0;
  uint64_t end = 0;
  std::istringstream(line) >> std::hex >> start >> end;
  return end > start ? end - start + 1 : 0;
}

bool is_visible(const std::string& address) {
  return std::ranges::any_of(gpu::devices(), [&](const gpu::Device* device) {
    return device->info().pci_address == address;
  });
}

}  // namespace

topo::Check check_rejected_cards() {
  for (const std::string& node : topo::list_directory("/sys/class/drm")) {
    const std::string card = "/sys/class/drm/" + node + "/device";
    const std::string address = topo::resolved_name(card);
    if (address == kIntegrated || topo::resolved_name(card + "/driver") != "xe") continue;
    const uint64_t size = memory_bar_size(card);
    if (size == 0 || size >= kMinMemory || is_visible(address)) continue;
    return topo::Problem{
        fmt::format("the card at {} has a BAR of only {} MiB, and under xe Intel's driver rejects "
                    "such a card",
                    address, size / kMiB),
        "turn on Resizable BAR and Above 4G Decoding in the firmware"};
  }
  return {};
}

}  // namespace xe::doctor
