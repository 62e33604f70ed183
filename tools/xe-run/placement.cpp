#include "xe-run/placement.hpp"

#include <algorithm>
#include <sstream>

#include "common/values.hpp"
#include "support/environment.hpp"

namespace xe::run {
namespace {

using tools::set_variable;
using tools::variable;

constexpr const char* kMask = "ZE_AFFINITY_MASK";
constexpr const char* kNics = "FI_XE_VERBS_DEVICE";

// The result is in the mask's order. Like the driver, this ignores entries that name no tile.
std::vector<Tile> named_by(const std::string& mask, std::vector<Tile> machine) {
  std::vector<Tile> named;
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    const std::string prefix = normalized(entry) + '.';
    const auto others = std::stable_partition(
        machine.begin(), machine.end(),
        [&](const Tile& tile) { return (tile.mask + '.').starts_with(prefix); });
    named.insert(named.end(), machine.begin(), others);
    machine.erase(machine.begin(), others);
  }
  return named;
}

std::vector<Tile> preferring_discrete(const std::vector<Tile>& machine) {
  std::vector<Tile> discrete = machine;
  std::erase_if(discrete, [](const Tile& tile) { return tile.integrated; });
  return discrete.empty() ? machine : discrete;
}

// Equally near NICs are named in turn, since the first carries all of a rank's small messages.
std::string rotated(std::string nics, uint64_t local_rank) {
  nics += ',';
  for (auto turns = local_rank % std::ranges::count(nics, ','); turns > 0; --turns) {
    std::rotate(nics.begin(), std::ranges::find(nics, ',') + 1, nics.end());
  }
  nics.pop_back();
  return nics;
}

}  // namespace

bool mask_is_set() { return !variable(kMask).empty() && variable(kMask) != "default"; }

std::vector<Tile> visible_tiles(const std::vector<Tile>& machine) {
  return mask_is_set() ? named_by(variable(kMask), machine) : machine;
}

std::optional<std::string> mask_problem(const std::vector<Tile>& machine) {
  if (!mask_is_set() || machine.empty()) return std::nullopt;
  std::istringstream entries(variable(kMask));
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (!named_by(entry, machine).empty()) continue;
    const bool is_flat = machine.front().mask.find('.') == std::string::npos;
    return fmt::format(
        "'{}' in {} names no tile{}: they are {} to {}{}", entry, kMask,
        visible_tiles(machine).empty() ? ", and the program will see no GPU" : "",
        machine.front().mask, machine.back().mask,
        is_flat && entry.find('.') != std::string::npos
            ? ", and CARD.TILE needs a card of several tiles and ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"
            : "");
  }
  return std::nullopt;
}

Placement::Placement(const std::vector<Tile>& machine)
    : tiles_(mask_is_set() ? visible_tiles(machine) : preferring_discrete(machine)),
      users_nics_(variable(kNics)) {}

Tile Placement::tile_of(uint64_t local_rank) const {
  Tile tile = tiles_[local_rank % tiles_.size()];
  tile.nics = users_nics_.empty() ? rotated(tile.nics, local_rank) : users_nics_;
  return tile;
}

std::string Placement::describe(uint64_t local_rank) const {
  if (tiles_.empty()) return fmt::format("local rank {}: no GPU", local_rank);
  const Tile tile = tile_of(local_rank);
  return fmt::format("local rank {}: {}={} ({}), {}", local_rank, kMask, tile.mask, tile.gpu,
                     tile.nics.empty() ? "no NIC" : fmt::format("{}={}", kNics, tile.nics));
}

void Placement::apply(uint64_t local_rank) const {
  if (tiles_.empty()) return;
  const Tile tile = tile_of(local_rank);
  set_variable(kMask, tile.mask);
  if (!tile.nics.empty()) set_variable(kNics, tile.nics);
}

}  // namespace xe::run
