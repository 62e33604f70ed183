// Chooses the GPU tile and the NICs of each local rank.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "xe-run/survey.hpp"

namespace xe::run {

// The tiles that a program would see under the ZE_AFFINITY_MASK of the environment.
std::vector<Tile> visible_tiles(const std::vector<Tile>& machine);

// Describes the first entry of ZE_AFFINITY_MASK that names no tile. The driver ignores it silently.
std::optional<std::string> mask_problem(const std::vector<Tile>& machine);
bool mask_is_set();

class Placement {
 public:
  // Keeps within the ZE_AFFINITY_MASK and FI_XE_VERBS_DEVICE of the environment.
  explicit Placement(const std::vector<Tile>& machine);

  // Local ranks take the tiles in turn, and share them when they outnumber them.
  size_t tile_count() const { return tiles_.size(); }

  std::string describe(uint64_t local_rank) const;
  void apply(uint64_t local_rank) const;

 private:
  Tile tile_of(uint64_t local_rank) const;

  std::vector<Tile> tiles_;
  std::string users_nics_;
};

}  // namespace xe::run
