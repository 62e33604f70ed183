// Draws identifiers from the kernel's random number generator.
#include "util/random.hpp"

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace xe {

uint64_t random_id() {
  uint64_t value = 0;
  while (value == 0) {
    if (::getentropy(&value, sizeof value) != 0) {
      throw std::system_error(errno, std::generic_category(), "getentropy");
    }
  }
  return value;
}

}  // namespace xe
