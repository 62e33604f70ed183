// What an origin asks of a target's server. docs/design/mpi-glue.md draws the exchange.
#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace xe::glue {

enum class Action : uint8_t {
  put,
  get,
  // These four are atomic with respect to each other.
  fetch,
  replace,
  reduce,
  compare_and_swap,  // The payload is the operand and then the comparand.
  lock_shared,
  lock_exclusive,
  unlock,
};

struct Update {
  bool is_atomic() const { return action >= Action::fetch; }
  size_t operand_size(size_t payload_size) const {
    return action == Action::compare_and_swap ? payload_size / 2 : payload_size;
  }

  Action action = Action::put;
  bool fetches = false;  // The reply has the target's data from before the update.
  kernels::Reduction reduction{};
};

// How many of an origin's target datatypes a server remembers. The origin chooses their slots.
constexpr int kShapeSlots = 8;

// A new shape follows in a message of its own, and then the payload, unless it is inline. The
// server answers every request but an unlock.
struct Request {
  static constexpr int kContiguous = -1;

  size_t size() const { return offsetof(Request, payload) + (is_inline ? payload_size : 0); }

  uint64_t window = 0;
  uint64_t task = 0;  // The id of the two tasks that exchange the rest.
  int64_t offset = 0;
  int64_t count = 0;  // Of bytes, if the target is contiguous.
  uint64_t payload_size = 0;
  uint64_t shape_words = 0;  // Zero if the slot holds the shape already.
  int shape_slot = kContiguous;
  int origin = 0;
  Update update;
  bool is_inline = false;
  std::array<std::byte, 64> payload{};
};

}  // namespace xe::glue
