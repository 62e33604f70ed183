#include "gpu/walker.hpp"

#include <bit>

#include "kernels/catalog.hpp"
#include "machine/common.hpp"
#include "machine/machine.hpp"

namespace xe::intel {
namespace {

constexpr size_t kGroupCounts = 7;

// Xe2 has one more word before the interface descriptor, so the rest is found from the end.
constexpr size_t kInlineWords = 8;
constexpr size_t kPostSyncWords = 5;
constexpr size_t kDescriptorWords = 8;

size_t inline_data(const Instruction& command) { return command.length() - kInlineWords; }
size_t post_sync(const Instruction& command) { return inline_data(command) - kPostSyncWords; }
size_t descriptor(const Instruction& command) { return post_sync(command) - kDescriptorWords; }

// The arguments start in the command itself, and go on in the general state heap.
std::vector<std::byte> payload_of(const Instruction& command, const Heaps& heaps,
                                  const AddressSpace& space) {
  const bool emits_inline = command.flag(4, 25);
  const auto first = std::as_bytes(
      std::span(command.words).subspan(inline_data(command), emits_inline ? kInlineWords : 0));
  const uint32_t indirect_size = command.field(2, 0, 16);
  std::vector<std::byte> payload(first.begin(), first.end());
  payload.resize(first.size() + indirect_size);
  space.read(payload.data() + first.size(), heaps.general_state + (command.words[3] & ~63U),
             indirect_size);
  return payload;
}

Launch::Shape shape_of(const Instruction& command, uint32_t lanes) {
  constexpr uint32_t kLocalKiB[] = {0, 1, 2, 4, 8, 16, 32, 64, 24, 48, 96, 128, 192, 256, 384};
  const size_t group = descriptor(command) + 5;
  const uint32_t local_memory = command.field(group, 16, 20);
  if (local_memory >= std::size(kLocalKiB)) throw Hang{"an unknown size of local memory"};
  const uint32_t* const groups = &command.words[kGroupCounts];
  Launch::Shape shape{
      .groups = {groups[0], groups[1], groups[2]},
      .group_size = std::nullopt,
      .threads = command.field(group, 0, 9),
      .lanes_of_last_thread = std::min<uint32_t>(lanes, std::popcount(command.words[5])),
      .local_memory = kLocalKiB[local_memory] * 1024};
  if (const bool makes_local_ids = command.flag(4, 29); makes_local_ids) {
    shape.group_size = {command.field(6, 0, 9) + 1, command.field(6, 10, 19) + 1,
                        command.field(6, 20, 29) + 1};
  }
  return shape;
}

// The driver polls the context's end, so that comes last. SYCL takes an end that is not later than
// the start for a clock that has wrapped.
template <class Word>
void write_timestamps(const AddressSpace& space, uint64_t address, uint64_t started) {
  const uint64_t ended = std::max(timestamp(), started + 4);  // Its low word is still above 1.
  enum Slot { kContextStart, kGlobalStart, kContextEnd, kGlobalEnd };
  for (const Slot slot : {kContextStart, kGlobalStart, kGlobalEnd, kContextEnd}) {
    space.store<Word>(address + slot * sizeof(Word), slot < kContextEnd ? started : ended);
  }
}

void announce_end(const Instruction& command, uint64_t offset, uint64_t started,
                  const AddressSpace& space) {
  enum Operation { kWriteImmediate = 1, kWriteTimestamps = 3 };
  const size_t first = post_sync(command);
  const uint32_t operation = command.field(first, 0, 1);
  const uint64_t address = command.quad(first + 1) + offset;
  if (operation == kWriteImmediate) return space.store(address, command.quad(first + 3));
  if (operation != kWriteTimestamps) return;
  if (machine().model.xe2) return write_timestamps<uint64_t>(space, address, started);
  write_timestamps<uint32_t>(space, address, started);
}

}  // namespace

void walk(const Instruction& command, const Heaps& heaps, Registers& registers,
          const AddressSpace& space) {
  const uint64_t started = timestamp();
  // Where tiles share a launch, the first does all of it. The driver waits for every tile anyway.
  const bool partitioned = command.flag(0, 9);
  if (!partitioned || registers.partition() == 0) {
    const uint64_t entry = heaps.instructions + (command.words[descriptor(command)] & ~63U);
    const auto kernel = recognise_kernel(space, entry);
    kernel->run(Launch(kernel->binary, payload_of(command, heaps, space),
                       shape_of(command, kernel->binary.lanes), space));
  }
  announce_end(command, partitioned ? registers.partition_offset() : 0, started, space);
}

}  // namespace xe::intel
