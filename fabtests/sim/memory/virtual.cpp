#include "memory/virtual.hpp"

#include <sys/mman.h>

#include "memory/files.hpp"

namespace xe::sim {
namespace {

struct Reservations : std::map<uint64_t, std::shared_ptr<Reservation>> {};

}  // namespace

std::vector<Region> Reservation::regions() const {
  std::vector<Region> all;
  for (const auto& [base, mapping] : mappings) {
    if (all.empty() || all.back().bytes + all.back().size != mapping->bytes.get()) {
      all.push_back({base, mapping->bytes.get(), 0, false});
    }
    all.back().size += mapping->size;
  }
  return all;
}

uint64_t reserve(Driver& driver, size_t size) {
  const auto reservation = std::make_shared<Reservation>();
  reservation->driver = &driver;
  reservation->bytes = reserve_addresses(size, 2 * kMiB);
  // As in Intel's driver, the last mapping that the call makes is the one that it returns.
  reservation->addresses = reserve_addresses(size, 2 * kMiB);
  reservation->range = {address_of(reservation->addresses.get()), size};
  the<Reservations>()[reservation->range.base] = reservation;
  return reservation->range.base;
}

void unreserve(const Reservation& reservation) {
  the<Reservations>().erase(reservation.range.base);
}

std::shared_ptr<Reservation> reservation_around(Range range) {
  const auto after = the<Reservations>().upper_bound(range.base);
  if (after == the<Reservations>().begin()) return nullptr;
  const auto& found = std::prev(after)->second;
  return found->range.holds(range.base, range.size) ? found : nullptr;
}

bool is_mapped(const Storage& physical) {
  bool found = false;
  for_each_storage([&](const Storage& storage) { found |= storage.physical.get() == &physical; });
  return found;
}

void map_physical(Reservation& reservation, Range range, std::shared_ptr<Storage> physical,
                  size_t offset) {
  const auto mapping = std::make_shared<Storage>();
  mapping->type = physical->type;
  mapping->driver = physical->driver;
  mapping->device = physical->device;
  mapping->card = physical->card;
  mapping->base = range.base;
  mapping->live[0] = mapping->size = mapping->capacity = range.size;
  mapping->bytes = {reservation.bytes,
                    reservation.bytes.get() + (range.base - reservation.range.base)};
  map_file_at(mapping->bytes.get(), range.size, physical->pieces.front().fd.get(), offset);
  mapping->physical = std::move(physical);
  mapping->physical_offset = offset;
  admit(mapping);
  reservation.mappings[range.base] = mapping;
}

// Blank pages take the mapping's place, so that a command that still uses it cannot crash.
void unmap_physical(Reservation& reservation, uint64_t address) {
  const auto mapping = reservation.mappings.at(address);
  require(system_mmap(mapping->bytes.get(), mapping->size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED,
          ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
  withdraw(*mapping);
  reservation.mappings.erase(address);
}

}  // namespace xe::sim
