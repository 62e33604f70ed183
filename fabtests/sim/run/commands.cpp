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

// The whole allocation around an address, if kernels can use it.
std::optional<Operand> allocation_for_kernel(const Device& device, uint64_t address) {
  const auto storage = storage_at(device.driver, address);
  const Range whole = storage && !storage->is_pinned() ? allocation_at(*storage, address) : Range{};
  if (whole.size == 0) return std::nullopt;
  return resolve(device, whole.base, whole.size);
}

// Null unless the operand is a mapping of virtual memory, and the link to it works.
std::shared_ptr<Reservation> reservation_of(const Operand& operand) {
  return operand.storage->physical && !operand.keep ? reservation_around(operand.range) : nullptr;
}

Region region_of(const Operand& operand) {
  return {operand.range.base, operand.bytes, operand.range.size, !operand.on_device(),
          operand.keep};
}

// Only the kinds of memory that `allowed` names are resident when the kernel runs.
std::vector<Region> indirect_regions(const Device& device,
                                     ze_kernel_indirect_access_flags_t allowed,
                                     uint64_t address) try {
  const auto operand = allocation_for_kernel(device, address);
  if (!operand) return {};
  auto needed = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST;
  if (operand->on_device()) needed = ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE;
  if (operand->storage->type == ZE_MEMORY_TYPE_SHARED)
    needed = ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED;
  if ((allowed & needed) == 0) return {};
  if (const auto reservation = reservation_of(*operand)) return reservation->regions();
  return {region_of(*operand)};
} catch (const Refusal&) {
  return {};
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

// A depth of zero means two dimensions, and no slice pitch.
Command region_command(const Device& device, const Box& to, const Box& from) {
  const ze_copy_region_t& size = from.region;
  require(to.base && from.base, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(to.region.width == size.width && to.region.height == size.height &&
          to.region.depth == size.depth);
  const auto row_at = [](const Box& box, uint64_t row, uint64_t slice) {
    const uint64_t slices = box.region.depth == 0 ? 0 : box.region.originZ + slice;
    return pointer_to(address_of(box.base) + box.region.originX +
                      (box.region.originY + row) * box.row_pitch + slices * box.slice_pitch);
  };
  Command whole;
  std::vector<std::function<void(Executor&)>> rows;
  for (uint32_t slice = 0; slice < std::max(size.depth, 1U) && size.width != 0; ++slice) {
    for (uint32_t row = 0; row < size.height; ++row) {
      Command copy =
          copy_command(device, row_at(to, row, slice), row_at(from, row, slice), size.width);
      whole.kind = copy.kind;
      whole.operands.insert(whole.operands.end(), copy.operands.begin(), copy.operands.end());
      whole.traffic = copy.traffic;
      whole.bytes += copy.bytes;
      rows.push_back(std::move(copy.work));
    }
  }
  whole.work = [rows = std::move(rows)](Executor& executor) {
    for (const auto& row : rows) row(executor);
  };
  return whole;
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

Command kernel_command(const Device& device, Launch launch,
                       ze_kernel_indirect_access_flags_t indirect) {
  Command command;
  command.kind = Command::Kind::kernel;
  launch.checked = settings().completion != Completion::eager;
  // A lowered kernel is held to its arguments, so that an overrun shows wherever it lands.
  if (indirect != 0 && !launch.program->is_lowered) {
    launch.indirect_regions = [&device, indirect](uint64_t address) {
      return indirect_regions(device, indirect, address);
    };
  }
  std::vector<std::shared_ptr<Reservation>> reservations;
  const auto& parameters = launch.program->kernels[launch.kernel].parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind != Parameter::Kind::pointer) continue;
    const auto operand = allocation_for_kernel(device, launch.pointer(i));
    if (!operand) {
      launch.checked |= launch.pointer(i) != 0;  // Harmless unless the kernel uses it.
      continue;
    }
    if (const auto reservation = reservation_of(*operand)) {
      reservations.push_back(reservation);
    } else {
      launch.regions.push_back(region_of(*operand));
    }
    launch.checked |= !operand->on_device();
    command.operands.push_back(*operand);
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
