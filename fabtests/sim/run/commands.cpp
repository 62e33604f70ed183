#include "run/commands.hpp"

#include <cstring>

#include "memory/compression.hpp"
#include "memory/files.hpp"
#include "memory/migration.hpp"
#include "memory/sharing.hpp"
#include "memory/virtual.hpp"

namespace xe::sim {
namespace {

// What a broken link to another card gives: reads see junk, and writes are lost.
std::shared_ptr<std::byte> junk(size_t size) {
  const Piece file{create_file("xe_sim_junk", round_up(size, kPage)), round_up(size, kPage)};
  auto bytes = map_files({&file, 1});
  std::memset(bytes.get(), 0xdb, size);
  return backing().pin(bytes, file.size);
}

void cross_to_peer(const Device& device, Storage& storage, Operand& operand) {
  if (!storage.on_device() || storage.card == device.card) return;
  const Peer peer = settings().peer;
  require(peer != Peer::none, ZE_RESULT_ERROR_INVALID_ARGUMENT);
  require(peer != Peer::fail, ZE_RESULT_ERROR_UNKNOWN);
  if (peer == Peer::corrupt) {
    operand.keep = junk(operand.range.size);
    operand.bytes = operand.keep.get();
  }
  if (storage.device->card != device.card) note_visit(storage.owner(), device.card);
}

// A range may run on through adjacent mappings, which the backing also has side by side.
void resolve_mappings(const Device& device, Operand& operand) {
  const Range range = operand.range;
  if (operand.storage) {
    operand.bytes = operand.storage->bytes.get() + (range.base - operand.storage->base);
  }
  for (uint64_t next = range.base; next - range.base < range.size;) {
    const auto mapping = storage_at(device.driver, next);
    if (!mapping || !mapping->physical) {
      reject(std::to_string(range.size) + " bytes at " + hex(range.base) + " include " + hex(next) +
             ", where no physical memory is mapped");
    }
    cross_to_peer(device, *mapping, operand);
    next = mapping->base + mapping->size;
  }
}

Operand resolve(const Device& device, uint64_t address, size_t size) {
  Operand operand{{address, size},
                  static_cast<std::byte*>(pointer_to(address)),
                  storage_at(device.driver, address),
                  nullptr};
  Storage* storage = operand.storage.get();
  if (reservation_around({address, 1})) {
    resolve_mappings(device, operand);
    return operand;
  }
  if (!storage && !looks_like_device_address(address)) return operand;
  if (!storage || !allocation_at(*storage, address).holds(address, size)) {
    reject(std::to_string(size) + " bytes at " + hex(address) +
           " are not inside a live allocation of this driver");
  }
  make_resident(*storage);
  operand.bytes = storage->bytes.get() + (address - storage->base);
  if (storage->type == ZE_MEMORY_TYPE_SHARED) {
    migrate_to_device(storage->cpu_view.get(), storage->capacity);
  }
  cross_to_peer(device, *storage, operand);
  return operand;
}

}  // namespace

Command copy_command(const Device& device, void* to, const void* from, size_t size) {
  require(to && from, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  Command command;
  if (size == 0) return command;
  const Operand target = resolve(device, address_of(to), size);
  const Operand source = resolve(device, address_of(from), size);
  if (to != from && target.range.overlaps(source.range)) {
    reject("a copy from " + hex(address_of(from)) + " to " + hex(address_of(to)) + " overlaps");
  }
  command.kind = Command::Kind::copy;
  command.operands = {target, source};
  command.work = [to = target.bytes, from = source.bytes, size](Executor& executor) {
    executor.copy(to, from, size);
  };
  command.bytes = size;
  if (source.on_device()) {
    command.traffic =
        target.on_device() ? &counts().device_to_device_bytes : &counts().device_to_host_bytes;
  } else if (target.on_device()) {
    command.traffic = &counts().host_to_device_bytes;
  }
  return command;
}

Command fill_command(const Device& device, void* to, std::span<const std::byte> pattern,
                     size_t size) {
  require(to && pattern.data(), ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(!pattern.empty(), ZE_RESULT_ERROR_INVALID_SIZE);
  Command command;
  if (size == 0) return command;
  command.kind = Command::Kind::copy;
  command.operands = {resolve(device, address_of(to), size)};
  command.work = [to = command.operands[0].bytes,
                  kept = std::vector(pattern.begin(), pattern.end()),
                  size](Executor& executor) { executor.fill(to, kept, size); };
  return command;
}

Command kernel_command(const Device& device, Launch launch) {
  Command command;
  command.kind = Command::Kind::kernel;
  launch.checked = settings().completion != Completion::eager;
  std::vector<std::shared_ptr<Reservation>> reservations;
  const auto& parameters = launch.program->kernels[launch.kernel].parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_pointer) continue;
    uint64_t address = 0;
    std::memcpy(&address, launch.arguments[i].data(), sizeof address);
    const auto storage = storage_at(device.driver, address);
    const Range whole =
        storage && !storage->is_pinned() ? allocation_at(*storage, address) : Range{};
    if (whole.size == 0) {
      launch.checked |= address != 0;  // Harmless unless the kernel uses it.
      continue;
    }
    const Operand operand = resolve(device, whole.base, whole.size);
    address = address_of(operand.bytes) + (address - whole.base);
    std::memcpy(launch.arguments[i].data(), &address, sizeof address);
    if (storage->physical && !operand.keep) {
      reservations.push_back(reservation_around(whole));
    } else {
      launch.regions.push_back({operand.bytes, whole.size, !operand.on_device()});
    }
    launch.checked |= !operand.on_device();
    command.operands.push_back(operand);
  }
  // In virtual memory a kernel may touch whatever is mapped when it runs.
  command.work = [launch = std::move(launch), reservations](Executor& executor) {
    if (reservations.empty()) return executor.launch(launch);
    Launch now = launch;
    for (const auto& reservation : reservations) {
      const auto mapped = reservation->regions();
      now.regions.insert(now.regions.end(), mapped.begin(), mapped.end());
    }
    executor.launch(now);
  };
  return command;
}

}  // namespace xe::sim
