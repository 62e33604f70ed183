#include "strategy/packing.hpp"

namespace xe::glue {
namespace {

// Calls `place` for each part that the pieces join into, and cuts what it returns into the pieces.
template <class Place>
SpanList spans_of(const void* address, const Pieces& pieces, Place&& place) {
  SpanList spans;
  const Parts parts = joined(address, pieces);
  auto next = parts.begin();
  Span rest;
  for (const Piece& piece : pieces) {
    const size_t size = piece.is_empty() ? 0 : piece.count * shape_of(piece.type)->size;
    if (size != 0 && rest.size == 0) rest = place(*next++);
    spans.push_back(rest.part({0, size}));
    rest = rest.part({size, rest.size - size});
  }
  return spans;
}

}  // namespace

Span Packing::memory_for(const Data& data, Copy copy) {
  Device* device = placement.device.value_or(data.device());
  const bool fit = copy == Copy::if_needed && data.is_contiguous() && data.device() == device &&
                   reinterpret_cast<uintptr_t>(data.begin()) % placement.alignment == 0;
  return fit ? data.span() : schedule_.scratch(device, data.bytes());
}

void Packing::move(const Data& data, const Span& packed, Direction direction) {
  if (data.device() != nullptr && packed.device == nullptr) {
    schedule_.add(step::Count{packed.size, placement.reason});
  }
  const bool packs = direction == Direction::pack;
  const auto copy = [&](const Span& near) {
    packs ? schedule_.copy(packed, near) : schedule_.copy(near, packed);
  };
  if (data.is_contiguous()) return copy(data.span());
  if (data.is_scattered() || data.device() == packed.device) {
    return schedule_.transfer(data, packed, direction);
  }
  // Gaps are closed and opened where the data is.
  const Span near = schedule_.scratch(data.device(), packed.size);
  packs ? schedule_.transfer(data, near, direction) : copy(near);
  schedule_.fence();
  packs ? copy(near) : schedule_.transfer(data, near, direction);
}

Span Packing::input(const Data& data, Copy copy) {
  const Span packed = memory_for(data, copy);
  if (packed.size != 0 && packed.address != data.begin()) move(data, packed, Direction::pack);
  return packed;
}

Span Packing::output(const Data& data, Copy copy) {
  const Span packed = memory_for(data, copy);
  if (packed.size != 0 && packed.address != data.begin()) outputs_.push_back({data, packed});
  return packed;
}

SpanList Packing::inputs(const void* address, const Pieces& pieces, Copy copy) {
  return spans_of(address, pieces, [&](const Data& part) { return input(part, copy); });
}

SpanList Packing::outputs(const void* address, const Pieces& pieces) {
  return spans_of(address, pieces, [&](const Data& part) { return output(part); });
}

void Packing::write_back() {
  if (!outputs_.empty()) schedule_.fence();
  for (const Output& output : outputs_) move(output.data, output.packed, Direction::unpack);
}

}  // namespace xe::glue
