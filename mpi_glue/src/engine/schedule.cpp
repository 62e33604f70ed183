#include "engine/schedule.hpp"

#include "runtime/errors.hpp"

namespace xe::glue {
namespace {

bool follows(const Span& next, const Span& span) {
  return next.address == offset_by(span.address, span.size) && next.device == span.device;
}

}  // namespace

void Schedule::fence() {
  if (!steps.empty() && !std::holds_alternative<step::Fence>(steps.back())) add(step::Fence{});
}

void Schedule::copy(const Span& to, const Span& from) {
  if (from.size > to.size && status) {
    status =
        fail(FI_ETRUNC, "this rank sends itself {} bytes and has room for {}", from.size, to.size);
  }
  if (from.size == 0 || to.address == from.address) return;
  // Copies that follow one another become one launch.
  auto* last = steps.empty() ? nullptr : std::get_if<step::Copy>(&steps.back());
  if (last != nullptr && follows(to, last->to) && follows(from, last->from)) {
    last->to.size = last->from.size += from.size;
  } else {
    add(step::Copy{to.part(from.range()), from});
  }
}

void Schedule::transfer(const Data& data, const Span& packed, Direction direction) {
  add(step::Transfer{&data_.emplace_back(data), packed, direction});
}

void Schedule::reduce(std::span<const Span> inputs, const Span& result) {
  if (result.size == 0) return;
  if (inputs.size() == 1) return copy(result, inputs[0]);
  add(step::Reduce{uint32_t(operands.size()), uint32_t(inputs.size()), result});
  for (const Span& input : inputs) operands.push_back(input.address);
}

Span Schedule::scratch(Device* device, size_t size) {
  auto memory = attempt([&] { return scratch_on(device, size); });
  if (!memory) {
    status = fail(memory);
    return {nullptr, size, device};
  }
  if (size != 0) memory_.push_back(std::move(memory->owner));
  return *memory;
}

}  // namespace xe::glue
