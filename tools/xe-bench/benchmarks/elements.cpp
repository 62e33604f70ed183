#include "benchmarks/elements.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace xe::bench {
namespace {

// The data repeats after this many elements; a prime, so that no block size hides a misplaced one.
constexpr size_t kPeriod = 65521;
// Limits how many ranks add to one element, so that the sum fits in int8 and is exact in bfloat16.
constexpr int kContributors = 32;

struct Bfloat16 {
  explicit Bfloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  float widened() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Only for small whole numbers.
struct Float16 {
  explicit Float16(float value)
      : bits(value == 0 ? 0 : (std::bit_cast<uint32_t>(value) >> 13) - ((127 - 15) << 10)) {}

  uint16_t bits;
};

// NOLINTNEXTLINE(readability-non-const-parameter): MPI_User_function.
void add_bfloat16(void* from, void* into, int* count, MPI_Datatype*) {
  const auto* addends = static_cast<const Bfloat16*>(from);
  auto* sums = static_cast<Bfloat16*>(into);
  std::transform(addends, addends + *count, sums, sums,
                 [](Bfloat16 a, Bfloat16 b) { return Bfloat16(a.widened() + b.widened()); });
}

MPI_Datatype glue_datatype(const std::string& name) {
  void* getter = ::dlsym(RTLD_DEFAULT, ("xe_mpi_" + name).c_str());
  if (getter == nullptr) throw std::runtime_error(name + " needs the glue: run under xe-run");
  return reinterpret_cast<MPI_Datatype (*)()>(getter)();
}

// 0 to 3. Of any run of ranks in a large job, one in `spacing` contributes to an element.
int contribution(int rank, size_t index, uint64_t round, int spacing) {
  if ((rank + index) % spacing != 0) return 0;
  uint64_t mixed = (index + kPeriod * (rank + (round << 20)) + 1) * 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 31)) * 0xbf58476d1ce4e5b9;
  return static_cast<int>(mixed >> 62);
}

}  // namespace

template <class T>
void Elements::use(MPI_Datatype datatype) {
  size_ = sizeof(T);
  datatype_ = datatype;
  encode_ = [](int value, void* to) {
    const auto element = static_cast<T>(static_cast<float>(value));
    std::memcpy(to, &element, sizeof element);
  };
}

Elements::Elements(const std::string& name, bool stock) {
  if (name == "int8") use<int8_t>(MPI_INT8_T);
  if (name == "int32") use<int32_t>(MPI_INT32_T);
  if (name == "int64") use<int64_t>(MPI_INT64_T);
  if (name == "float32") use<float>(MPI_FLOAT);
  if (name == "float64") use<double>(MPI_DOUBLE);
  if (name == "float16") {
    if (stock) throw std::runtime_error("--baseline has no float16: use bfloat16");
    use<Float16>(glue_datatype(name));
  }
  if (name == "bfloat16") {
    use<Bfloat16>(stock ? MPI_UINT16_T : glue_datatype(name));
    if (stock) MPI_Op_create(add_bfloat16, 1, &sum_);
  }
}

std::vector<uint8_t> Elements::values(size_t count, int first, int last, uint64_t round) const {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int spacing = (ranks + kContributors - 1) / kContributors;
  std::vector<uint8_t> bytes(count * size_);
  for (size_t i = 0; i < std::min(count, kPeriod); ++i) {
    int total = 0;
    for (int rank = first; rank < last; ++rank) total += contribution(rank, i, round, spacing);
    encode_(total, &bytes[i * size_]);
  }
  const size_t period = kPeriod * size_;
  for (size_t at = period; at < bytes.size(); at += period) {
    std::memcpy(&bytes[at], bytes.data(), std::min(period, bytes.size() - at));
  }
  return bytes;
}

}  // namespace xe::bench
