// Which of the simulator's settings mean something on Intel's driver. Tests use this too.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace xe::intel {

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
