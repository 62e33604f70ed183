#include "data/datatype.hpp"

#include <algorithm>
#include <map>
#include <span>

#include "data/span.hpp"
#include "runtime/half_types.hpp"
#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

#if XE_LARGE_COUNTS
using Length = MPI_Count;
#else
using Length = int;
#endif

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
#if XE_LARGE_COUNTS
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
#if XE_LARGE_COUNTS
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
    for (MPI_Datatype& type : types_) free_unless_predefined(type);
  }

  ShapePointer part(size_t index) const { return shape_of(types_[index]); }

  std::vector<int64_t> numbers;

 private:
  std::vector<MPI_Datatype> types_;
};

// One dimension of an array, and the ranges of indices that are taken from it.
struct Axis {
  int64_t size;
  std::vector<Range> taken;
};

// `axes` go from the slowest to the fastest.
ShapePointer array_of(ShapePointer part, std::span<const Axis> axes) {
  int64_t stride = part->extent;
  for (auto axis = axes.rbegin(); axis != axes.rend(); stride *= axis++->size) {
    auto slice = std::make_shared<Shape>();
    for (const Range& range : axis->taken) {
      slice->add(part, range.offset * stride, range.size, stride);
    }
    slice->end_array();
    part = std::move(slice);
  }
  return part;
}

// ndims, sizes, subsizes, starts
std::vector<Axis> subarray_axes(std::span<const int64_t> numbers) {
  const int64_t n = numbers[0];
  std::vector<Axis> axes;
  for (int64_t i = 1; i <= n; ++i) {
    axes.push_back({numbers[i], {{size_t(numbers[2 * n + i]), size_t(numbers[n + i])}}});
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
      axis.taken.push_back({size_t(start), size_t(std::min(block, size - start))});
    }
  }
  return axes;
}

void decode_derived(Shape& shape, MPI_Datatype type, const Envelope& envelope) {
  const Recipe recipe(type, envelope);
  const std::vector<int64_t>& n = recipe.numbers;
  const int combiner = envelope.combiner;
  const auto add = [&](const ShapePointer& part, int64_t offset, int64_t count) {
    shape.add(part, offset, count, part->extent);
  };
  if (combiner == MPI_COMBINER_STRUCT) {
    for (int64_t i = 0; i < n[0]; ++i) add(recipe.part(i), n[1 + n[0] + i], n[1 + i]);
    return shape.end_addresses();
  }

  const auto part = recipe.part(0);
  const bool by_address =
      combiner == MPI_COMBINER_HINDEXED || combiner == MPI_COMBINER_HINDEXED_BLOCK;
  const int64_t unit = by_address || combiner == MPI_COMBINER_HVECTOR ? 1 : part->extent;
  switch (combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
      add(part, 0, 1);
      break;
    case MPI_COMBINER_CONTIGUOUS:
      add(part, 0, n[0]);
      break;
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
      shape.add(array_of(part, {{{n[1], {{0, size_t(n[1])}}}}}), 0, n[0], n[2] * unit);
      break;
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
      for (int64_t i = 0; i < n[0]; ++i) add(part, n[1 + n[0] + i] * unit, n[1 + i]);
      break;
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
      for (int64_t i = 0; i < n[0]; ++i) add(part, n[2 + i] * unit, n[1]);
      break;
    case MPI_COMBINER_SUBARRAY:
    case MPI_COMBINER_DARRAY: {
      auto axes = combiner == MPI_COMBINER_SUBARRAY ? subarray_axes(n) : darray_axes(n);
      if (n.back() == MPI_ORDER_FORTRAN) std::reverse(axes.begin(), axes.end());
      add(array_of(part, axes), 0, 1);
      break;
    }
    default:
      refuse(FI_EOPNOTSUPP, "datatypes of combiner {} are not supported", combiner);
  }
  by_address ? shape.end_addresses() : shape.end_array();
}

void decode_basic(Shape& shape, MPI_Datatype type, int64_t size) {
  MPI_Count bound = 0;
  MPI_Count span = 0;
  require(PMPI_Type_get_true_extent_x(type, &bound, &span));
  shape.size = size;
  shape.high = span;
  shape.element = type;
  shape.blocks = {{0, 1, 0, size, nullptr}};
  // Only MPI_SHORT_INT has a gap inside.
  constexpr int64_t kInt = sizeof(int);
  if (span != size) shape.blocks = {{0, 1, 0, size - kInt, {}}, {span - kInt, 1, 0, kInt, {}}};
  shape.end_array();
}

ShapePointer decode(MPI_Datatype type) {
  MPI_Count size = 0;
  MPI_Count bound = 0;
  MPI_Count extent = 0;
  require(PMPI_Type_size_x(type, &size));
  require(PMPI_Type_get_extent_x(type, &bound, &extent));
  auto shape = std::make_shared<Shape>();
  shape->extent = extent;
  if (size == 0) return shape;

  const Envelope envelope(type);
  bool basic = envelope.predefined() || is_half(type);
#if XE_MPI_4_1
  basic = basic || envelope.combiner == MPI_COMBINER_VALUE_INDEX;
#endif
  basic ? decode_basic(*shape, type, size) : decode_derived(*shape, type, envelope);
  return shape;
}

struct NamedShapes {
  std::mutex mutex;
  std::map<MPI_Datatype, ShapePointer> by_type;
};

ShapePointer named_shape(MPI_Datatype type) {
  auto& named = process_wide<NamedShapes>();
  const std::lock_guard lock(named.mutex);
  ShapePointer& shape = named.by_type[type];
  if (!shape) shape = decode(type);
  if (shape->size != 0 && shape->size == shape->extent) plain_slot_of(type) = shape.get();
  return shape;
}

}  // namespace

ShapePointer shape_of(MPI_Datatype type) {
  // The pointer owns nothing, so copies of it cost no atomic operation.
  if (const Shape* plain = known_plain_shape(type)) return {ShapePointer(), plain};
  if (auto shape = TypeAttribute<const Shape>::find(type)) return shape;
  if (Envelope(type).combiner == MPI_COMBINER_NAMED) return named_shape(type);
  return TypeAttribute<const Shape>::attach(type, decode(type));
}

void free_unless_predefined(MPI_Datatype& type) noexcept {
  if (attempt([&] { return !Envelope(type).predefined(); }).value_or(false)) PMPI_Type_free(&type);
}

bool is_plain(MPI_Datatype type) {
  if (known_plain_shape(type) != nullptr) return true;
  if (type == MPI_DATATYPE_NULL || type == MPI_Datatype{}) return false;
  if (Envelope(type).combiner != MPI_COMBINER_NAMED) return false;
  const auto shape = named_shape(type);
  return shape->size == shape->extent;
}

}  // namespace xe::glue
