#pragma once

#include <cstring>
#include <vector>

#include "machine/common.hpp"

namespace xe::intel {

// The answer to a query: structures end to end. A caller asks once for its size, then for it.
class Reply {
 public:
  template <class T>
  void add(const T& value) {
    bytes_.resize(bytes_.size() + sizeof value);
    std::memcpy(&*(bytes_.end() - sizeof value), &value, sizeof value);
  }

  size_t size() const { return bytes_.size(); }
  void copy_to(uint64_t address) const {
    std::memcpy(pointer_from<void>(address), bytes_.data(), bytes_.size());
  }

 private:
  std::vector<std::byte> bytes_;
};

constexpr uint64_t kSystemMemory = 24 * kGiB;

}  // namespace xe::intel
