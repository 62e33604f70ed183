// Every predefined operation on every predefined datatype, against the MPI library's own answer.
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>

#include "scenarios.hpp"

namespace test {
namespace {

using Bytes = std::vector<uint8_t>;

#ifdef MPICH
constexpr bool kMpich = true;
#else
constexpr bool kMpich = false;
#endif

// How the fields of a datatype are filled.
enum class Field {
  integer,
  natural,  // It has no top bit, so that signed and unsigned orders agree.
  boolean,
  real,
  wide,  // No kernel takes it.
};

// Open MPI 4.1 orders some integers with the wrong signedness. The glue follows the standard.
constexpr Field kMisordered = kMpich ? Field::integer : Field::natural;

enum class Kind { scalar, complex, value_and_int, value_and_value };

struct Datatype {
  const char* name;
  MPI_Datatype handle;
  Field field;
  Kind kind = Kind::scalar;

  size_t size() const {
    int size = 0;
    MPI_Type_size(handle, &size);
    return size;
  }
  size_t extent() const {
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(handle, &low, &extent);
    return extent;
  }
};

struct Operation {
  const char* name;
  MPI_Op handle;
};

#define NAMED(handle) #handle, handle

std::vector<Operation> operations() {
  return {{NAMED(MPI_SUM)},     {NAMED(MPI_PROD)}, {NAMED(MPI_MIN)},    {NAMED(MPI_MAX)},
          {NAMED(MPI_LAND)},    {NAMED(MPI_LOR)},  {NAMED(MPI_LXOR)},   {NAMED(MPI_BAND)},
          {NAMED(MPI_BOR)},     {NAMED(MPI_BXOR)}, {NAMED(MPI_MINLOC)}, {NAMED(MPI_MAXLOC)},
          {NAMED(MPI_REPLACE)}, {NAMED(MPI_NO_OP)}};
}

template <class Create, class... Digits>
MPI_Datatype f90(Create create, Digits... digits) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  EXPECT(create(digits..., &type) == MPI_SUCCESS);
  return type;
}

std::vector<Datatype> datatypes() {
  using enum Field;
  using enum Kind;
  return {
      {NAMED(MPI_CHAR), integer},
      {NAMED(MPI_SIGNED_CHAR), integer},
      {NAMED(MPI_UNSIGNED_CHAR), integer},
      {NAMED(MPI_WCHAR), integer},
      {NAMED(MPI_SHORT), integer},
      {NAMED(MPI_UNSIGNED_SHORT), integer},
      {NAMED(MPI_INT), integer},
      {NAMED(MPI_UNSIGNED), integer},
      {NAMED(MPI_LONG), integer},
      {NAMED(MPI_LONG_LONG), integer},
      {NAMED(MPI_UNSIGNED_LONG_LONG), integer},
      {NAMED(MPI_INT8_T), integer},
      {NAMED(MPI_INT16_T), integer},
      {NAMED(MPI_INT32_T), integer},
      {NAMED(MPI_INT64_T), integer},
      {NAMED(MPI_UINT8_T), integer},
      {NAMED(MPI_UINT16_T), integer},
      {NAMED(MPI_UINT32_T), integer},
      {NAMED(MPI_UINT64_T), integer},
      {NAMED(MPI_AINT), integer},
      {NAMED(MPI_COUNT), integer},
      {NAMED(MPI_BYTE), integer},
      {NAMED(MPI_PACKED), integer},
      {NAMED(MPI_CHARACTER), integer},
      {NAMED(MPI_INTEGER), integer},
      {NAMED(MPI_INTEGER1), integer},
      {NAMED(MPI_INTEGER2), integer},
      {NAMED(MPI_INTEGER4), integer},
      {NAMED(MPI_INTEGER8), integer},
      {NAMED(MPI_LOGICAL), integer},
      {NAMED(MPI_UNSIGNED_LONG), kMisordered},
      {NAMED(MPI_OFFSET), kMisordered},
      {NAMED(MPI_C_BOOL), boolean},
      {NAMED(MPI_CXX_BOOL), boolean},
      {NAMED(MPI_FLOAT), real},
      {NAMED(MPI_DOUBLE), real},
      {NAMED(MPI_REAL), real},
      {NAMED(MPI_DOUBLE_PRECISION), real},
      {NAMED(MPI_REAL4), real},
      {NAMED(MPI_REAL8), real},
      {NAMED(MPI_C_FLOAT_COMPLEX), real, complex},
      {NAMED(MPI_C_DOUBLE_COMPLEX), real, complex},
      {NAMED(MPI_CXX_FLOAT_COMPLEX), real, complex},
      {NAMED(MPI_CXX_DOUBLE_COMPLEX), real, complex},
      {NAMED(MPI_COMPLEX), real, complex},
      {NAMED(MPI_DOUBLE_COMPLEX), real, complex},
      {NAMED(MPI_COMPLEX8), real, complex},
      {NAMED(MPI_COMPLEX16), real, complex},
      {NAMED(MPI_SHORT_INT), integer, value_and_int},
      {NAMED(MPI_2INT), integer, value_and_int},
      {NAMED(MPI_LONG_INT), integer, value_and_int},
      {NAMED(MPI_FLOAT_INT), real, value_and_int},
      {NAMED(MPI_DOUBLE_INT), real, value_and_int},
      {NAMED(MPI_2INTEGER), integer, value_and_value},
      {NAMED(MPI_2REAL), real, value_and_value},
      {NAMED(MPI_2DOUBLE_PRECISION), real, value_and_value},
      {NAMED(MPI_LONG_DOUBLE), wide},
      {NAMED(MPI_REAL16), wide},
      {NAMED(MPI_C_LONG_DOUBLE_COMPLEX), wide, complex},
      {NAMED(MPI_CXX_LONG_DOUBLE_COMPLEX), wide, complex},
      {NAMED(MPI_COMPLEX32), wide, complex},
      {NAMED(MPI_LONG_DOUBLE_INT), wide, value_and_int},
      {NAMED(f90(MPI_Type_create_f90_integer, 2)), kMisordered},
      {NAMED(f90(MPI_Type_create_f90_integer, 4)), integer},
      {NAMED(f90(MPI_Type_create_f90_integer, 9)), integer},
      {NAMED(f90(MPI_Type_create_f90_integer, 18)), integer},
      {NAMED(f90(MPI_Type_create_f90_real, 6, 30)), real},
      {NAMED(f90(MPI_Type_create_f90_real, 15, 300)), real},
      {NAMED(f90(MPI_Type_create_f90_complex, 6, 30)), real, complex},
      {NAMED(f90(MPI_Type_create_f90_complex, 15, 300)), real, complex},
#ifdef MPI_LOGICAL1
      {NAMED(MPI_LOGICAL1), integer},
      {NAMED(MPI_LOGICAL2), integer},
      {NAMED(MPI_LOGICAL4), integer},
      {NAMED(MPI_LOGICAL8), integer},
#endif
  };
}

// The glue takes over the PMPI_ names too, even in the loaded library's own symbol table. So they
// are looked up in its file.
void* library_function(const char* name) {
  Dl_info info{};
  EXPECT(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &info) != 0);
  auto read = [file = std::ifstream(info.dli_fname)]<class T>(size_t offset, size_t count,
                                                              T) mutable {
    std::vector<T> values(count);
    EXPECT(
        file.seekg(offset).read(reinterpret_cast<char*>(values.data()), count * sizeof(T)).good());
    return values;
  };
  const Elf64_Ehdr header = read(0, 1, Elf64_Ehdr{})[0];
  const auto sections = read(header.e_shoff, header.e_shnum, Elf64_Shdr{});
  const auto table = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
  EXPECT(table != sections.end());
  const auto names =
      read(sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size, char{});
  for (const Elf64_Sym& symbol :
       read(table->sh_offset, table->sh_size / sizeof(Elf64_Sym), Elf64_Sym{})) {
    if (std::strcmp(&names[symbol.st_name], name) == 0)
      return static_cast<char*>(info.dli_fbase) + symbol.st_value;
  }
  return nullptr;
}

template <class Function>
Function* stock(const char* name) {
  void* function = library_function(name);
  EXPECT(function != nullptr && function != dlsym(RTLD_DEFAULT, name));
  return reinterpret_cast<Function*>(function);
}

void store_real(uint8_t* to, size_t size, double value) {
  const auto single = static_cast<float>(value);
  std::memcpy(to, size == sizeof value ? static_cast<const void*>(&value) : &single, size);
}

// Reals are small multiples of a half, so that the order of the ranks does not matter, and a value
// with an index often ties. Padding is the same everywhere, whether or not it is copied.
Bytes values(const Datatype& type, size_t count, uint64_t seed, bool with_infinities) {
  const size_t extent = type.extent();
  Bytes bytes(count * extent, 0x5a);
  if (type.field == Field::wide) return bytes;
  std::mt19937_64 random(seed);
  const auto fill = [&](uint8_t* to, size_t size, Field field, bool ties) {
    constexpr double kReals[] = {-2.5, -1, 0.5, 1.5, 3, 0, INFINITY, -INFINITY};
    if (field == Field::real)
      return store_real(to, size, kReals[random() % (with_infinities ? 8 : 5)]);
    uint64_t bits = random() % 4 == 0 ? 0 : random();
    if (ties) bits = bits % 5 * 0x3333333333333333;
    if (field == Field::boolean) bits &= 1;
    if (field == Field::natural) bits &= 0x7f7f7f7f7f7f7f7f;
    std::memcpy(to, &bits, size);
  };
  size_t second = type.kind == Kind::scalar ? 0 : extent / 2;
  if (type.kind == Kind::value_and_int) second = sizeof(int);
  const size_t first = type.size() - second;
  for (size_t at = 0; at < bytes.size(); at += extent) {
    fill(&bytes[at], first, type.field, second != 0);
    if (second != 0)
      fill(&bytes[at + extent / 2], second,
           type.kind == Kind::value_and_int ? Field::integer : type.field, false);
  }
  return bytes;
}

// The sign and payload of a NaN are the processor's choice.
template <class T>
void unify_nans(Bytes& bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, &bytes[at], sizeof value);
    if (std::isnan(value)) store_real(&bytes[at], sizeof value, NAN);
  }
}

Bytes comparable(const Datatype& type, Bytes bytes) {
  if (type.kind == Kind::complex)
    type.size() == 8 ? unify_nans<float>(bytes) : unify_nans<double>(bytes);
  return bytes;
}

// Returns whether the library accepts the pair.
bool compare(const Gpu& gpu, const Operation& op, const Datatype& type, bool local) {
  static auto* const stock_local = stock<decltype(MPI_Reduce_local)>("PMPI_Reduce_local");
  static auto* const stock_all = stock<decltype(MPI_Allreduce)>("PMPI_Allreduce");
  const int count = static_cast<int>(9 * kKiB / type.size() + 3);
  const auto call = [&](bool glued, const void* in, void* out) {
    if (local)
      return (glued ? MPI_Reduce_local : stock_local)(in, out, count, type.handle, op.handle);
    return (glued ? MPI_Allreduce : stock_all)(in, out, count, type.handle, op.handle,
                                               MPI_COMM_WORLD);
  };
  // With infinities, a complex product depends on the order. Only a local reduction fixes that.
  const bool with_infinities = local && type.kind == Kind::complex;
  const Bytes in = values(type, count, 2 * rank_in(), with_infinities);
  const Bytes out = values(type, count, 2 * rank_in() + 1, with_infinities);
  Bytes wanted = out;
  const int stock_code = call(false, in.data(), wanted.data());

  for (const bool on_device : {true, false}) {
    const std::string what = std::string(local ? "MPI_Reduce_local" : "MPI_Allreduce") + " of " +
                             type.name + " with " + op.name +
                             (on_device ? " on a device" : " on the host");
    const auto kind = on_device ? std::optional(ze_app::Kind::device) : std::nullopt;
    Memory source(&gpu, kind, in);
    Memory result(&gpu, kind, out);
    const int code = call(true, source.get(), result.get());
    // On a device, the refusal to stage may come before the library's own.
    if (!on_device) expect(class_of(code) == class_of(stock_code), what + " gave " + text_of(code));
    if (stock_code != MPI_SUCCESS || (on_device && type.field == Field::wide)) {
      expect(code != MPI_SUCCESS, what + " was not refused");
      expect(result.read() == out, what + " was refused, but wrote");
    } else if (type.field != Field::wide) {
      expect(code == MPI_SUCCESS, what + " gave " + text_of(code));
      expect(comparable(type, result.read()) == comparable(type, wanted),
             what + " differs from the library's");
    }
  }
  return stock_code == MPI_SUCCESS;
}

// MPICH 4.3 lets these pass its checks, and then aborts.
bool aborts(const Operation& op, const Datatype& type) {
  return kMpich && (op.handle == MPI_LAND || op.handle == MPI_LOR) && type.kind == Kind::scalar &&
         (type.field == Field::real || type.field == Field::wide);
}

// It needs FI_XE_VERBS_STAGING=never. `padded` chooses the datatypes with padding, or the others.
SCENARIO(reductions, "padded") {
  const Gpu gpu;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  int accepted = 0;
  int refused = 0;
  for (const Datatype& type : datatypes()) {
    if (type.handle == MPI_DATATYPE_NULL ||
        (type.size() != type.extent()) != flag_argument("padded"))
      continue;
    for (const Operation& op : operations()) {
      if (aborts(op, type)) continue;
      for (const bool local : {true, false}) (compare(gpu, op, type, local) ? accepted : refused)++;
    }
  }
  std::printf("%d accepted, %d refused\n", accepted, refused);
  EXPECT(accepted > 0 && refused > 0);
}

}  // namespace
}  // namespace test
