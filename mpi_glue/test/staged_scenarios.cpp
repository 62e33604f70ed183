// Large calls that MPI has to do on the CPU.
#include <numeric>

#include "scenarios.hpp"

namespace test {
namespace {

// It is no multiple of a chunk.
constexpr int kCount = 5000001;

std::vector<int> ramp(int first, int factor = 1) {
  std::vector<int> values(kCount);
  for (int i = 0; i < kCount; ++i) values[i] = first + i * factor;
  return values;
}

int longest_run = 0;

void add(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
  longest_run = std::max(longest_run, *count);
  for (int i = 0; i < *count; ++i) static_cast<int*>(in_out)[i] += static_cast<int*>(in)[i];
}

void reduce_with_own_op(const Gpu& gpu) {
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 0, &op);
  // Rank 1's input is on the heap.
  const auto kind = rank_in() == 0 ? std::optional(ze_app::Kind::device) : std::nullopt;
  Memory in(&gpu, kind, bytes_of(ramp(rank_in())));
  Memory out(gpu, bytes_of(ramp(0, 0)));
  MPI_Allreduce(in.get(), out.get(), kCount, MPI_INT, op, MPI_COMM_WORLD);
  EXPECT(out.read<int>() == ramp(1, 2));
  MPI_Reduce(rank_in() == 1 ? MPI_IN_PLACE : in.get(), out.get(), kCount, MPI_INT, op, 1,
             MPI_COMM_WORLD);
  EXPECT(out.read<int>() == ramp(1, 2 + rank_in()));
  MPI_Reduce_local(in.get(), out.get(), kCount, MPI_INT, op);
  EXPECT(out.read<int>() == ramp(1 + rank_in(), 3 + rank_in()));
  EXPECT(longest_run > 0 && longest_run < kCount / 4);
  MPI_Op_free(&op);
}

void convert(const Gpu& gpu) {
  constexpr MPI_Aint kStart = 8;
  constexpr MPI_Aint kEnd = kStart + MPI_Aint{4} * kCount;
  Memory values(gpu, bytes_of(ramp(7)));
  Memory packed(gpu, std::vector<uint8_t>(kEnd));
  std::vector<uint8_t> wanted(kEnd);
  std::array<MPI_Aint, 3> positions{kStart, kStart, kStart};
  MPI_Pack_external("external32", ramp(7).data(), kCount, MPI_INT, wanted.data(), kEnd,
                    positions.data());
  MPI_Pack_external("external32", values.get(), kCount, MPI_INT, packed.get(), kEnd, &positions[1]);
  EXPECT(packed.read() == wanted);
  values.write(bytes_of(ramp(0, 0)));
  MPI_Unpack_external("external32", packed.get(), kEnd, &positions[2], values.get(), kCount,
                      MPI_INT);
  EXPECT(values.read<int>() == ramp(7) && positions == (std::array{kEnd, kEnd, kEnd}));
}

// The read reaches the end of the file.
void write_and_read(const Gpu& gpu) {
  constexpr int kSkipped = 1300000;
  MPI_File file = MPI_FILE_NULL;
  EXPECT(MPI_File_open(MPI_COMM_SELF, text_argument("path").c_str(),
                       MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                       &file) == MPI_SUCCESS);
  MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
  Memory values(gpu, bytes_of(ramp(0)));
  const auto count_in = [](const MPI_Status& status) {
    int count = 0;
    MPI_Get_count(&status, MPI_INT, &count);
    return count;
  };
  MPI_Status status{};
  EXPECT(MPI_File_write(file, values.get(), kCount, MPI_INT, &status) == MPI_SUCCESS);
  EXPECT(count_in(status) == kCount);
  EXPECT(MPI_File_read_at(file, kSkipped, values.get(), kCount, MPI_INT, &status) == MPI_SUCCESS);
  EXPECT(count_in(status) == kCount - kSkipped);
  std::vector<int> wanted = ramp(0);
  std::iota(wanted.begin(), wanted.end() - kSkipped, kSkipped);
  EXPECT(values.read<int>() == wanted);
  MPI_File_close(&file);
}

SCENARIO(pipelined, "path") {
  const Gpu gpu;
  reduce_with_own_op(gpu);
  if (rank_in() != 0) return;
  convert(gpu);
  write_and_read(gpu);
}

}  // namespace
}  // namespace test
