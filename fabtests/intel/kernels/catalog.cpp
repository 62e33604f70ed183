#include "kernels/catalog.hpp"

#include <fmt/core.h>

#include "kernels/built_ins.hpp"

namespace xe::intel {
namespace {

// The driver patches a few bytes as it loads a kernel, so the nearest match wins.
constexpr size_t kTooDifferent = 17;

// A launch may enter a kernel after a prologue that it does not need.
constexpr uint64_t kMaxPrologue = 512;
constexpr uint64_t kEntryAlignment = 32;

struct Match {
  std::shared_ptr<const Kernel> kernel;
  uint64_t start = 0;
  size_t differences = kTooDifferent;
};

struct Catalog {
  std::mutex lock;
  std::map<const void*, Kernels> modules;
  std::map<uint64_t, Match> by_entry;  // Only hints: addresses are reused, and differ by device.
};

size_t count_differences(std::string_view code, const Binding& memory) {
  if (code.empty() || code.size() > memory.size) return kTooDifferent;
  size_t differences = 0;
  for (size_t i = 0; i < code.size() && differences < kTooDifferent; ++i) {
    differences += static_cast<std::byte>(code[i]) != memory.bytes[i] ? 1 : 0;
  }
  return differences;
}

void improve(Match& best, const Kernels& kernels, const AddressSpace& space, uint64_t entry) {
  for (uint64_t skipped = 0; skipped <= kMaxPrologue; skipped += kEntryAlignment) {
    const auto memory = space.find(entry - skipped);
    if (!memory) return;
    for (const auto& kernel : kernels) {
      // A short kernel may end before the entry, and is then only a neighbour.
      if (kernel->binary.code.size() <= skipped) continue;
      const size_t differences = count_differences(kernel->binary.code, *memory);
      if (differences < best.differences) best = {kernel, entry - skipped, differences};
    }
  }
}

bool still_holds(const Match& match, const AddressSpace& space) {
  const auto memory = match.kernel ? space.find(match.start) : std::nullopt;
  return memory && count_differences(match.kernel->binary.code, *memory) == match.differences;
}

}  // namespace

void add_kernels(const void* module, Kernels kernels) {
  auto& catalog = the<Catalog>();
  const std::lock_guard held(catalog.lock);
  catalog.modules[module] = std::move(kernels);
  catalog.by_entry.clear();
}

void remove_kernels(const void* module) {
  auto& catalog = the<Catalog>();
  const std::lock_guard held(catalog.lock);
  catalog.modules.erase(module);
  catalog.by_entry.clear();
}

std::shared_ptr<const Kernel> recognise_kernel(const AddressSpace& space, uint64_t entry) {
  auto& catalog = the<Catalog>();
  const std::lock_guard held(catalog.lock);
  Match& match = catalog.by_entry[entry];
  if (still_holds(match, space)) return match.kernel;
  match = {};
  for (const auto& [module, kernels] : catalog.modules) improve(match, kernels, space, entry);
  if (match.differences != 0) improve(match, built_in_kernels(), space, entry);
  if (!match.kernel) {
    throw Hang{fmt::format("the kernel at {:#x} is neither the driver's nor from SPIR-V", entry)};
  }
  return match.kernel;
}

}  // namespace xe::intel
