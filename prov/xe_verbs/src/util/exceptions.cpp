// Reports an exception or an Error to the user, and returns its error number.
#include "util/exceptions.hpp"

#include <cstdio>
#include <new>

#include "util/log.hpp"

namespace xe {

int report_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    std::fputs("xe_verbs: out of memory\n", stderr);
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "xe_verbs: %s\n", error.what());
  } catch (...) {
    std::fputs("xe_verbs: unknown exception\n", stderr);
  }
  return -FI_EOTHER;
}

int log_and_return(const Error& error) {
  if (error.code != FI_EAGAIN) tell_user(error.cause);
  return -error.code;
}

}  // namespace xe
