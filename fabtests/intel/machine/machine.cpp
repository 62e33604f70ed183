#include "machine/machine.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "common/values.hpp"
#include "core/settings.hpp"
#include "machine/common.hpp"
#include "machine/differences.hpp"

namespace xe::intel {
namespace {

using Text = std::string_view;

constexpr Model kModels[] = {
    {.name = "battlemage",
     .driver = KernelDriver::xe,
     .device_id = 0xe20b,
     .revision = 0,
     .xe2 = true,
     .renders = true,
     .address_bits = 48,
     .register_bytes = 64,
     .default_cards = 1,
     .most_tiles = 1,
     .copy_engines = 1,
     .slices = 5,
     .subslices = 20,
     .memory = 12 * kGiB},
    {.name = "max",
     .driver = KernelDriver::xe,
     .device_id = 0x0bd5,
     .revision = 0x2f,
     .xe2 = false,
     .renders = false,
     .address_bits = 57,
     .register_bytes = 64,
     .default_cards = 2,
     .most_tiles = 2,
     .copy_engines = 8,
     .slices = 8,
     .subslices = 64,
     .memory = 64 * kGiB},
    {.name = "flex",
     .driver = KernelDriver::i915,
     .device_id = 0x56c0,
     .revision = 8,
     .xe2 = false,
     .renders = true,
     .address_bits = 48,
     .register_bytes = 32,
     .default_cards = 1,
     .most_tiles = 1,
     .copy_engines = 1,
     .slices = 1,
     .subslices = 32,
     .memory = 16 * kGiB},
};

// Returns false, for the caller's verdict.
bool refuse(const char* name, Text accepted) {
  fmt::print(stderr, "xe_sim: {}={} is not accepted; give {}\n", name, sim::environment(name),
             accepted);
  return false;
}

bool has_no_simulator_only_setting() {
  bool none = true;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const Text setting = *entry;
    const size_t equals = setting.find('=');
    if (equals == Text::npos || equals + 1 == setting.size()) continue;
    if (!is_simulator_only(setting.substr(0, equals), setting.substr(equals + 1))) continue;
    fmt::print(stderr, "xe_sim: {} is not accepted on Intel's driver\n", setting);
    none = false;
  }
  return none;
}

bool read_tiles(Machine& machine) {
  const unsigned most = machine.model.most_tiles;
  machine.tiles = sim::settings().tiles.value_or(most);
  return machine.tiles <= most || refuse("XE_SIM_TILES", most == 1 ? "1" : "1 or 2");
}

bool read_bar(Machine& machine) {
  const Text given = sim::environment("XE_SIM_BAR");
  machine.bar = machine.model.memory;
  if (given.empty()) return true;
  const uint64_t size = parse_size(given).value_or(parse_number(given).value_or(0));
  machine.bar = std::min(size, machine.bar);
  return (std::has_single_bit(size) && size >= sim::kMiB) ||
         refuse("XE_SIM_BAR", "a power of two of at least 1M, such as 256M");
}

Machine read_machine() {
  const Model* const model =
      std::ranges::find(kModels, sim::environment("XE_SIM_INTEL"), &Model::name);
  if (model == std::end(kModels)) {
    refuse("XE_SIM_INTEL", "battlemage|max|flex");
    return {.model = kModels[0]};
  }
  Machine machine{.model = *model};
  if (sim::settings().valid && has_no_simulator_only_setting() && read_tiles(machine) &&
      read_bar(machine)) {
    machine.cards = sim::settings().cards.value_or(model->default_cards);
  }
  return machine;
}

}  // namespace

const Machine& machine() {
  static const Machine chosen = read_machine();
  return chosen;
}

}  // namespace xe::intel
