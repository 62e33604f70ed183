#include "data/reduction.hpp"

#include <bit>

#include "runtime/half_types.hpp"
#include "runtime/library.hpp"

namespace xe::glue {
namespace {

using kernels::Operation;
using kernels::Type;

// The standard's groups of operations.
enum Group : unsigned { kArithmetic = 1, kLogical = 2, kBitwise = 4 };
constexpr unsigned kCInteger = kArithmetic | kLogical | kBitwise;
constexpr unsigned kOtherInteger = kArithmetic | kBitwise;

enum class Form { signed_integer, unsigned_integer, floating };

struct Traits {
  Form form;
  unsigned groups;
};

template <class Handle, class... Handles>
bool is_one_of(Handle handle, Handles... handles) {
  return ((handle == handles) || ...);
}

std::optional<Operation> operation_of(MPI_Op op) {
  // In the order of Operation. Open MPI's handles are not constants.
  const MPI_Op known[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                          MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  for (uint32_t i = 0; i < std::size(known); i++)
    if (op == known[i]) return static_cast<Operation>(i);
  return std::nullopt;
}

Group group_of(Operation operation) {
  if (operation <= Operation::max) return kArithmetic;
  return operation <= Operation::lxor ? kLogical : kBitwise;
}

// Fortran's LOGICAL is missing because its compiler chooses the bits of .TRUE.
std::optional<Traits> traits_of(MPI_Datatype type) {
  if (is_one_of(type, MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION, MPI_REAL, MPI_REAL8, MPI_REAL4))
    return Traits{Form::floating, kArithmetic};
  if (is_one_of(type, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT, MPI_SIGNED_CHAR, MPI_INT8_T,
                MPI_INT16_T, MPI_INT32_T, MPI_INT64_T))
    return Traits{Form::signed_integer, kCInteger};
  if (is_one_of(type, MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT,
                MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T))
    return Traits{Form::unsigned_integer, kCInteger};
  if (is_one_of(type, MPI_INTEGER, MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_AINT,
                MPI_OFFSET, MPI_COUNT))
    return Traits{Form::signed_integer, kOtherInteger};
  if (is_one_of(type, MPI_C_BOOL, MPI_CXX_BOOL)) return Traits{Form::unsigned_integer, kLogical};
  if (type == MPI_BYTE) return Traits{Form::unsigned_integer, kBitwise};
  return std::nullopt;
}

std::optional<Type> type_of(Form form, unsigned size) {
  if (size > 8 || !std::has_single_bit(size)) return std::nullopt;
  if (form != Form::floating)
    return static_cast<Type>(2 * std::countr_zero(size) + (form == Form::unsigned_integer));
  if (size < 4) return std::nullopt;
  return size == 4 ? Type::f32 : Type::f64;
}

}  // namespace

std::optional<kernels::Reduction> reduction_of(MPI_Op op, MPI_Datatype type) {
  const auto operation = operation_of(op);
  // An optional datatype that this MPI lacks equals MPI_DATATYPE_NULL.
  if (!operation || type == MPI_DATATYPE_NULL) return std::nullopt;
  const Group group = group_of(*operation);
  if (const auto traits = traits_of(type)) {
    int size = 0;
    if ((traits->groups & group) == 0 || PMPI_Type_size(type, &size) != MPI_SUCCESS)
      return std::nullopt;
    if (const auto element = type_of(traits->form, size)) return {{*operation, *element}};
  } else if (group == kArithmetic) {
    if (is_float16(type)) return {{*operation, Type::f16}};
    if (is_bfloat16(type)) return {{*operation, Type::bf16}};
  }
  return std::nullopt;
}

}  // namespace xe::glue
