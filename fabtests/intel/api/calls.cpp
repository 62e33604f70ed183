#include "api/calls.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "machine/common.hpp"

namespace xe::intel {
namespace {

constexpr size_t kMaxFunctions = 384;

// Level Zero's core functions take at most twelve arguments, all integers or pointers. The caller
// removes them from the stack, so this one type can pass on the arguments of any.
using Word = uintptr_t;
using AnyFunction = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
                             Word);

struct Slot {
  AnyFunction function = nullptr;
  std::atomic<uint64_t> calls = 0;
  std::string name;
};

struct Slots {
  std::mutex lock;  // For taking a slot, and for the names.
  std::array<Slot, kMaxFunctions> all;
};

template <size_t kIndex, class... Words>
Word count_and_call(Words... words) {
  Slot& slot = the<Slots>().all[kIndex];
  ++slot.calls;
  ++counts().calls;
  return slot.function(words...);
}

template <size_t... kIndices>
constexpr auto make_counters(std::index_sequence<kIndices...>) {
  return std::array<AnyFunction, kMaxFunctions>{count_and_call<kIndices>...};
}

}  // namespace

void* counting(void* function, const std::string& name) {
  static constexpr auto kCounters = make_counters(std::make_index_sequence<kMaxFunctions>());
  const auto wanted = reinterpret_cast<AnyFunction>(function);
  auto& slots = the<Slots>();
  const std::lock_guard held(slots.lock);
  auto* const slot = std::ranges::find_if(slots.all, [&](const Slot& each) {
    return each.function == nullptr || (each.function == wanted && each.name == name);
  });
  if (slot == slots.all.end()) return nullptr;
  slot->function = wanted;
  slot->name = name;
  return reinterpret_cast<void*>(kCounters[slot - slots.all.begin()]);
}

uint64_t calls_of(std::string_view name) {
  auto& slots = the<Slots>();
  const std::lock_guard held(slots.lock);
  const auto* const slot = std::ranges::find(slots.all, name, &Slot::name);
  return name.empty() || slot == slots.all.end() ? UINT64_MAX : slot->calls.load();
}

void reset_calls() {
  for (Slot& slot : the<Slots>().all) slot.calls = 0;
}

std::string describe_calls() {
  auto& slots = the<Slots>();
  const std::lock_guard held(slots.lock);
  std::string text;
  for (const Slot& slot : slots.all) {
    if (slot.calls == 0 || slot.name.empty()) continue;
    text += fmt::format(" {}={}", slot.name, slot.calls.load());
  }
  return text;
}

}  // namespace xe::intel
