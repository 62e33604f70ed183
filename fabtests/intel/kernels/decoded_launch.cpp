#include "kernels/decoded_launch.hpp"

#include "machine/machine.hpp"

namespace xe::intel {

// A kernel is told only what it asks for, so the size is in one of several places.
Launch::Sizes Launch::group_sizes() const {
  const uint32_t items = (shape_.threads - 1) * binary_.lanes + shape_.lanes_of_last_thread;
  Sizes sizes{1, 1, 1};
  if (binary_.group_size_offset) {
    read(sizes.data(), *binary_.group_size_offset, sizeof sizes);
  } else if (shape_.group_size) {
    sizes = *shape_.group_size;
  } else if (binary_.local_id_bytes == 0) {
    sizes[0] = items;
  } else {
    // The payload ends with the last thread's local ids. Each dimension's fill whole registers.
    const size_t register_bytes = machine().model.register_bytes;
    const size_t step = std::max(register_bytes, binary_.lanes * sizeof(uint16_t));
    const size_t last_item = payload_.size() - binary_.local_id_bytes +
                             (shape_.lanes_of_last_thread - 1) * sizeof(uint16_t);
    for (size_t i = 0; i < sizes.size() && i * step < binary_.local_id_bytes; ++i) {
      uint16_t id = 0;
      read(&id, last_item + i * step, sizeof id);
      sizes[i] = id + 1;
    }
    // The dimensions that the kernel ignores are taken as one.
    sizes[2] = items / (sizes[0] * sizes[1]);
  }
  return sizes;
}

Launch::Sizes Launch::offset() const {
  Sizes offset{};
  if (binary_.global_offset_offset)
    read(offset.data(), *binary_.global_offset_offset, sizeof offset);
  return offset;
}

// The driver lays the arguments out in order.
uint32_t Launch::local_memory(uint32_t index) const {
  std::optional<uint32_t> start;
  uint32_t end = shape_.local_memory;
  for (const ArgumentPiece& piece : binary_.local_arguments) {
    uint32_t offset = 0;
    read(&offset, piece.offset_in_payload, sizeof offset);
    if (piece.argument == index) start = offset;
    if (piece.argument > index) end = std::min(end, offset);
  }
  return start && *start < end ? end - *start : 1;
}

}  // namespace xe::intel
