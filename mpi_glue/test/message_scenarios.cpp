// Scenarios of point-to-point messages.
#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

// With staged=yes it is the control, in which all of the data must show.
SCENARIO(modes, "staged") {
  const Gpu gpu;
  std::vector<char> attached(1 << 20);
  MPI_Buffer_attach(attached.data(), attached.size());
  for (const int size : {8193, 300000}) {
    Memory out(gpu, pattern(size, rank_in()));
    Memory in(gpu, pattern(size, 99));
    for (const auto send : {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend}) {
      for (const bool to_self : {false, true}) {
        const int from = to_self ? rank_in() : previous_rank();
        const int source = send == MPI_Isend || send == MPI_Ibsend ? MPI_ANY_SOURCE : from;
        const uint64_t seen =
            bytes_through_host([&] { in.write(pattern(size, 99)); },
                               [&] {
                                 std::array<MPI_Request, 2> requests{};
                                 MPI_Irecv(in.get(), size, MPI_BYTE, source, MPI_ANY_TAG,
                                           MPI_COMM_WORLD, &requests[0]);
                                 MPI_Barrier(MPI_COMM_WORLD);
                                 send(out.get(), size, MPI_BYTE, to_self ? rank_in() : next_rank(),
                                      1, MPI_COMM_WORLD, &requests[1]);
                                 MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
                               });
        EXPECT(flag_argument("staged") && !to_self ? seen >= 2 * uint64_t(size) : seen == 0);
        EXPECT(in.read() == pattern(size, from));
      }
    }
  }
  void* address = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&address), &size);
}

// A run of sends from one allocation makes no export or import after the first.
SCENARIO(repeated, "sends") {
  constexpr int kSize = 16384;
  const Gpu gpu;
  Memory buffer(gpu, pattern(2 * kSize, rank_in()));
  const auto transfer = [&](int offset) {
    if (rank_in() == 0) MPI_Send(buffer.get() + offset, kSize, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    if (rank_in() == 1) {
      MPI_Recv(buffer.get() + offset, kSize, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  };
  transfer(0);
  ze_app::sim().reset();
  const int sends = static_cast<int>(number_argument("sends"));
  for (int i = 1; i < sends; ++i) transfer(kSize * i / (sends - 1));
  const xe_sim_counts counts = ze_app::counts();
  EXPECT(counts.imports == 0 && counts.exports == 0);
  EXPECT(buffer.read() == pattern(2 * kSize, 0));
}

// Every rank exchanges host and device messages with every other, and prints its descriptors.
SCENARIO(all_pairs) {
  constexpr int kSize = 16384;
  const int ranks = ranks_in();
  const Gpu gpu;
  Memory out(gpu, pattern(kSize, rank_in()));
  Memory in(gpu, pattern(kSize, 999));
  for (int distance = 1; distance < ranks; ++distance) {
    const int from = (rank_in() + ranks - distance) % ranks;
    MPI_Sendrecv(out.get(), kSize, MPI_BYTE, (rank_in() + distance) % ranks, 0, in.get(), kSize,
                 MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT(in.read() == pattern(kSize, from));
  }
  Memory all(gpu, pattern(size_t{kSize} * ranks, 999));
  MPI_Allgather(out.get(), kSize, MPI_BYTE, all.get(), kSize, MPI_BYTE, MPI_COMM_WORLD);
  Memory each(gpu, pattern(size_t{kSize} * ranks, 999));
  MPI_Alltoall(all.get(), kSize, MPI_BYTE, each.get(), kSize, MPI_BYTE, MPI_COMM_WORLD);
  if (rank_in() == 0) {
    const std::filesystem::directory_iterator descriptors("/proc/self/fd");
    std::printf("descriptors=%zd\n", std::distance(descriptors, {}));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// Two devices, two contexts, a thread new to Level Zero, and buffers overwritten at once.
SCENARIO(contexts) {
  int token = rank_in();
  MPI_Sendrecv_replace(&token, 1, MPI_INT, next_rank(), 0, previous_rank(), 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  EXPECT(token == previous_rank());

  const std::array<Gpu, 2> gpus{Gpu(), Gpu(ze_app::devices().back())};
  for (const int size : {8, 128, 4096, 100000}) {
    for (const Gpu& gpu : gpus) {
      Memory out(gpu, pattern(size, rank_in()));
      Memory in(gpus[0], pattern(size, 99));
      MPI_Request request = MPI_REQUEST_NULL;
      std::thread([&] {
        MPI_Irecv(in.get(), size, MPI_BYTE, previous_rank(), 0, MPI_COMM_WORLD, &request);
        MPI_Send(out.get(), size, MPI_BYTE, next_rank(), 0, MPI_COMM_WORLD);
      }).join();
      gpu.fill(out.get(), 0, size);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
      EXPECT(in.read() == pattern(size, previous_rank()));
    }
  }
}

// Columns of a grid to both neighbours, by point-to-point and by a neighbourhood collective.
SCENARIO(halo) {
  constexpr int kRows = 4096;
  constexpr int kColumns = 6;
  const Gpu gpu;
  const auto grid_of = [](int rank) {
    std::vector<double> grid(kRows * kColumns);
    std::iota(grid.begin(), grid.end(), rank * 1e6);
    return grid;
  };
  std::vector<double> expected = grid_of(rank_in());
  const std::vector<double> left = grid_of(previous_rank());
  const std::vector<double> right = grid_of(next_rank());
  for (int row = 0; row < kRows * kColumns; row += kColumns) {
    expected[row] = left[row + kColumns - 2];
    expected[row + kColumns - 1] = right[row + 1];
  }
  MPI_Datatype column = MPI_DATATYPE_NULL;
  MPI_Type_vector(kRows, 1, kColumns, MPI_DOUBLE, &column);
  MPI_Type_commit(&column);
  Memory memory(gpu, bytes_of(grid_of(rank_in())));
  auto* grid = reinterpret_cast<double*>(memory.get());
  const auto reset = [&] { memory.write(bytes_of(grid_of(rank_in()))); };

  EXPECT(bytes_through_host(reset, [&] {
           std::array<MPI_Request, 2> requests{};
           MPI_Irecv(grid, 1, column, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[0]);
           MPI_Isend(grid + kColumns - 2, 1, column, next_rank(), 0, MPI_COMM_WORLD, &requests[1]);
           MPI_Sendrecv(grid + 1, 1, column, previous_rank(), 1, grid + kColumns - 1, 1, column,
                        next_rank(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
           MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
         }) == 0);
  EXPECT(memory.read<double>() == expected);
  EXPECT(ze_app::counts().allocations == 0);  // The layout and the scratch space were kept.

#ifdef MPICH
  if (const int size = ranks_in(); size > 2) {
    const int periodic = 1;
    MPI_Comm ring = MPI_COMM_NULL;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &ring);
    const std::array counts{1, 1};
    const std::array types{column, column};
    const std::array<MPI_Aint, 2> from{0, 8 * (kColumns - 3)};
    const std::array<MPI_Aint, 2> to{0, 8 * (kColumns - 1)};
    EXPECT(bytes_through_host(reset, [&] {
             MPI_Neighbor_alltoallw(grid + 1, counts.data(), from.data(), types.data(), grid,
                                    counts.data(), to.data(), types.data(), ring);
           }) == 0);
    EXPECT(memory.read<double>() == expected);
    MPI_Comm_free(&ring);
  }
#endif
  MPI_Type_free(&column);
}

// Rank 0 waits in MPI_Recv for a message that rank 1 sends only once rank 0's operations are done.
SCENARIO(progress) {
  constexpr int kCount = 50000;
  const Gpu gpu;
  Memory strided(gpu, pattern(2 * kCount, rank_in()));
  Memory sums(gpu, bytes_of(std::vector<int>(kCount, 1)));
  MPI_Datatype alternate = MPI_DATATYPE_NULL;
  MPI_Type_vector(kCount, 1, 2, MPI_BYTE, &alternate);
  MPI_Type_commit(&alternate);
  std::array<MPI_Request, 3> requests{};
  MPI_Issend(strided.get(), 1, alternate, 1 - rank_in(), 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(strided.get() + 1, 1, alternate, 1 - rank_in(), 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Type_free(&alternate);
  MPI_Iallreduce(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[2]);
  if (rank_in() == 0) MPI_Recv(nullptr, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
  if (rank_in() == 1) MPI_Send(nullptr, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);

  std::vector<uint8_t> expected = pattern(2 * kCount, rank_in());
  const std::vector<uint8_t> other = pattern(2 * kCount, 1 - rank_in());
  for (int i = 0; i < 2 * kCount; i += 2) expected[i + 1] = other[i];
  EXPECT(strided.read() == expected);
  EXPECT(sums.read<int>() == std::vector<int>(kCount, 2));
}

// Threads share a communicator and a datatype. Each sends to the next thread, here and on a peer.
SCENARIO(threads) {
  constexpr int kThreads = 4;
  constexpr int kCount = 6000;
  MPI_Datatype alternate = MPI_DATATYPE_NULL;
  MPI_Type_vector(kCount, 2, 4, MPI_BYTE, &alternate);
  MPI_Type_commit(&alternate);
  const auto work = [&](int thread, MPI_Comm own) {
    const Gpu gpu;
    for (int round = 0; round < 12; ++round) {
      const bool to_self = round % 2 == 0;
      Memory out(gpu, pattern(4 * kCount, round + thread + 50 * rank_in()));
      std::vector<uint8_t> expected = pattern(4 * kCount, 1000);
      Memory in(gpu, expected);
      std::array<MPI_Request, 2> requests{};
      MPI_Irecv(in.get(), 1, alternate, MPI_ANY_SOURCE, thread + kThreads * round, MPI_COMM_WORLD,
                &requests[0]);
      MPI_Isend(out.get(), 1, alternate, to_self ? rank_in() : next_rank(),
                (thread + 1) % kThreads + kThreads * round, MPI_COMM_WORLD, &requests[1]);
      MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      const auto sent = pattern(4 * kCount, round + (thread + kThreads - 1) % kThreads +
                                                50 * (to_self ? rank_in() : previous_rank()));
      for (int i = 0; i < 4 * kCount; i += 4) std::copy_n(&sent[i], 2, &expected[i]);
      EXPECT(in.read() == expected);

      Memory sums(gpu, bytes_of(std::vector<int>(kCount, thread)));
      MPI_Allreduce(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, own);
      EXPECT(sums.read<int>() == std::vector<int>(kCount, thread * ranks_in()));
    }
  };
  std::array<MPI_Comm, kThreads> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  std::vector<std::thread> running;
  running.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    running.emplace_back([&, i] { fail_on_exception([&] { work(i, comms[i]); }); });
  }
  for (std::thread& thread : running) thread.join();
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
  MPI_Type_free(&alternate);
}

// A datatype of addresses that reaches into the heap and the device.
SCENARIO(addresses) {
  const Gpu gpu;
  Memory device(gpu, pattern(20000, rank_in()));
  std::vector<uint8_t> heap = pattern(50, rank_in());
  std::array<MPI_Aint, 2> places{};
  MPI_Get_address(heap.data(), &places[0]);
  MPI_Get_address(device.get(), &places[1]);
  const std::array lengths{50, 20000};
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_create_hindexed(2, lengths.data(), places.data(), MPI_BYTE, &type);
  MPI_Type_commit(&type);
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, next_rank(), 0, previous_rank(), 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  MPI_Type_free(&type);
  EXPECT(heap == pattern(50, previous_rank()) && device.read() == pattern(20000, previous_rank()));
}

// More than 2 GiB of a derived type, through a call whose count is an int.
SCENARIO(large) {
  constexpr int kPiece = 1 << 20;
  constexpr int kPieces = 2049;
  constexpr size_t kLast = size_t{kPiece} * (kPieces - 1);
  const Gpu gpu;
  const ze_app::Memory memory = gpu.alloc(kLast + kPiece);
  for (const size_t at : {size_t{0}, kLast})
    gpu.upload(memory.get() + at, pattern(kPiece, rank_in() + (at != 0 ? 5 : 0)));
  MPI_Datatype piece = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(kPiece, MPI_BYTE, &piece);
  MPI_Type_commit(&piece);
  if (rank_in() == 0) {
    MPI_Send(memory.get(), kPieces, piece, 1, 0, MPI_COMM_WORLD);
  } else {
    MPI_Status status;
    int count = 0;
    MPI_Recv(memory.get(), kPieces, piece, 0, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, piece, &count);
    EXPECT(count == kPieces);
  }
  MPI_Type_free(&piece);
  EXPECT(gpu.download(memory.get(), kPiece) == pattern(kPiece, 0));
  EXPECT(gpu.download(memory.get() + kLast, kPiece) == pattern(kPiece, 5));
}

// Warm messages of a predefined type skip the glue's plan, unless they may be a rank's own. The
// ranks are reversed, so that the world's number for this one is another's here.
SCENARIO(wildcards) {
  constexpr int kSize = 20000;
  const Gpu gpu;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(), &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  const int own = rank_in(comm);
  Memory out(gpu, pattern(2 * kSize, own));
  for (const int peer : {1 - own, own, 1 - own, own}) {
    Memory in(gpu, pattern(2 * kSize, 99));
    std::array<MPI_Request, 3> requests{};
    MPI_Irecv(in.get(), kSize, MPI_BYTE, peer, 5, comm, &requests[0]);
    MPI_Isend(out.get(), kSize, MPI_BYTE, peer, 5, comm, &requests[1]);
    MPI_Isend(out.get() + kSize, kSize, MPI_BYTE, peer, 5, comm, &requests[2]);
    MPI_Status status;
    int count = 0;
    EXPECT(MPI_Recv(in.get() + kSize, kSize, MPI_BYTE, MPI_ANY_SOURCE, 5, comm, &status) == 0);
    MPI_Get_count(&status, MPI_BYTE, &count);
    EXPECT(status.MPI_SOURCE == peer && count == kSize);
    MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
    EXPECT(in.read() == pattern(2 * kSize, peer));
    MPI_Barrier(comm);
  }
  MPI_Request request = MPI_REQUEST_NULL;
  uint8_t room = 0;
  MPI_Isend(out.get(), 2, MPI_BYTE, own, 6, comm, &request);
  const int code = MPI_Recv(&room, 1, MPI_BYTE, MPI_ANY_SOURCE, 6, comm, MPI_STATUS_IGNORE);
  EXPECT(class_of(code) == MPI_ERR_TRUNCATE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
}

// MPI_Buffer_detach waits for buffered sends only: this one's receive comes after it.
SCENARIO(freed_send) {
  const Gpu gpu;
  Memory out(gpu, pattern(20000, 1));
  Memory in(gpu, pattern(20000, 2));
  std::vector<char> attached(1000);
  MPI_Buffer_attach(attached.data(), attached.size());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Issend(out.get(), out.size(), MPI_BYTE, rank_in(), 0, MPI_COMM_WORLD, &request);
  MPI_Request_free(&request);
  void* address = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&address), &size);
  MPI_Recv(in.get(), in.size(), MPI_BYTE, rank_in(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  EXPECT(in.read() == out.read());
}

// MPICH does cancel a send on a communicator of one rank.
SCENARIO(cancelled_send) {
  const std::array sent{1, 2};
  std::array<MPI_Request, 2> requests{};
  MPI_Issend(&sent[0], 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[0]);
  MPI_Cancel(&requests[0]);
  MPI_Isend(&sent[1], 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
  int received = 0;
  MPI_Recv(&received, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  std::array<MPI_Status, 2> statuses{};
  MPI_Waitall(2, requests.data(), statuses.data());
  int cancelled = 0;
  MPI_Test_cancelled(&statuses[0], &cancelled);
  EXPECT(cancelled != 0 && received == sent[1]);
}

// MPICH takes the null datatype for an empty message, which must keep its place among the others.
SCENARIO(null_type) {
  const int own = rank_in();
  const int sent = 7;
  int received = 0;
  int count = -1;
  MPI_Status status;
  std::array<MPI_Request, 2> requests{};
  MPI_Irecv(&received, 1, MPI_INT, own, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Sendrecv_replace(nullptr, 0, MPI_DATATYPE_NULL, own, 0, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  MPI_Isend(&sent, 1, MPI_INT, own, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Wait(&requests[0], &status);
  MPI_Get_count(&status, MPI_INT, &count);
  EXPECT(count == 0 && received == 0);
  MPI_Recv(&received, 1, MPI_INT, own, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
  EXPECT(received == sent);
}

}  // namespace
}  // namespace test
