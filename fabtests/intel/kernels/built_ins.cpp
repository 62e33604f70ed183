#include "kernels/built_ins.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include "memory/transfer.hpp"

namespace xe::intel {
namespace {

constinit std::atomic<const void*> driver_library = nullptr;

// Each item of a "middle" kernel moves a vector of four words.
constexpr uint64_t kVector = 16;

// Arguments: target, source, items, target's offset, source's offset.
template <uint64_t kItemSize>
void copy_region(const Launch& launch) {
  copy(launch.space(), launch.argument(0) + launch.argument(3),
       launch.argument(1) + launch.argument(4),
       std::min(launch.items(), launch.argument(2)) * kItemSize);
}

// Arguments: target, source.
void copy_bytes(const Launch& launch) {
  copy(launch.space(), launch.argument(0), launch.argument(1), launch.items());
}

// Arguments: source, target, their origins, and their pitches. The last four are vectors of 32 or
// of 64 bits, and the pitches have one lane fewer than the box has dimensions.
template <size_t kDimensions, uint64_t kItemSize>
void copy_box(const Launch& launch) {
  const size_t width = launch.argument_size(4) / (kDimensions - 1);
  if (width != sizeof(uint32_t) && width != sizeof(uint64_t))
    throw Hang{"an unknown copy of a box"};
  const auto lane = [&](uint32_t argument, size_t index) {
    std::array<std::byte, 4 * sizeof(uint64_t)> vector{};
    launch.read_argument(argument, vector);
    uint64_t value = 0;
    std::memcpy(&value, &vector[index * width], width);
    return value;
  };
  const auto row_at = [&](uint32_t side, uint64_t row, uint64_t slice) {
    return launch.argument(side) + lane(2 + side, 0) +
           (lane(2 + side, 1) + row) * lane(4 + side, 0) +
           (lane(2 + side, 2) + slice) * lane(4 + side, 1);
  };
  for (uint64_t slice = 0; slice < launch.items(2); ++slice) {
    for (uint64_t row = 0; row < launch.items(1); ++row) {
      copy(launch.space(), row_at(1, row, slice), row_at(0, row, slice),
           launch.items(0) * kItemSize);
    }
  }
}

// Every fill's first two arguments are the target and its offset.
void fill_items(const Launch& launch, std::span<const std::byte> pattern, uint64_t item_size) {
  fill(launch.space(), launch.argument(0) + launch.argument(1), pattern,
       launch.items() * item_size);
}

void fill_from_memory(const Launch& launch, uint64_t address, uint64_t size, uint64_t item_size) {
  std::vector<std::byte> pattern(size);
  launch.space().read(pattern.data(), address, size);
  fill_items(launch, pattern, item_size);
}

// Then the value.
template <class Value, uint64_t kItemSize>
void fill_with_value(const Launch& launch) {
  const Value value = launch.argument(2);
  fill_items(launch, std::as_bytes(std::span(&value, 1)), kItemSize);
}

// Then the pattern, and its length in items.
template <uint64_t kItemSize>
void fill_with_pattern(const Launch& launch) {
  fill_from_memory(launch, launch.argument(2), launch.argument(3) * kItemSize, kItemSize);
}

// Then the pattern, which is as long as a group, and its offset.
void fill_by_groups(const Launch& launch) {
  fill_from_memory(launch, launch.argument(2) + launch.argument(3), launch.group_size(), 1);
}

struct Substitute {
  std::string_view name;
  void (*run)(const Launch&);
};

constexpr Substitute kSubstitutes[] = {
    {"CopyBufferToBufferSideRegion", copy_region<1>},
    {"CopyBufferToBufferMiddleRegion", copy_region<kVector>},
    {"copyBufferToBufferBytesSingle", copy_bytes},
    {"CopyBufferRectBytes2d", copy_box<2, 1>},
    {"CopyBufferRectBytes3d", copy_box<3, 1>},
    {"CopyBufferRectBytesMiddle2d", copy_box<2, kVector>},
    {"CopyBufferRectBytesMiddle3d", copy_box<3, kVector>},
    {"FillBufferImmediate", fill_with_value<uint32_t, kVector>},
    {"FillBufferImmediateLeftOver", fill_with_value<uint8_t, 1>},
    {"FillBufferLeftLeftover", fill_with_pattern<1>},
    {"FillBufferMiddle", fill_with_pattern<sizeof(uint32_t)>},
    {"FillBufferRightLeftover", fill_with_pattern<1>},
    {"FillBufferSSHOffset", fill_by_groups},
};

std::function<void(const Launch&)> substitute_for(std::string_view name) {
  const Substitute* const found = std::ranges::find(kSubstitutes, name, &Substitute::name);
  if (found != std::end(kSubstitutes)) return found->run;
  return [name](const Launch&) {
    throw Hang{fmt::format("the rig has no substitute for the driver's kernel {}", name)};
  };
}

// It stays mapped for good, since the kernels point into it.
std::string_view driver_file() {
  Dl_info library{};
  if (dladdr(driver_library, &library) == 0) return {};
  const UniqueFd file(open(library.dli_fname, O_RDONLY | O_CLOEXEC));
  const size_t size = lseek(file.get(), 0, SEEK_END);
  const void* const bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (bytes == MAP_FAILED) throw Hang{fmt::format("cannot read {}", library.dli_fname)};
  return {static_cast<const char*>(bytes), size};
}

struct BuiltIns : Kernels {
  BuiltIns() {
    for (const KernelBinary& binary : find_kernels(driver_file())) {
      push_back(std::make_shared<Kernel>(Kernel{binary, substitute_for(binary.name)}));
    }
  }
};

}  // namespace

void set_driver_library(const void* address) { driver_library = address; }

const Kernels& built_in_kernels() { return the<BuiltIns>(); }

}  // namespace xe::intel
