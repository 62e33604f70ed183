// Plans for one-sided calls.
#pragma once

#include <optional>

#include "runtime/half_types.hpp"
#include "runtime/provider.hpp"
#include "strategy/arguments.hpp"

namespace xe::glue {

inline constinit std::atomic<int> device_window_count = 0;

// A rank without a GPU may still reach into another's device memory.
inline bool windows_matter(MPI_Datatype type) {
  return gpus_present() || device_window_count.load(std::memory_order_relaxed) != 0 ||
         is_supplied_half(type);
}

int create_window(const char* name, void* base, MPI_Aint size, MPI_Aint unit, MPI_Comm comm,
                  MPI_Win* win, LibraryStep library);
int free_window(MPI_Win* win);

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
