// Scenarios on ranges made with zeVirtualMemMap.
#include <algorithm>
#include <numeric>

#include "scenarios.hpp"

namespace test {
namespace {

using Bytes = std::vector<uint8_t>;

struct Piece {
  size_t size;
  size_t physical_size = size;
  size_t physical_offset = 0;
};

// Pieces side by side, with a copy on the host of what they should hold.
class Range {
 public:
  Range(const Gpu& gpu, const std::vector<Piece>& pieces)
      : gpu_(gpu), expected_(size_of(pieces)), addresses_(gpu, expected_.size()) {
    size_t at = 0;
    for (const Piece& piece : pieces) {
      addresses_.map(at, piece.size, physical_.emplace_back(gpu, piece.physical_size),
                     piece.physical_offset);
      at += piece.size;
    }
    expect(0, pattern(size(), 1000 + rank_in()));
    gpu.upload(at_offset(0), expected_);
  }

  size_t size() const { return expected_.size(); }
  uint8_t* at_offset(size_t offset) const { return addresses_.data() + offset; }

  void expect(size_t offset, const Bytes& bytes) {
    std::copy(bytes.begin(), bytes.end(), expected_.data() + offset);
  }
  void write(size_t offset, const Bytes& bytes) {
    gpu_.upload(at_offset(offset), bytes);
    expect(offset, bytes);
  }
  // All of it is compared, so that a write to a wrong place shows too.
  bool is_as_expected() const { return gpu_.download(at_offset(0), size()) == expected_; }

 private:
  static size_t size_of(const std::vector<Piece>& pieces) {
    return std::accumulate(pieces.begin(), pieces.end(), size_t{0},
                           [](size_t sum, const Piece& piece) { return sum + piece.size; });
  }

  const Gpu& gpu_;
  Bytes expected_;
  std::vector<ze_app::PhysicalMemory> physical_;
  ze_app::VirtualRange addresses_;
};

// Each has 4 MiB. Where it has several pieces, two of them meet in the middle.
std::vector<std::vector<Piece>> layouts() {
  return {{{4 * kMiB}},
          {{4 * kMiB, 8 * kMiB, 4 * kMiB}},
          {{2 * kMiB}, {2 * kMiB}},
          {{2 * kMiB, 4 * kMiB, 0}, {2 * kMiB, 6 * kMiB, 2 * kMiB}},
          {{2 * kMiB}, {64 * kKiB, kMiB, 128 * kKiB}, {960 * kKiB}, {kMiB}}};
}

void pass_on(const void* from, void* to, size_t size) {
  MPI_Sendrecv(from, static_cast<int>(size), MPI_BYTE, next_rank(), 0, to, static_cast<int>(size),
               MPI_BYTE, previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void messages(Range& from, Range& to) {
  uint32_t seed = 0;
  // The first stays within one piece, and so warms the cache for those that leave it.
  for (const auto& [offset, size] : {std::pair{kMiB, 100 * kKiB},
                                     {2 * kMiB - 3, 8},
                                     {2 * kMiB - 1000, 2000},
                                     {2 * kMiB - 50001, 100000},
                                     {5, 4 * kMiB - 9}}) {
    seed += 100;
    const Bytes mine = pattern(size, seed + rank_in());
    const Bytes theirs = pattern(size, seed + previous_rank());
    from.write(offset, mine);
    Bytes host(size);
    pass_on(from.at_offset(offset), host.data(), size);
    EXPECT(host == theirs);
    pass_on(mine.data(), to.at_offset(offset - 2), size);
    to.expect(offset - 2, theirs);
    EXPECT(to.is_as_expected());
    pass_on(from.at_offset(offset), to.at_offset(offset + 1), size);
    to.expect(offset + 1, theirs);
    EXPECT(to.is_as_expected());
  }
  EXPECT(from.is_as_expected());
}

void one_sided(Range& origin, Range& target) {
  constexpr int kSize = 300000;
  constexpr size_t kOffset = 2 * kMiB - kSize / 2;
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create(target.at_offset(0), target.size(), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  origin.write(kOffset, pattern(kSize, 7 + rank_in()));
  MPI_Win_fence(0, win);
  MPI_Put(origin.at_offset(kOffset), kSize, MPI_BYTE, next_rank(), kOffset + 9, kSize, MPI_BYTE,
          win);
  MPI_Win_fence(0, win);
  target.expect(kOffset + 9, pattern(kSize, 7 + previous_rank()));
  MPI_Get(origin.at_offset(kOffset - 5), kSize, MPI_BYTE, next_rank(), kOffset + 9, kSize, MPI_BYTE,
          win);
  MPI_Win_fence(0, win);
  origin.expect(kOffset - 5, pattern(kSize, 7 + rank_in()));
  MPI_Win_free(&win);
  EXPECT(origin.is_as_expected() && target.is_as_expected());
}

void collectives(Range& from, Range& to) {
  constexpr int kCount = 40000;
  constexpr int kSize = kCount * sizeof(int);
  constexpr size_t kOffset = 2 * kMiB - kSize / 2;
  const auto values_of = [](int factor) {
    std::vector<int> values(kCount);
    for (int i = 0; i < kCount; ++i) values[i] = i * factor;
    return bytes_of(values);
  };
  const int ranks = ranks_in();
  from.write(kOffset, values_of(rank_in() + 1));
  MPI_Allreduce(from.at_offset(kOffset), to.at_offset(kOffset), kCount, MPI_INT, MPI_SUM,
                MPI_COMM_WORLD);
  to.expect(kOffset, values_of(ranks * (ranks + 1) / 2));
  EXPECT(to.is_as_expected());

  MPI_Allgather(from.at_offset(kOffset), kSize, MPI_BYTE, to.at_offset(kOffset), kSize, MPI_BYTE,
                MPI_COMM_WORLD);
  for (int rank = 0; rank < ranks; ++rank)
    to.expect(kOffset + size_t{kSize} * rank, values_of(rank + 1));
  MPI_Bcast(from.at_offset(kOffset), kSize, MPI_BYTE, 1, MPI_COMM_WORLD);
  from.expect(kOffset, values_of(2));
  EXPECT(from.is_as_expected() && to.is_as_expected());
}

// A kernel packs and unpacks across the pieces.
void strided(Range& from, Range& to) {
  constexpr int kBlocks = 30;
  constexpr size_t kBlock = 1000;
  constexpr size_t kStride = 100000;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(kBlocks, kBlock, kStride, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  for (size_t i = 0; i < kBlocks; ++i) {
    from.write(i * kStride, pattern(kBlock, i + rank_in()));
    to.expect(i * kStride, pattern(kBlock, i + previous_rank()));
  }
  MPI_Sendrecv(from.at_offset(0), 1, type, next_rank(), 0, to.at_offset(0), 1, type,
               previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Type_free(&type);
  EXPECT(to.is_as_expected());
}

// Ranks take the layouts in different orders, so that the pieces of the two ends do not line up.
SCENARIO(virtual) {
  const Gpu gpu;
  const auto all = layouts();
  for (size_t turn = 0; turn < all.size(); ++turn) {
    Range from(gpu, all[turn]);
    Range to(gpu, all[(turn + rank_in()) % all.size()]);
    messages(from, to);
    one_sided(from, to);
    collectives(from, to);
    strided(from, to);
    const auto whole = [&] { pass_on(from.at_offset(0), to.at_offset(0), from.size()); };
    EXPECT(bytes_through_host([] {}, whole) == 0);
  }
}

// Sends a range of many pieces. Up to the size of the caches, a warm transfer is free of
// exports and imports.
SCENARIO(virtual_pieces, "pieces") {
  const Gpu gpu;
  const std::vector<Piece> pieces(number_argument("pieces"), {64 * kKiB});
  Range range(gpu, pieces);
  const auto transfer = [&] { send_to_rank_one(range.at_offset(0), range.size()); };
  EXPECT(bytes_through_host([] {}, transfer) == 0);
  const xe_sim_counts warm = ze_app::counts();
  EXPECT(pieces.size() > 200 || (warm.exports == 0 && warm.imports == 0));
  range.expect(0, pattern(range.size(), 1000));
  EXPECT(range.is_as_expected());
}

// The same addresses get other physical memory: swapped, new, and at another offset.
SCENARIO(remapped) {
  constexpr size_t kPiece = 2 * kMiB;
  const Gpu gpu;
  std::vector<ze_app::PhysicalMemory> physical;
  for (const size_t size : {kPiece, kPiece, 2 * kPiece}) physical.emplace_back(gpu, size);
  ze_app::VirtualRange range(gpu, 2 * kPiece);
  for (uint32_t round = 0; round < 12; ++round) {
    if (round % 4 == 3) physical[0] = ze_app::PhysicalMemory(gpu, kPiece);
    for (const size_t piece : {0, 1}) {
      const size_t which = (round + piece) % physical.size();
      range.map(piece * kPiece, kPiece, physical[which], which == 2 ? round % 2 * kPiece : 0);
    }
    for (const auto& [offset, size] :
         {std::pair<size_t, int>{0, 64}, {0, kMiB}, {kMiB, 2 * kMiB}}) {
      const Bytes bytes = pattern(size, round * 7 + size);
      const int root = static_cast<int>(round % 2);
      uint8_t* buffer = range.data() + offset;
      if (rank_in() == root) {
        gpu.upload(buffer, bytes);
        MPI_Send(buffer, size, MPI_BYTE, 1 - root, 0, MPI_COMM_WORLD);
      } else {
        MPI_Recv(buffer, size, MPI_BYTE, root, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        EXPECT(gpu.download(buffer, size) == bytes);
      }
    }
    range.unmap(0, 2 * kPiece);
  }
}

}  // namespace
}  // namespace test
