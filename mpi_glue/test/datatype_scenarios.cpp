// Datatypes whose parts lie in odd places.
#include <sys/resource.h>

#include <random>

#include "scenarios.hpp"

namespace test {
namespace {

// A type of addresses names the whole of two allocations, which the driver may place end to end.
SCENARIO(two_allocations) {
  const Gpu gpu;
  for (const int size : {65536, 50000, 2 << 20}) {
    const ze_app::Memory first = gpu.alloc(size);
    const ze_app::Memory second = gpu.alloc(size);
    std::array<MPI_Aint, 2> places{};
    MPI_Get_address(first.get(), places.data());
    MPI_Get_address(second.get(), &places[1]);
    MPI_Datatype both = MPI_DATATYPE_NULL;
    MPI_Type_create_hindexed_block(2, size, places.data(), MPI_BYTE, &both);
    MPI_Type_commit(&both);
    for (int call = 0; call < 3; ++call) {
      gpu.upload(first.get(), pattern(size, 2 * rank_in()));
      gpu.upload(second.get(), pattern(size, 2 * rank_in() + 1));
      const int from = call == 0 ? 0 : call == 1 ? previous_rank() : rank_in();
      if (call == 0) MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD);
      if (call != 0) {
        MPI_Sendrecv_replace(MPI_BOTTOM, 1, both, from, 0, from, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
      }
      std::vector<uint8_t> packed(2 * size);
      int position = 0;
      MPI_Pack(MPI_BOTTOM, 1, both, packed.data(), 2 * size, &position, MPI_COMM_WORLD);
      std::vector<uint8_t> wanted = pattern(size, 2 * from);
      EXPECT(gpu.download(first.get(), size) == wanted);
      std::ranges::copy(pattern(size, 2 * from + 1), std::back_inserter(wanted));
      EXPECT(packed == wanted);
    }
    MPI_Type_free(&both);
  }
}

// A datatype with the offsets of its bytes, as the standard defines them.
struct Mapped {
  MPI_Aint extent() const {
    MPI_Aint low = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(handle, &low, &extent);
    return extent;
  }
  void append(const Mapped& part, MPI_Aint place, int count) {
    for (int i = 0; i < count; ++i) {
      for (const MPI_Aint at : part.offsets) offsets.push_back(place + i * part.extent() + at);
    }
  }

  MPI_Datatype handle = MPI_DATATYPE_NULL;
  std::vector<MPI_Aint> offsets;
};

Mapped random_type(std::mt19937& random, int depth) {
  if (depth == 0) return {MPI_BYTE, {0}};
  Mapped part = random_type(random, depth - 1);
  const auto between = [&](int low, int high) { return low + int(random() % (high - low + 1)); };
  const int count = between(1, 3);
  const int length = between(1, 3);
  const int stride = between(-5, 5);
  Mapped made;
  const int combiner = between(0, 3);
  if (combiner == 0) {
    MPI_Type_create_resized(part.handle, between(-4, 4), stride, &made.handle);
    made.append(part, 0, 1);
  } else if (combiner == 1) {
    MPI_Type_contiguous(count, part.handle, &made.handle);
    made.append(part, 0, count);
  } else if (combiner == 2) {
    MPI_Type_vector(count, length, stride, part.handle, &made.handle);
    for (int i = 0; i < count; ++i) made.append(part, i * stride * part.extent(), length);
  } else {
    const std::array<MPI_Aint, 2> places{between(-9, 9), stride};
    MPI_Type_create_hindexed_block(2, length, places.data(), part.handle, &made.handle);
    for (const MPI_Aint place : places) made.append(part, place, length);
  }
  if (depth > 1) MPI_Type_free(&part.handle);
  return made;
}

// Device data packs as the standard says, also where extents are negative.
SCENARIO(typemaps, "seed", "trials") {
  constexpr MPI_Aint kReach = 64 * kKiB;
  const Gpu gpu;
  const std::vector<uint8_t> bytes = pattern(2 * kReach, 0);
  Memory memory(gpu, bytes);
  std::mt19937 random(number_argument("seed"));
  for (uint64_t left = number_argument("trials"); left > 0; --left) {
    Mapped type = random_type(random, 3);
    MPI_Type_commit(&type.handle);
    Mapped two;
    two.append(type, kReach, 2);
    std::vector<uint8_t> packed(two.offsets.size());
    int position = 0;
    MPI_Pack(memory.get() + kReach, 2, type.handle, packed.data(), packed.size(), &position,
             MPI_COMM_WORLD);
    for (size_t i = 0; i < packed.size(); ++i) EXPECT(packed[i] == bytes.at(two.offsets[i]));
    MPI_Type_free(&type.handle);
  }
}

// A vector of 20 million bytes costs a host broadcast no more than their packed form.
SCENARIO(long_vector) {
  constexpr int kBytes = 20000000;
  std::vector<uint8_t> bytes(2 * kBytes, rank_in());
  MPI_Datatype vector = MPI_DATATYPE_NULL;
  MPI_Type_vector(kBytes, 1, 2, MPI_BYTE, &vector);
  MPI_Type_commit(&vector);
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const long before = peak_kib();
  MPI_Bcast(bytes.data(), 1, vector, 1, MPI_COMM_WORLD);
  EXPECT(peak_kib() - before < 2 * kBytes / 1024);
  MPI_Type_free(&vector);
  for (size_t i = 0; i < bytes.size(); i += 9999) EXPECT(bytes[i] == (i % 2 == 0 ? 1 : rank_in()));
}

}  // namespace
}  // namespace test
