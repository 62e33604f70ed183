// Failures as values: a libfabric error number and a cause written for the user.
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

template <class... Args>
Failure fail(int code, fmt::format_string<Args...> text, Args&&... args) {
  return Failure(Error{code, fmt::format(text, std::forward<Args>(args)...)});
}

// Hands another result's error on.
template <class T>
Failure fail(const Result<T>& failed) {
  return Failure(failed.error());
}

// The failure of a system or verbs call. libfabric's numbers below 256 are errno's.
inline Failure fail_call(const char* call, int number = errno) {
  return fail(number, "{}: {}{}", call, std::generic_category().message(number),
              number == EMFILE ? " (raise the descriptor limit, ulimit -n)" : "");
}

}  // namespace xe
