#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

constinit std::atomic<unsigned> current_generation = 1;

}  // namespace

unsigned generation() { return current_generation; }

void next_generation() { ++current_generation; }

}  // namespace xe::glue
