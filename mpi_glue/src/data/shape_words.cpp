// Each distinct shape is written once, after its parts. A block names its part by that order,
// counted from one.
#include "data/shape_words.hpp"

#include <unordered_map>

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

using Numbers = std::unordered_map<const Shape*, int64_t>;

void write(const Shape& shape, Numbers& numbers, std::vector<int64_t>& words) {
  for (const Block& block : shape.blocks) {
    if (!numbers.contains(block.part.get())) write(*block.part, numbers, words);
  }
  words.insert(words.end(), {shape.size, shape.extent, shape.low, shape.high,
                             std::ssize(shape.probes), std::ssize(shape.blocks)});
  words.insert(words.end(), shape.probes.begin(), shape.probes.end());
  for (const Block& block : shape.blocks) {
    words.insert(words.end(), {block.offset, block.count, block.stride, block.length,
                               numbers.at(block.part.get())});
  }
  numbers.emplace(&shape, numbers.size());
}

}  // namespace

std::vector<int64_t> words_of(const Shape& shape) {
  Numbers numbers{{nullptr, 0}};
  std::vector<int64_t> words;
  write(shape, numbers, words);
  return words;
}

ShapePointer shape_from(std::span<const int64_t> words) {
  std::vector<ShapePointer> shapes(1);
  for (auto next = words.begin(); next != words.end();) {
    const auto shape = std::make_shared<Shape>();
    for (int64_t* field : {&shape->size, &shape->extent, &shape->low, &shape->high}) {
      *field = *next++;
    }
    shape->probes.resize(*next++);
    shape->blocks.resize(*next++);
    for (int64_t& probe : shape->probes) probe = *next++;
    for (Block& block : shape->blocks) {
      block = {*next++, *next++, *next++, *next++, shapes.at(*next++)};
    }
    shapes.push_back(shape);
  }
  return shapes.back();
}

const ShapePointer& byte_shape() {
  struct Byte {
    Byte() {
      const auto one = std::make_shared<Shape>();
      one->size = one->extent = one->high = 1;
      one->probes = {0};
      one->blocks = {{0, 1, 0, 1, nullptr}};
      shape = one;
    }
    ShapePointer shape;
  };
  return process_wide<Byte>().shape;
}

}  // namespace xe::glue
