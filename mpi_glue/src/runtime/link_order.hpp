// Puts the glue in the MPI library's place: beneath the program's PMPI tools, and behind the
// library's own handle. If the program has another MPI, it takes the glue out of the way instead.
#pragma once

#include <string_view>

namespace xe::glue {

// Looks at the libraries that are loaded now. If that gives the function `call` to a tool or to
// another MPI, it returns the new function, and otherwise null.
void* settle_link_order(std::string_view call = {}) noexcept;

// Python loads tools and MPI itself long after the glue, so the call that starts MPI looks again,
// and is passed on to a newcomer. `call` is the name that the caller used: a tool that has called
// the PMPI_ one has seen the call already.
template <class Own, class... Arguments>
int offer_to_newcomers(std::string_view call, const Own& own, Arguments... arguments) {
  const auto newcomer = reinterpret_cast<int (*)(Arguments...)>(settle_link_order(call));
  return newcomer != nullptr ? newcomer(arguments...) : own();
}

}  // namespace xe::glue
