#include "memory/transfer.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "machine/common.hpp"

namespace xe::intel {
namespace {

// The driver also uploads to objects of its own, which is no data of the application's.
void count_copy(const BufferObject& to, const BufferObject& from, uint64_t size) {
  if (to.on_device && from.on_device) {
    counts().device_to_device_bytes += size;
  } else if (to.on_device && to.for_application) {
    counts().host_to_device_bytes += size;
  } else if (from.on_device) {
    counts().device_to_host_bytes += size;
  }
}

}  // namespace

void copy(const AddressSpace& space, uint64_t to, uint64_t from, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    const Binding target = space.at(to + done);
    const Binding source = space.at(from + done);
    const uint64_t part = std::min({size - done, target.size, source.size});
    if (target.compressed == source.compressed) {
      std::memmove(target.bytes, source.bytes, part);
    } else {
      recode(target.bytes, source.bytes, part);
    }
    count_copy(*target.object, *source.object, part);
    done += part;
  }
}

void fill(const AddressSpace& space, uint64_t to, std::span<const std::byte> pattern,
          uint64_t size) {
  if (pattern.empty()) throw Hang{"a fill has no pattern"};
  std::vector<std::byte> block;
  while (block.size() < std::min(size, 4 * kPage)) {
    block.insert(block.end(), pattern.begin(), pattern.end());
  }
  for (uint64_t done = 0; done < size; done += block.size()) {
    space.write(to + done, block.data(), std::min<uint64_t>(size - done, block.size()));
  }
}

}  // namespace xe::intel
