// How the rig differs from the simulator, for the rig itself and for tests that run on both.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace xe::intel {

// A real GEM handle takes no descriptor. The rig's start here while there is room, so that the
// driver's and the application's are reused as they would be, and can be counted.
constexpr int kFirstHandleDescriptor = 512;

inline bool is_simulator_only(std::string_view name, std::string_view value) {
  // The last two have no effect here, and no test can depend on one.
  constexpr auto kAccepted = std::to_array<std::string_view>(
      {"XE_SIM_BAR", "XE_SIM_CACHE", "XE_SIM_DECOMPRESSION", "XE_SIM_DEVICES", "XE_SIM_DRIVER",
       "XE_SIM_INTEL", "XE_SIM_LOSE_DEVICE", "XE_SIM_MAPPINGS", "XE_SIM_STATS", "XE_SIM_TILES",
       "XE_SIM_VIOLATIONS", "XE_SIM_COMPLETION", "XE_SIM_SEED"});
  if (name == "XE_SIM_COMPLETION" && value == "held") return true;
  return name.starts_with("XE_SIM_") && std::ranges::count(kAccepted, name) == 0;
}

}  // namespace xe::intel
