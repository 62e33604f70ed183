// The entry point of memory registration: it gets an MR for host or device memory from the
// process's caches.
#pragma once

#include "gpu/span.hpp"
#include "mr/registrar.hpp"

namespace xe::mr {

// Returns an MR that covers `memory`, which must not be empty. The result keeps the span's
// DeviceAllocation alive. A failure's cause is fit to be a staging reason, and its code is
// FI_ENOMEM if locked memory has run out.
Result<MrRef> register_span(Registrar& nic, const gpu::Span& memory, Access access);

// Returns the address by which work requests name the first byte of a registered span. It is the
// same on every NIC.
uint64_t nic_address(const gpu::Span& memory);

// Returns the address of the page that holds `address`.
uintptr_t page_start(const void* address);

// Frees locked memory by evicting the host MRs that are not in use. Returns whether there were any.
bool evict_idle_registrations();

// Returns whether any host MR exists, and so whether waiting can free locked memory.
bool holds_host_registrations();

// Returns the failure for exhausted locked memory, which names the limit to raise.
Failure out_of_locked_memory();

}  // namespace xe::mr
