// Temporary memory. Failures are thrown.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <cstddef>
#include <memory>

namespace xe::glue {

using Scratch = std::shared_ptr<std::byte>;

// Exportable memory on a device, or the heap's for a null device.
Scratch scratch_on(fi_xe_verbs_device* device, size_t size);

// Host memory that a copy engine reaches directly.
Scratch pinned_scratch(size_t size);

// Device and pinned memory is kept for reuse, with its registrations and imports, until this.
void free_idle_scratch();

}  // namespace xe::glue
