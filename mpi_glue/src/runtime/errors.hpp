// Failures inside the glue, and how they become MPI errors.
#pragma once

#include <cstdint>
#include <new>
#include <type_traits>

#include "common/error.hpp"
#include "runtime/library.hpp"

namespace xe::glue {

// A PMPI call's return value as a Status. MPI has run the error handler already, so the code is
// kept, negated, and raise hands it back as it is.
inline Status mpi_status(int code) {
  if (code == MPI_SUCCESS) return {};
  return Failure(Error{-code, {}});
}

// An MPI error code whose string is "call: cause".
int error_code(const char* call, const Error& error);

std::string error_text(int code);

// The communicator, window or file whose error handler answers for a call.
class Owner {
 public:
  Owner() = default;
  // MPICH's communicators and windows are both ints, so the handle's type cannot choose.
  static Owner of_comm(MPI_Comm comm) { return {Kind::comm, comm}; }
  static Owner of_win(MPI_Win win) { return {Kind::win, win}; }
  static Owner of_file(MPI_File file) { return {Kind::file, file}; }

  bool operator==(const Owner&) const = default;
  bool is_file() const { return kind_ == Kind::file; }
  void call_handler(int code) const;

 private:
  enum class Kind { none, comm, win, file };

  template <class Handle>
  Owner(Kind kind, Handle handle) : kind_(kind), handle_((intptr_t)handle) {}

  Kind kind_ = Kind::none;
  intptr_t handle_ = 0;
};

struct Site {
  const char* call;
  Owner owner;
};

// Runs the error handler with that code, and returns the code.
int raise(const Site& site, const Error& error);
inline int raise(MPI_Comm comm, const char* call, const Error& error) {
  return raise({call, Owner::of_comm(comm)}, error);
}

// Strategies throw Error, which `guarded` turns into an MPI error.
template <class T>
T require(Result<T> result) {
  if (!result) throw std::move(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
inline void require(int mpi_code) { require(mpi_status(mpi_code)); }

template <class... Args>
[[noreturn]] void refuse(int code, fmt::format_string<Args...> text, Args&&... args) {
  throw Error{code, fmt::format(text, std::forward<Args>(args)...)};
}

// The exception being handled, as an Error.
Error current_error();

// `body` returns an MPI error code.
template <class Body>
int guarded(const Site& site, Body&& body) {
  try {
    return body();
  } catch (...) {
    return raise(site, current_error());
  }
}

// For callers that take failures as values.
template <class Body>
auto attempt(Body&& body) -> Result<decltype(body())> {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return {};
    } else {
      return body();
    }
  } catch (...) {
    return Failure(current_error());
  }
}

}  // namespace xe::glue
