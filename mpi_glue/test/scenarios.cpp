// usage: scenarios NAME [ARGUMENT]
//
// MPI programs that check their own results and the simulated driver's counts; glue.suite runs
// them.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <thread>

#include "rank.hpp"

namespace test {
namespace {

using ze_app::Gpu;
using ze_app::pattern;

std::string argument;

int next_rank() { return (rank_in() + 1) % ranks_in(); }
int previous_rank() { return (rank_in() + ranks_in() - 1) % ranks_in(); }

// The bytes that pass through the host while `work` runs a second time. The first use of a device
// or a peer tests the path with bytes of its own.
uint64_t bytes_through_host(const std::function<void()>& prepare,
                            const std::function<void()>& work) {
  work();
  MPI_Barrier(MPI_COMM_WORLD);
  prepare();
  MPI_Barrier(MPI_COMM_WORLD);
  ze_app::sim().reset();
  work();
  MPI_Barrier(MPI_COMM_WORLD);
  return ze_app::bytes_through_host();
}

// With "staged" as the argument it is the control, in which all of the data must show.
void modes() {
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
        EXPECT(argument == "staged" && !to_self ? seen >= 2 * uint64_t(size) : seen == 0);
        EXPECT(in.read() == pattern(size, from));
      }
    }
  }
  void* address = nullptr;
  int size = 0;
  MPI_Buffer_detach(static_cast<void*>(&address), &size);
}

// Prints how many registrations and imports a run of sends from one allocation made.
void repeated() {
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
  const int sends = std::stoi(argument);
  for (int i = 1; i < sends; ++i) transfer(kSize * i / (sends - 1));
  const xe_sim_counts counts = ze_app::counts();
  EXPECT(counts.imports == 0 && counts.exports == 0);
  EXPECT(buffer.read() == pattern(2 * kSize, 0));
}

// Two devices, two contexts, a thread new to Level Zero, and buffers overwritten at once.
void contexts() {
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
void halo() {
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
void progress() {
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
void threads() {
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
    running.emplace_back([&, i] { run_rank([&] { work(i, comms[i]); }); });
  }
  for (std::thread& thread : running) thread.join();
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
  MPI_Type_free(&alternate);
}

// All ranks add to rank 0's device memory at once, on their devices.
void accumulates() {
  constexpr int kCount = 5000;
  constexpr int kRounds = 10;
  const Gpu gpu;
  Memory exposed(gpu, bytes_of(std::vector<int>(kCount, 0)));
  Memory ones(gpu, bytes_of(std::vector<int>(kCount, 1)));
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create(exposed.get(), exposed.size(), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Win_lock_all(0, win);
  const auto add = [&](MPI_Aint place) {
    return MPI_Accumulate(ones.get(), kCount, MPI_INT, 0, place, kCount, MPI_INT, MPI_SUM, win);
  };
  EXPECT(bytes_through_host([] {},
                            [&] {
                              for (int i = 0; i < kRounds; ++i) EXPECT(add(0) == MPI_SUCCESS);
                              MPI_Win_flush(0, win);
                            }) == 0);
  EXPECT(class_of(add(1)) == MPI_ERR_RMA_RANGE);
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  const int total = rank_in() == 0 ? 2 * kRounds * ranks_in() : 0;
  EXPECT(exposed.read<int>() == std::vector<int>(kCount, total));
}

// Needs no GPU. The argument is the number of ranks on each node.
void node() {
  const int per_node = std::stoi(argument);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, rank_in() == 0 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, 0,
                      MPI_INFO_NULL, &comm);
  EXPECT((comm == MPI_COMM_NULL) == (rank_in() == 0));
  if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, -rank_in(), MPI_INFO_NULL, &comm);
  EXPECT(ranks_in(comm) == per_node && rank_in(comm) == per_node - 1 - rank_in() % per_node);

  const int rank = rank_in(comm);
  int* own = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_allocate_shared(rank * sizeof(int), sizeof(int), MPI_INFO_NULL, comm,
                          static_cast<void*>(&own), &win);
  int* flavor = nullptr;
  int found = 0;
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, static_cast<void*>(&flavor), &found);
  EXPECT(found != 0 && *flavor == MPI_WIN_FLAVOR_SHARED);
  std::fill_n(own, rank, rank);
  MPI_Win_fence(0, win);
  const int add = 100;
  MPI_Accumulate(&add, 1, MPI_INT, per_node - 1, 0, 1, MPI_INT, MPI_SUM, win);
  MPI_Win_fence(0, win);

  MPI_Aint size = 0;
  int unit = 0;
  int* all = nullptr;
  MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, static_cast<void*>(&all));
  for (int owner = 1; owner < per_node; all += owner++) {
    int* part = nullptr;
    MPI_Win_shared_query(win, owner, &size, &unit, static_cast<void*>(&part));
    EXPECT(part == all && size == MPI_Aint{owner} * unit && unit == sizeof(int));
    EXPECT(*part == owner + (owner == per_node - 1 ? add * per_node : 0));
  }
  MPI_Win_free(&win);
  MPI_Comm_free(&comm);
}

void allocation() {
  constexpr int kSize = 100000;
  const Gpu gpu;
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "level_zero:device");
  std::array<void*, 2> memory{};
  for (void*& one : memory) MPI_Alloc_mem(kSize, info, static_cast<void*>(&one));
  auto properties = ze_app::described<ze_memory_allocation_properties_t>(
      ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  ZE_APP_CALL(zeMemGetAllocProperties, gpu.context(), memory[0], &properties, nullptr);
  EXPECT(properties.type == ZE_MEMORY_TYPE_DEVICE);
  EXPECT(bytes_through_host([&] { gpu.upload(memory[0], pattern(kSize, rank_in())); },
                            [&] {
                              MPI_Sendrecv(memory[0], kSize, MPI_BYTE, next_rank(), 0, memory[1],
                                           kSize, MPI_BYTE, previous_rank(), 0, MPI_COMM_WORLD,
                                           MPI_STATUS_IGNORE);
                            }) == 0);
  EXPECT(ze_app::counts().device_to_device_bytes == kSize);  // No bounce.
  EXPECT(gpu.download(memory[1], kSize) == pattern(kSize, previous_rank()));
  for (void* one : memory) MPI_Free_mem(one);

  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Info_set(info, "xe_device", "70");
  const int code = MPI_Alloc_mem(kSize, info, static_cast<void*>(memory.data()));
  EXPECT(text_of(code).starts_with("MPI_Alloc_mem: xe_device is \"70\""));
  MPI_Info_free(&info);
}

// 1.5 on every rank, summed by a route that has no kernels.
void halves() {
  const Gpu gpu;
  struct Half {
    const char* getter;
    uint16_t value;
    uint16_t doubled;
  };
  for (const Half& half :
       {Half{"xe_mpi_float16", 0x3e00, 0x4200}, {"xe_mpi_bfloat16", 0x3fc0, 0x4040}}) {
    MPI_Datatype type = reinterpret_cast<MPI_Datatype (*)()>(dlsym(RTLD_DEFAULT, half.getter))();
    Memory values(&gpu, rank_in() == 0 ? std::optional(ze_app::Kind::device) : std::nullopt,
                  bytes_of(std::vector<uint16_t>(9, half.value)));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, values.get(), 9, type, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(values.read<uint16_t>() == std::vector<uint16_t>(9, half.doubled));
  }
}

// A datatype of addresses that reaches into the heap and the device.
void addresses() {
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
void large() {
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

// Prints the outcome of calls on device memory. Host messages must work.
void refusals() {
  const Gpu gpu;
  Memory memory(gpu, pattern(40000, 0));
  if (argument != "fatal") MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  const auto show = [](int code) { std::puts(code == MPI_SUCCESS ? "ok" : text_of(code).c_str()); };
  const auto exchange = [](uint8_t* bytes) {
    return MPI_Sendrecv(bytes, 20000, MPI_BYTE, next_rank(), 0, bytes + 20000, 20000, MPI_BYTE,
                        previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
  show(exchange(memory.get()));
  show(MPI_Allreduce(MPI_IN_PLACE, memory.get(), 10000, MPI_INT, MPI_BOR, MPI_COMM_WORLD));
  show(MPI_Scan(MPI_IN_PLACE, memory.get(), 10000, MPI_INT, MPI_BOR, MPI_COMM_WORLD));
  EXPECT(exchange(pattern(40000, 0).data()) == MPI_SUCCESS);
#ifdef MPICH
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  show(MPI_Win_attach(win, memory.get(), 8));
  MPI_Win_free(&win);
#endif
}

void settings() {
#ifdef MPICH
  int supported = -1;
  MPIX_GPU_query_support(MPIX_GPU_SUPPORT_ZE, &supported);
  std::printf("ze_support=%d%d\n", MPIX_Query_ze_support(), supported);
#endif
  for (const char* name : {"FI_PROVIDER", "MPIR_CVAR_CH4_NETMOD", "MPIR_CVAR_NOLOCAL",
                           "MPIR_CVAR_CH4_OFI_ENABLE_HMEM"}) {
    const char* value = std::getenv(name);
    std::printf("%s=%s\n", name, value != nullptr ? value : "unset");
  }
}

#if MPI_VERSION >= 4
// Without MPI_Init.
void session() {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  const Gpu gpu;
  Memory values(gpu, bytes_of(std::vector<int>(9000, rank_in(comm) + 1)));
  MPI_Sendrecv_replace(values.get(), 9000, MPI_INT, 1 - rank_in(comm), 0, MPI_ANY_SOURCE, 0, comm,
                       MPI_STATUS_IGNORE);
  EXPECT(values.read<int>() == std::vector<int>(9000, 2 - rank_in(comm)));
  MPI_Allreduce(MPI_IN_PLACE, values.get(), 9000, MPI_INT, MPI_SUM, comm);
  EXPECT(values.read<int>() == std::vector<int>(9000, 3));
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
}
#endif

void run_scenario(const std::string& name) {
#if MPI_VERSION >= 4
  if (name == "session") return session();
#endif
  const std::map<std::string, void (*)()> scenarios{{"modes", modes},
                                                    {"repeated", repeated},
                                                    {"contexts", contexts},
                                                    {"halo", halo},
                                                    {"progress", progress},
                                                    {"threads", threads},
                                                    {"node", node},
                                                    {"accumulates", accumulates},
                                                    {"allocation", allocation},
                                                    {"halves", halves},
                                                    {"addresses", addresses},
                                                    {"refusals", refusals},
                                                    {"settings", settings},
                                                    {"large", large}};
  const int wanted = name == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, wanted, &provided);
  EXPECT(provided >= wanted);
  scenarios.at(name)();
  MPI_Finalize();
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  return test::run_rank([&] {
    EXPECT(argc >= 2);
    if (argc > 2) test::argument = argv[2];
    test::run_scenario(argv[1]);
  });
}
