// The one place where exceptions stop before the C boundary.
#pragma once

#include "common/error.hpp"

namespace xe {

// Reports the exception being handled and returns its negative libfabric number.
int report_exception() noexcept;

// Runs `body`, which returns zero, a count, or a negative libfabric number.
template <class Body>
[[gnu::always_inline]] inline auto catch_to_errno(Body&& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    return report_exception();
  }
}

// Says why a call is refused and returns its negative number.
int log_and_return(const Error& error);
inline int log_and_return(const Failure& failure) { return log_and_return(failure.value()); }

}  // namespace xe
