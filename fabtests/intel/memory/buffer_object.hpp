// The memory behind a GEM handle.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/unique_fd.hpp"

namespace xe::intel {

// Handles and GPU bindings share it. Its file is what an export hands out as the dma-buf, and is
// named as the simulator's are. All three factories throw Errno.
struct BufferObject {
  static std::shared_ptr<BufferObject> create(unsigned card, uint64_t size, bool in_vram);
  static std::shared_ptr<BufferObject> import(int dmabuf);
  static std::shared_ptr<BufferObject> of_user_pages(uint64_t address, uint64_t size);

  UniqueFd file;  // Empty for user pages.
  ino_t inode = 0;
  std::shared_ptr<std::byte> bytes;  // The GPU's view, which no count sees.
  uint64_t size = 0;
  bool for_application = false;  // Not for the driver's own use.
  bool on_device = false;        // For the counts, to which shared USM is host memory.
  bool exportable = true;
};

}  // namespace xe::intel
