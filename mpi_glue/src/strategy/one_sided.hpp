// Plans for the calls that move a window's data.
#pragma once

#include <optional>

#include "runtime/half_types.hpp"
#include "strategy/arguments.hpp"
#include "strategy/windows.hpp"

namespace xe::glue {

inline bool windows_matter(MPI_Datatype type) {
  return any_windows() || gpus_present() || is_supplied_half(type);
}

struct Target {
  int& rank;
  MPI_Aint place;
  MPI_Count count;
  MPI_Datatype type;
  MPI_Win win;
};

void put(Call& call, const Buffer& origin, const Target& target);
void get(Call& call, const Buffer& result, const Target& target);
void accumulate(Call& call, const Buffer& origin, const std::optional<Buffer>& result,
                const Target& target, MPI_Op op);
void compare_and_swap(Call& call, const Buffer& origin, const Buffer& compare, const Buffer& result,
                      const Target& target);

}  // namespace xe::glue
