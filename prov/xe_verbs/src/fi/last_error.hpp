// How the process ops and the glue ops fail: with a number, and a cause that the thread can ask
// for. They print nothing, because the caller decides what a failure means.
#pragma once

#include <array>
#include <string_view>

#include "util/exceptions.hpp"

namespace xe::fi {

// This is an array and not a string, so that it stays usable while the thread's destructors run.
inline constinit thread_local std::array<char, 1024> last_cause{};

// Keeps the cause, and returns the negated code.
inline int remember(int code, std::string_view cause) {
  last_cause[cause.copy(last_cause.data(), last_cause.size() - 1)] = '\0';
  return -code;
}

// Runs one operation, which returns a Status, and returns its number.
template <class Body>
int run_op(const Body& body) noexcept {
  try {
    const Status status = body();
    return status ? 0 : remember(status.error().code, status.error().cause);
  } catch (...) {
    const int code = -report_exception();
    return remember(code, fi_strerror(code));
  }
}

}  // namespace xe::fi
