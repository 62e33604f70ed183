// A libFuzzer target. It checks that whatever parses as an address can be printed, and parses the
// same again.
#include <cstdlib>

#include "wire/address.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto address = xe::wire::parse_address(xe::bytes_at(data, size));
  if (!address) return 0;
  if (xe::wire::describe(*address).empty()) std::abort();
  if (xe::wire::parse_address(xe::bytes_of(*address)) != *address) std::abort();
  return 0;
}
