// Storage outside its process or device: descriptors, IPC handles, imports and CPU mappings.
#pragma once

#include "memory/heap.hpp"

namespace xe::sim {

// The dma-buf of the first piece. Who must close it depends on XE_SIM_EXPORT_FD.
int export_by_query(Storage& storage);

ze_ipc_mem_handle_t make_ipc_handle(Storage& storage, uint64_t address, size_t piece);
void put_ipc_handle(const ze_ipc_mem_handle_t& handle);

// Each returns the address of the import.
uint64_t open_ipc_handles(Device& device, std::span<const ze_ipc_mem_handle_t> handles);
uint64_t import_dmabuf(Driver& driver, Device* device, int fd);

// Pins plain host memory for copies.
void import_host_pointer(Driver& driver, void* pointer, size_t size);

// The storage's first byte in a CPU mapping that lasts as long as the storage. Null if refused.
std::byte* map_to_host(Storage& storage);

// Another card is about to use the storage. The driver imports it there, and in doing so closes the
// descriptor that it had exported.
void note_visit(Storage& storage, unsigned card);

}  // namespace xe::sim
