#include "data/shape.hpp"

#include <algorithm>
#include <span>

#include "runtime/half_types.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

using kernels::Run;
using Runs = std::vector<Run>;

#if MPI_VERSION >= 4
using Length = MPI_Count;
#else
using Length = int;
#endif

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4
    require(PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner));
#else
    require(PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
#endif
  }

  // Such handles belong to MPI and are never freed.
  bool predefined() const { return types == 0 && combiner != MPI_COMBINER_STRUCT; }

  Length integers = 0;
  Length addresses = 0;
  Length counts = 0;
  Length types = 0;
  int combiner = 0;
};

// How a derived type was made: its constructor's numbers in the order of the parameters.
class Recipe {
 public:
  Recipe(MPI_Datatype type, const Envelope& envelope) : types_(envelope.types) {
    std::vector<int> integers(envelope.integers);
    std::vector<MPI_Aint> addresses(envelope.addresses);
    std::vector<MPI_Count> counts(envelope.counts);
#if MPI_VERSION >= 4
    require(PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.counts,
                                     envelope.types, integers.data(), addresses.data(),
                                     counts.data(), types_.data()));
#else
    require(PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, envelope.types,
                                   integers.data(), addresses.data(), types_.data()));
#endif
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    const int before_counts = envelope.combiner == MPI_COMBINER_SUBARRAY ? 1
                              : envelope.combiner == MPI_COMBINER_DARRAY ? 3
                                                                         : 0;
    numbers.insert(numbers.begin() + before_counts, counts.begin(), counts.end());
  }
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;
  ~Recipe() {
    for (MPI_Datatype& type : types_) {
      if (attempt([&] { return !Envelope(type).predefined(); }).value_or(false)) {
        PMPI_Type_free(&type);
      }
    }
  }

  std::shared_ptr<const Shape> part(size_t index) const { return shape_of(types_[index]); }

  std::vector<int64_t> numbers;

 private:
  std::vector<MPI_Datatype> types_;
};

// Collects copies of parts into a shape, joining runs that touch.
class Builder {
 public:
  explicit Builder(Shape& shape) : shape_(shape) {}

  void add(const Shape& part, int64_t offset, int64_t count) {
    if (count == 0 || part.size == 0) return;
    const bool alike = shape_.runs.empty() || shape_.element == part.element;
    shape_.element = alike ? part.element : MPI_DATATYPE_NULL;
    if (part.runs.size() == 1 && part.size == part.extent) {
      add_run(offset + part.low, count * part.size);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      for (const Run& run : part.runs) add_run(offset + i * part.extent + run.offset, run.length);
    }
  }

 private:
  void add_run(int64_t offset, uint64_t length) {
    Runs& runs = shape_.runs;
    if (!runs.empty() && runs.back().offset + int64_t(runs.back().length) == offset) {
      runs.back().length += length;
    } else {
      runs.push_back({offset, length});
    }
  }

  Shape& shape_;
};

// One dimension of an array, and the ranges of indices that are taken from it.
struct Axis {
  int64_t size;
  Runs taken;
};

// `axes` go from the slowest to the fastest.
void add_array(Builder& builder, const Shape& part, std::span<const Axis> axes, int64_t outer) {
  for (const Run& range : axes.front().taken) {
    const int64_t first = outer * axes.front().size + range.offset;
    if (axes.size() == 1) {
      builder.add(part, first * part.extent, range.length);
      continue;
    }
    for (uint64_t i = 0; i < range.length; ++i)
      add_array(builder, part, axes.subspan(1), first + i);
  }
}

// ndims, sizes, subsizes, starts
std::vector<Axis> subarray_axes(std::span<const int64_t> numbers) {
  const int64_t n = numbers[0];
  std::vector<Axis> axes;
  for (int64_t i = 1; i <= n; ++i) {
    axes.push_back({numbers[i], {{numbers[2 * n + i], uint64_t(numbers[n + i])}}});
  }
  return axes;
}

// size, rank, ndims, gsizes, distribs, dargs, psizes; processes are always in row-major order.
std::vector<Axis> darray_axes(std::span<const int64_t> numbers) {
  const int64_t n = numbers[2];
  int64_t processes_within = numbers[0];
  std::vector<Axis> axes;
  for (int64_t i = 3; i < 3 + n; ++i) {
    const int64_t size = numbers[i];
    const int64_t distribution = numbers[n + i];
    const int64_t processes = numbers[3 * n + i];
    int64_t block = numbers[2 * n + i];
    if (distribution == MPI_DISTRIBUTE_NONE || block == MPI_DISTRIBUTE_DFLT_DARG) {
      block = distribution == MPI_DISTRIBUTE_CYCLIC ? 1 : (size + processes - 1) / processes;
    }
    processes_within /= processes;
    const int64_t coordinate = numbers[1] / processes_within % processes;
    Axis& axis = axes.emplace_back(Axis{size, {}});
    for (int64_t start = coordinate * block; start < size; start += processes * block) {
      axis.taken.push_back({start, uint64_t(std::min(block, size - start))});
    }
  }
  return axes;
}

void flatten(Shape& shape, MPI_Datatype type, const Envelope& envelope) {
  const Recipe recipe(type, envelope);
  const std::vector<int64_t>& n = recipe.numbers;
  Builder builder(shape);
  const int combiner = envelope.combiner;
  if (combiner == MPI_COMBINER_STRUCT) {
    for (int64_t i = 0; i < n[0]; ++i) builder.add(*recipe.part(i), n[1 + n[0] + i], n[1 + i]);
    return;
  }

  const auto part = recipe.part(0);
  const bool in_bytes = combiner == MPI_COMBINER_HVECTOR || combiner == MPI_COMBINER_HINDEXED ||
                        combiner == MPI_COMBINER_HINDEXED_BLOCK;
  const int64_t unit = in_bytes ? 1 : part->extent;
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
      return builder.add(*part, 0, 1);
    case MPI_COMBINER_CONTIGUOUS:
      return builder.add(*part, 0, n[0]);
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
      for (int64_t i = 0; i < n[0]; ++i) builder.add(*part, i * n[2] * unit, n[1]);
      return;
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
      for (int64_t i = 0; i < n[0]; ++i) builder.add(*part, n[1 + n[0] + i] * unit, n[1 + i]);
      return;
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
      for (int64_t i = 0; i < n[0]; ++i) builder.add(*part, n[2 + i] * unit, n[1]);
      return;
    case MPI_COMBINER_SUBARRAY:
    case MPI_COMBINER_DARRAY: {
      auto axes = combiner == MPI_COMBINER_SUBARRAY ? subarray_axes(n) : darray_axes(n);
      if (n.back() == MPI_ORDER_FORTRAN) std::reverse(axes.begin(), axes.end());
      return add_array(builder, *part, axes, 0);
    }
    default:
      refuse(FI_EOPNOTSUPP, "datatypes of combiner {} are not supported", combiner);
  }
}

}  // namespace

Shape::Shape(MPI_Datatype type) {
  MPI_Count bytes = 0;
  MPI_Count bound = 0;
  MPI_Count stride = 0;
  require(PMPI_Type_size_x(type, &bytes));
  require(PMPI_Type_get_extent_x(type, &bound, &stride));
  size = bytes;
  extent = stride;
  if (size == 0) return;

  const Envelope envelope(type);
  bool basic = envelope.predefined() || is_half(type);
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
  basic = basic || envelope.combiner == MPI_COMBINER_VALUE_INDEX;
#endif
  if (basic) {
    MPI_Count span = 0;
    require(PMPI_Type_get_true_extent_x(type, &bound, &span));
    element = type;
    runs = {{0, uint64_t(size)}};
    // Only MPI_SHORT_INT has a gap inside.
    if (span != size) runs = {{0, size - sizeof(int)}, {span - int64_t(sizeof(int)), sizeof(int)}};
  } else {
    flatten(*this, type, envelope);
  }

  low = high = runs.front().offset;
  for (const Run& run : runs) {
    low = std::min(low, run.offset);
    high = std::max(high, run.offset + int64_t(run.length));
  }
}

const kernels::Layout& Shape::layout() const {
  std::call_once(once_, [this] { layout_.emplace(ops(), runs, extent); });
  return *layout_;  // NOLINT(bugprone-unchecked-optional-access)
}

std::shared_ptr<const Shape> shape_of(MPI_Datatype type) {
  if (auto shape = TypeAttribute<const Shape>::find(type)) return shape;
  return TypeAttribute<const Shape>::attach(type, std::make_shared<const Shape>(type));
}

bool is_plain(MPI_Datatype type) {
  if (known_to_be_plain(type)) return true;
  if (type == MPI_DATATYPE_NULL || type == MPI_Datatype{}) return false;
  if (Envelope(type).combiner != MPI_COMBINER_NAMED) return false;
  const auto shape = shape_of(type);
  if (shape->size != shape->extent) return false;
  plain_slot_of(type).store(type, std::memory_order_relaxed);
  return true;
}

}  // namespace xe::glue
