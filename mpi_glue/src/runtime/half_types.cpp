#include "runtime/half_types.hpp"

#include <xe_mpi_glue.h>

#include <array>
#include <map>

#include "kernels/kernels.hpp"
#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

using kernels::Operation;

// Made on first use. A handle of zero is none.
struct Halves {
  std::mutex mutex;
  std::atomic<MPI_Datatype> float16{};
  std::atomic<MPI_Datatype> bfloat16{};
  std::array<MPI_Op, 4> operations{};  // By kernels::Operation.
};
constinit Halves halves;

bool is(MPI_Datatype type, const std::atomic<MPI_Datatype>& supplied) {
  return type == supplied.load(std::memory_order_relaxed) && type != MPI_Datatype{};
}

constexpr const char* kFloat16 = "xe_mpi_float16";
constexpr const char* kBfloat16 = "xe_mpi_bfloat16";

// The program's own types that it has given those names.
struct Named {
  std::mutex mutex;
  std::map<MPI_Datatype, kernels::Type> kinds;
};
constinit std::atomic<bool> any_named = false;

// It ends with its type, whose handle may then be used again.
struct Naming {
  explicit Naming(MPI_Datatype named) : type(named) {}
  Naming(const Naming&) = delete;
  Naming& operator=(const Naming&) = delete;
  ~Naming() {
    auto& named = process_wide<Named>();
    const std::lock_guard lock(named.mutex);
    named.kinds.erase(type);
  }

  MPI_Datatype type;
};

bool is_named(MPI_Datatype type, kernels::Type kind) {
  if (!any_named.load(std::memory_order_relaxed)) return false;
  auto& named = process_wide<Named>();
  const std::lock_guard lock(named.mutex);
  const auto found = named.kinds.find(type);
  return found != named.kinds.end() && found->second == kind;
}

// Of bytes, so that MPI refuses arithmetic on it and never takes it for an integer.
[[maybe_unused]] MPI_Datatype supply(std::atomic<MPI_Datatype>& supplied, const char* name) {
  const std::lock_guard lock(halves.mutex);
  if (supplied.load() == MPI_Datatype{}) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    if (PMPI_Type_contiguous(2, MPI_BYTE, &type) != MPI_SUCCESS) return MPI_DATATYPE_NULL;
    PMPI_Type_set_name(type, name);
    PMPI_Type_commit(&type);
    supplied = type;
  }
  return supplied;
}

template <Operation kOperation>
void combine(void* in, void* in_out, int* count, MPI_Datatype* type) {
  const std::array<const void*, 2> inputs{in, in_out};
  kernels::reduce_on_host(
      {kOperation, is_float16(*type) ? kernels::Type::f16 : kernels::Type::bf16}, inputs, in_out,
      *count);
}

template <Operation kOperation>
MPI_Op user_operation() {
  const std::lock_guard lock(halves.mutex);
  MPI_Op& op = halves.operations[static_cast<size_t>(kOperation)];
  if (op == MPI_Op{} && PMPI_Op_create(combine<kOperation>, 1, &op) != MPI_SUCCESS) {
    return MPI_OP_NULL;
  }
  return op;
}

}  // namespace

bool is_float16(MPI_Datatype type) {
#ifdef MPIX_C_FLOAT16
  if (type == MPIX_C_FLOAT16 && type != MPI_DATATYPE_NULL) return true;
#endif
  return is(type, halves.float16) || is_named(type, kernels::Type::f16);
}

bool is_bfloat16(MPI_Datatype type) {
#ifdef MPIX_BFLOAT16
  if (type == MPIX_BFLOAT16) return true;
#endif
  return is(type, halves.bfloat16) || is_named(type, kernels::Type::bf16);
}

bool is_supplied_half(MPI_Datatype type) {
  return is(type, halves.float16) || is(type, halves.bfloat16) ||
         is_named(type, kernels::Type::f16) || is_named(type, kernels::Type::bf16);
}

MPI_Op host_op(MPI_Op op, MPI_Datatype type) {
  if (!is_half(type)) return op;
  if (op == MPI_SUM) return user_operation<Operation::sum>();
  if (op == MPI_PROD) return user_operation<Operation::prod>();
  if (op == MPI_MIN) return user_operation<Operation::min>();
  if (op == MPI_MAX) return user_operation<Operation::max>();
  return op;
}

int name_type(MPI_Datatype type, const char* name) {
  if (const int code = PMPI_Type_set_name(type, name); code != MPI_SUCCESS) return code;
  const std::string_view given = name;
  if (given != kFloat16 && given != kBfloat16) return MPI_SUCCESS;
  return guarded({"MPI_Type_set_name", Owner()}, [&] {
    int size = 0;
    MPI_Aint bound = 0;
    MPI_Aint extent = 0;
    require(PMPI_Type_size(type, &size));
    require(PMPI_Type_get_extent(type, &bound, &extent));
    if (size != 2 || bound != 0 || extent != 2) {
      refuse(FI_EINVAL, "a type named {} must be two contiguous bytes", given);
    }
    TypeAttribute<Naming>::attach(type, std::make_shared<Naming>(type));
    auto& named = process_wide<Named>();
    const std::lock_guard lock(named.mutex);
    named.kinds[type] = given == kFloat16 ? kernels::Type::f16 : kernels::Type::bf16;
    any_named = true;
    return MPI_SUCCESS;
  });
}

void free_half_types() {
  {
    auto& named = process_wide<Named>();
    const std::lock_guard lock(named.mutex);
    named.kinds.clear();
  }
  const std::lock_guard lock(halves.mutex);
  for (auto* supplied : {&halves.float16, &halves.bfloat16}) {
    if (MPI_Datatype type = supplied->exchange({}); type != MPI_Datatype{}) PMPI_Type_free(&type);
  }
  for (MPI_Op& op : halves.operations) {
    if (op != MPI_Op{}) PMPI_Op_free(&op);
    op = {};
  }
}

extern "C" [[gnu::visibility("default")]] MPI_Datatype xe_mpi_float16() {
  // In MPICH 4.3, which has no bfloat16 yet, datatypes derived from its fp16 have a size of zero.
#if defined(MPIX_C_FLOAT16) && defined(MPIX_BFLOAT16)
  if (is_float16(MPIX_C_FLOAT16)) return MPIX_C_FLOAT16;
#endif
  return supply(halves.float16, kFloat16);
}

extern "C" [[gnu::visibility("default")]] MPI_Datatype xe_mpi_bfloat16() {
#ifdef MPIX_BFLOAT16
  return MPIX_BFLOAT16;
#else
  return supply(halves.bfloat16, kBfloat16);
#endif
}

}  // namespace xe::glue
