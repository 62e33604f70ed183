#include "data/shape.hpp"

#include <algorithm>

#include "common/bytes.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

// No device allocation fits between two bytes of host memory that are closer than this.
constexpr int64_t kDevicePage = 64 * kKiB;

}  // namespace

Block Block::repeat(const ShapePointer& part, int64_t offset, int64_t count, int64_t stride) {
  if (part->blocks.size() == 1 && count == 1) {
    Block only = part->blocks[0];
    only.offset += offset;
    return only;
  }
  if (!part->is_one_run()) return {offset, count, stride, part->size, part};
  if (stride == part->size) return {offset + part->low, 1, 0, count * part->size, nullptr};
  return {offset + part->low, count, stride, part->size, nullptr};
}

void Shape::add(const ShapePointer& part, int64_t offset, int64_t count, int64_t stride) {
  if (count == 0 || part->size == 0) return;
  const int64_t last = offset + (count - 1) * stride;
  const bool first = size == 0;
  low = std::min(first ? INT64_MAX : low, std::min(offset, last) + part->low);
  high = std::max(first ? INT64_MIN : high, std::max(offset, last) + part->high);
  element = first || element == part->element ? part->element : MPI_DATATYPE_NULL;
  size += count * part->size;
  has_scattered_part_ = has_scattered_part_ || part->probes.size() > 2;
  for (const int64_t probe : part->probes) {
    probes.push_back(offset + probe);
    if (count > 1) probes.push_back(last + probe);
  }

  Block block = Block::repeat(part, offset, count, stride);
  const auto is_run = [](const Block& one) { return one.count == 1 && !one.part; };
  if (!first && is_run(block) && is_run(blocks.back()) &&
      blocks.back().offset + blocks.back().length == block.offset) {
    blocks.back().length += block.length;
  } else {
    blocks.push_back(std::move(block));
  }
}

void Shape::end_array() {
  if (has_scattered_part_) return end_addresses();
  probes = std::vector{low, high - 1};
}

void Shape::end_addresses() {
  std::sort(probes.begin(), probes.end());
  std::vector<int64_t> kept;
  for (size_t i = 0; i < probes.size(); ++i) {
    if (i == 0 || i + 1 == probes.size() || probes[i + 1] - kept.back() > kDevicePage) {
      kept.push_back(probes[i]);
    }
  }
  probes = std::move(kept);
}

const kernels::Layout& Shape::layout() const {
  std::call_once(once_, [this] {
    if (const Block& only = blocks[0]; blocks.size() == 1 && !only.part) {
      layout_.emplace(ops(), kernels::Run{only.offset, uint64_t(only.length)}, only.count,
                      only.stride, extent);
      return;
    }
    std::vector<kernels::Run> runs;
    for (const Block& block : blocks) {
      block.each_leaf(0, [&](int64_t offset, int64_t count, int64_t stride, uint64_t length) {
        for (int64_t i = 0; i < count; ++i) runs.push_back({offset + i * stride, length});
        return true;
      });
    }
    layout_.emplace(ops(), runs, extent);
  });
  return *layout_;  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace xe::glue
