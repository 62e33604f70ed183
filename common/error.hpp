// Errors as return values. A function that can fail returns a Result or a Status, which holds
// either its value or an Error: a libfabric error number, and a cause written for the user.
#pragma once

#include <fmt/core.h>
#include <rdma/fi_errno.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tl/expected.hpp>
#include <utility>

namespace xe {

struct Error {
  int code = 0;  // A positive FI_E* number.
  std::string cause;
};

template <class T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;
using Failure = tl::unexpected<Error>;

// Makes a failure with a formatted cause. It converts to any Result.
template <class... Args>
Failure fail(int code, fmt::format_string<Args...> text, Args&&... args) {
  return Failure(Error{code, fmt::format(text, std::forward<Args>(args)...)});
}

// Passes on the error of `failed`, which must hold one, as a Result of any type.
template <class T>
Failure fail(const Result<T>& failed) {
  return Failure(failed.error());
}

// Makes the failure of a system or verbs call. The number needs no translation, because libfabric's
// error numbers below 256 are those of errno.
inline Failure fail_call(const char* call, int number = errno) {
  return fail(number, "{}: {}{}", call, std::generic_category().message(number),
              number == EMFILE ? " (raise the descriptor limit, ulimit -n)" : "");
}

}  // namespace xe
