// Turns exceptions and Errors into the negative error numbers of libfabric's C interface. Every
// entry point runs inside catch_to_errno, so that no exception crosses into C.
#pragma once

#include "common/error.hpp"

namespace xe {

// Prints the current exception and returns a negative error number. Call it only in a catch block.
int report_exception() noexcept;

// Returns what `body` returns, which is zero, a count or a negative error number. If `body` throws,
// this reports the exception and returns its number instead.
template <class Body>
[[gnu::always_inline]] inline auto catch_to_errno(Body&& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    return report_exception();
  }
}

// Tells the user why a call failed, unless the code is FI_EAGAIN, and returns the negated code.
int log_and_return(const Error& error);
inline int log_and_return(const Failure& failure) { return log_and_return(failure.value()); }

}  // namespace xe
