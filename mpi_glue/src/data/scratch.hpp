// Temporary memory. Failures are thrown.
#pragma once

#include <memory>

#include "data/span.hpp"

namespace xe::glue {

// The memory lasts as long as any copy of this.
struct Scratch : Span {
  std::shared_ptr<void> owner;
};

// Exportable memory on a device, or the heap's for a null device.
Scratch scratch_on(Device* device, size_t size);

// Host memory that a copy engine reaches directly.
Scratch pinned_scratch(size_t size);

// Device and pinned memory is kept for reuse, with its registrations and imports, until this.
void free_idle_scratch();

}  // namespace xe::glue
