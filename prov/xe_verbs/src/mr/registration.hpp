// Registers memory of any kind with a NIC, through the process's caches.
#pragma once

#include "gpu/span.hpp"
#include "mr/registrar.hpp"

namespace xe::mr {

// The span is not empty, and its DeviceAllocation is held for as long as the result. A failure's
// cause is a fixed phrase, and its code FI_ENOMEM where locked memory has run out.
Result<Region> register_span(Registrar& nic, const gpu::Span& memory, Access access);

// Where every NIC finds the first byte of a span that has been registered.
uint64_t nic_address(const gpu::Span& memory);

// The address of the page that holds `address`.
uintptr_t page_start(const void* address);

// Frees locked memory by letting go of host registrations that are not in use. Returns whether
// there were any.
bool shed_idle_registrations();

// Whether any locked memory will come back as transfers end.
bool holds_host_registrations();

// The failure that names the limit to raise.
Failure out_of_locked_memory();

}  // namespace xe::mr
