// Reads info objects. Failures are thrown.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "runtime/errors.hpp"

namespace xe::glue {

inline std::optional<std::string> info_value(MPI_Info info, const char* key) {
  if (info == MPI_INFO_NULL) return std::nullopt;
  std::array<char, MPI_MAX_INFO_VAL + 1> value{};
  int found = 0;
  require(PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value.data(), &found));
  if (found == 0) return std::nullopt;
  return value.data();
}

}  // namespace xe::glue
