// Scenarios of MPICH's enqueue calls on a Level Zero command list.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <thread>

#include "scenarios.hpp"

#ifdef MPIX_STREAM_NULL

namespace test {
namespace {

using ze_app::described;
using ze_app::Kind;
using Floats = std::vector<float>;

constexpr uint32_t kRelax[] = {
#include "examples/jacobi.words"
};

// An in-order command list with its stream and communicator, whose errors return.
class Queue {
 public:
  explicit Queue(const Gpu& gpu, bool has_stream = true) {
    auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    queue.flags = 1U << 1;  // In order.
    queue.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS;
    ZE_APP_CALL(zeCommandListCreateImmediate, gpu.context(), gpu.device(), &queue, &list);
    auto pool = described<ze_event_pool_desc_t>(ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    pool.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    pool.count = 2;
    ZE_APP_CALL(zeEventPoolCreate, gpu.context(), &pool, 0, nullptr, &pool_);
    auto event = described<ze_event_desc_t>(ZE_STRUCTURE_TYPE_EVENT_DESC);
    event.signal = event.wait = ZE_EVENT_SCOPE_FLAG_HOST;
    for (; event.index < 2; ++event.index) {
      ZE_APP_CALL(zeEventCreate, pool_, &event, event.index == 0 ? &gate_ : &end_);
    }

    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "type", "ze_command_list_handle_t");
    void* const handles[] = {list, gpu.device()};
    MPIX_Info_set_hex(info, "value", static_cast<const void*>(&handles[0]), sizeof(void*));
    MPIX_Info_set_hex(info, "device", static_cast<const void*>(&handles[1]), sizeof(void*));
    if (has_stream) MPIX_Stream_create(info, &stream);
    MPI_Info_free(&info);
    MPIX_Stream_comm_create(MPI_COMM_WORLD, stream, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    MPI_Comm_free(&comm);
    if (stream != MPIX_STREAM_NULL) MPIX_Stream_free(&stream);
    zeCommandListDestroy(list);
    zeEventDestroy(gate_);
    zeEventDestroy(end_);
    zeEventPoolDestroy(pool_);
  }

  // Nothing that is appended between these two can run, so a wait for it would never end.
  void hold() { ZE_APP_CALL(zeCommandListAppendWaitOnEvents, list, 1, &gate_); }
  void release() { ZE_APP_CALL(zeEventHostSignal, gate_); }

  void copy(void* to, const void* from, size_t size) const {
    ZE_APP_CALL(zeCommandListAppendMemoryCopy, list, to, from, size, nullptr, 0, nullptr);
  }

  // This thread makes no MPI call while it waits.
  void wait_in_driver() {
    ZE_APP_CALL(zeCommandListAppendSignalEvent, list, end_);
    ZE_APP_CALL(zeEventHostSynchronize, end_, UINT64_MAX);
    ZE_APP_CALL(zeEventHostReset, end_);
  }

  int synchronize() const {
    const auto function =
        reinterpret_cast<int (*)(MPI_Comm)>(::dlsym(RTLD_DEFAULT, "xe_mpi_stream_synchronize"));
    EXPECT(function != nullptr);
    return function(comm);
  }

  ze_command_list_handle_t list = nullptr;
  MPIX_Stream stream = MPIX_STREAM_NULL;
  MPI_Comm comm = MPI_COMM_NULL;

 private:
  ze_event_pool_handle_t pool_ = nullptr;
  ze_event_handle_t gate_ = nullptr;
  ze_event_handle_t end_ = nullptr;
};

void succeeds(int code) {
  if (code != MPI_SUCCESS) throw std::runtime_error(text_of(code));
}

void fails_with(int code, int error_class, const char* words) {
  if (class_of(code) == error_class && text_of(code).find(words) != std::string::npos) return;
  throw std::runtime_error(std::string("expected '") + words + "', not: " + text_of(code));
}

// The Jacobi example's kernel, on a square grid.
class Relax {
 public:
  static constexpr int kSide = 128;

  explicit Relax(const Gpu& gpu) {
    auto module = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
    module.inputSize = sizeof kRelax;
    module.pInputModule = reinterpret_cast<const uint8_t*>(kRelax);
    ZE_APP_CALL(zeModuleCreate, gpu.context(), gpu.device(), &module, &module_, nullptr);
    auto kernel = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    kernel.pKernelName = "relax";
    ZE_APP_CALL(zeKernelCreate, module_, &kernel, &kernel_);
    ZE_APP_CALL(zeKernelSetGroupSize, kernel_, kSide, 1, 1);
    // As SYCL does. The driver then takes the kernel for a user of every allocation.
    ZE_APP_CALL(zeKernelSetIndirectAccess, kernel_, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
  }
  Relax(const Relax&) = delete;
  Relax& operator=(const Relax&) = delete;
  ~Relax() {
    zeKernelDestroy(kernel_);
    zeModuleDestroy(module_);
  }

  void append(ze_command_list_handle_t list, const float* from, float* to) const {
    ZE_APP_CALL(zeKernelSetArgumentValue, kernel_, 0, sizeof from, static_cast<void*>(&from));
    ZE_APP_CALL(zeKernelSetArgumentValue, kernel_, 1, sizeof to, static_cast<void*>(&to));
    for (const uint32_t index : {2, 3}) {
      ZE_APP_CALL(zeKernelSetArgumentValue, kernel_, index, sizeof kSide, &kSide);
    }
    const ze_group_count_t groups{kSide, 1, 1};
    ZE_APP_CALL(zeCommandListAppendLaunchKernel, list, kernel_, &groups, nullptr, 0, nullptr);
  }

 private:
  ze_module_handle_t module_ = nullptr;
  ze_kernel_handle_t kernel_ = nullptr;
};

// A loop of a kernel, a strided and a contiguous exchange, and a large and a small allreduce. Each
// step needs the one before, and the result must be that of the blocking calls.
SCENARIO(enqueued_loop, "turns") {
  constexpr int kSide = Relax::kSide;
  constexpr int kCells = kSide * kSide;
  constexpr int kBand = 32 * kSide;
  const Gpu gpu(rank_in() % ze_app::devices().size());
  const Relax relax(gpu);
  Queue queue(gpu);
  const auto bytes = pattern(kCells, rank_in());
  const auto initial = bytes_of(Floats(bytes.begin(), bytes.end()));
  Memory first(gpu, initial);
  Memory second(gpu, initial);
  auto* const grid = reinterpret_cast<float*>(first.get());
  auto* const next = reinterpret_cast<float*>(second.get());
  MPI_Datatype columns = MPI_DATATYPE_NULL;
  MPI_Type_vector(kSide, 32, kSide, MPI_FLOAT, &columns);
  MPI_Type_commit(&columns);
  const int to = next_rank();
  const int from = previous_rank();
  const uint64_t turns = number_argument("turns");

  // The first use of a peer's GPU probes it, with waits, but only once the list is released.
  queue.hold();
  ze_app::sim().reset();
  for (uint64_t turn = 0; turn < turns; ++turn) {
    std::array<MPI_Request, 2> requests{};
    relax.append(queue.list, grid, next);
    succeeds(MPIX_Irecv_enqueue(next, 1, columns, from, 0, queue.comm, &requests[0]));
    succeeds(MPIX_Isend_enqueue(next + 64, 1, columns, to, 0, queue.comm, &requests[1]));
    succeeds(MPIX_Waitall_enqueue(2, requests.data(), MPI_STATUSES_IGNORE));
    succeeds(MPIX_Irecv_enqueue(next, kBand, MPI_FLOAT, to, 0, queue.comm, &requests[0]));
    succeeds(MPIX_Send_enqueue(next + kBand, kBand, MPI_FLOAT, from, 0, queue.comm));
    succeeds(MPIX_Wait_enqueue(&requests[0], MPI_STATUS_IGNORE));
    succeeds(MPIX_Allreduce_enqueue(next, grid, kCells / 2, MPI_FLOAT, MPI_MAX, queue.comm));
    succeeds(MPIX_Allreduce_enqueue(MPI_IN_PLACE, grid + kCells - 200, 2, MPI_FLOAT, MPI_MIN,
                                    queue.comm));
  }
  EXPECT(ze_app::sim().calls("zeEventHostSynchronize") == 0);
  EXPECT(ze_app::sim().calls("zeEventHostSignal") == 0);
  MPI_Barrier(MPI_COMM_WORLD);
  queue.release();
  queue.wait_in_driver();
  EXPECT(ze_app::sim().calls("zeEventHostSignal") > 5 * turns);
  succeeds(queue.synchronize());
  const std::array enqueued{first.read(), second.read()};

  first.write(initial);
  second.write(initial);
  for (uint64_t turn = 0; turn < turns; ++turn) {
    relax.append(gpu.list(), grid, next);
    succeeds(MPI_Sendrecv(next + 64, 1, columns, to, 0, next, 1, columns, from, 0, queue.comm,
                          MPI_STATUS_IGNORE));
    succeeds(MPI_Sendrecv(next + kBand, kBand, MPI_FLOAT, from, 0, next, kBand, MPI_FLOAT, to, 0,
                          queue.comm, MPI_STATUS_IGNORE));
    succeeds(MPI_Allreduce(next, grid, kCells / 2, MPI_FLOAT, MPI_MAX, queue.comm));
    succeeds(MPI_Allreduce(MPI_IN_PLACE, grid + kCells - 200, 2, MPI_FLOAT, MPI_MIN, queue.comm));
  }
  EXPECT(enqueued == (std::array{first.read(), second.read()}));
  EXPECT(enqueued[0] != initial);
  MPI_Type_free(&columns);
}

// With FI_XE_VERBS_CACHE_ENTRIES=2. The second round's imports push out the first's, whose free
// waits for the kernel that is behind the messages.
SCENARIO(enqueued_evictions) {
  constexpr int kSize = Relax::kSide * Relax::kSide * sizeof(float);
  const Gpu gpu;
  const Relax relax(gpu);
  Queue queue(gpu);
  Memory received(gpu, pattern(kSize, 0));
  Memory relaxed(gpu, pattern(kSize, 0));
  std::vector<ze_app::Memory> sent;
  for (uint32_t round = 0; round < 2; ++round) {
    for (int i = 0; i < 4; ++i) {
      gpu.upload(sent.emplace_back(gpu.alloc(kSize, Kind::exportable)).get(),
                 pattern(kSize, round));
    }
    if (round == 1) queue.hold();
    for (int i = 0; i < 4; ++i) {
      MPI_Request request = MPI_REQUEST_NULL;
      succeeds(MPIX_Isend_enqueue(sent[4 * round + i].get(), kSize, MPI_BYTE, next_rank(), 0,
                                  queue.comm, &request));
      succeeds(MPIX_Recv_enqueue(received.get(), kSize, MPI_BYTE, previous_rank(), 0, queue.comm,
                                 MPI_STATUS_IGNORE));
      succeeds(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
    }
    relax.append(queue.list, reinterpret_cast<float*>(received.get()),
                 reinterpret_cast<float*>(relaxed.get()));
    if (round == 1) queue.release();
    succeeds(queue.synchronize());
    EXPECT(received.read() == pattern(kSize, round));
  }
}

// Short messages in every kind of memory, with and without gaps. The list fills the send buffer and
// empties the receive buffer, so a message that is early or late gives the wrong bytes.
SCENARIO(enqueued_kinds) {
  const Gpu gpu;
  Queue queue(gpu);
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
  MPI_Type_commit(&spaced);
  for (const Kind kind : {Kind::device, Kind::host, Kind::shared}) {
    for (const int count : {0, 3, 20000}) {
      for (const size_t stride : {4, 8}) {
        const MPI_Datatype type = stride == 4 ? MPI_INT : spaced;
        const size_t size = (count + 2) * stride;
        Memory source(gpu, pattern(size, rank_in()));
        Memory sent(&gpu, kind, pattern(size, 100));
        Memory received(&gpu, kind, pattern(size, 101));
        Memory result(gpu, pattern(size, 102));
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status{};
        queue.copy(sent.get(), source.get(), size);
        succeeds(MPIX_Isend_enqueue(sent.get(), count, type, next_rank(), 7, queue.comm, &request));
        succeeds(MPIX_Recv_enqueue(received.get(), count + 2, type, previous_rank(), 7, queue.comm,
                                   &status));
        queue.copy(result.get(), received.get(), size);
        succeeds(MPIX_Wait_enqueue(&request, MPI_STATUS_IGNORE));
        EXPECT(request == MPI_REQUEST_NULL);
        succeeds(queue.synchronize());

        auto expected = pattern(size, 101);
        const auto theirs = pattern(size, previous_rank());
        for (int i = 0; i < count; ++i) std::copy_n(&theirs[i * stride], 4, &expected[i * stride]);
        EXPECT(result.read() == expected);
        int found = -1;
        MPI_Get_count(&status, type, &found);
        EXPECT(found == count && status.MPI_SOURCE == previous_rank() && status.MPI_TAG == 7);
      }
      Memory sums(&gpu, kind, bytes_of(std::vector<int>(count, rank_in() + 1)));
      succeeds(
          MPIX_Allreduce_enqueue(MPI_IN_PLACE, sums.get(), count, MPI_INT, MPI_SUM, queue.comm));
      succeeds(queue.synchronize());
      EXPECT(sums.read<int>() == std::vector<int>(count, ranks_in() * (ranks_in() + 1) / 2));
    }
  }
  MPI_Type_free(&spaced);

  // The padding of these pairs is closed and opened by kernels in the middle of the schedule.
  struct Pair {
    double value;
    int rank;
  };
  Memory pairs(gpu, bytes_of(std::vector<Pair>(3000, {1.0 - rank_in(), rank_in()})));
  succeeds(MPIX_Allreduce_enqueue(MPI_IN_PLACE, pairs.get(), 3000, MPI_DOUBLE_INT, MPI_MINLOC,
                                  queue.comm));
  succeeds(queue.synchronize());
  for (const Pair& pair : pairs.read<Pair>()) EXPECT(pair.rank == ranks_in() - 1);
}

// Ordinary calls work while enqueued ones wait, and rank 1, which has no stream, joins an
// allreduce.
SCENARIO(enqueued_beside_ordinary) {
  constexpr int kCount = 30000;
  const Gpu gpu;
  Queue queue(gpu, rank_in() != 1);
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(queue.comm, &copy);
  MPIX_Stream stream = MPIX_STREAM_NULL;
  MPIX_Comm_get_stream(copy, 0, &stream);
  EXPECT(stream == queue.stream);
  succeeds(MPIX_Stream_progress(stream));

  Memory sums(gpu, bytes_of(std::vector<int>(kCount, 1)));
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 1) {
    succeeds(MPI_Iallreduce(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, copy, &request));
  } else {
    queue.hold();
    succeeds(MPIX_Allreduce_enqueue(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, copy));
    fails_with(MPIX_Send_enqueue(sums.get(), 1, MPI_INT, 1, 0, copy), MPI_ERR_UNSUPPORTED_OPERATION,
               "rank 1 has no stream");
  }
  int ranks = 1;
  succeeds(MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, copy));
  int peer = rank_in();
  succeeds(MPI_Sendrecv_replace(&peer, 1, MPI_INT, next_rank(), 0, MPI_ANY_SOURCE, MPI_ANY_TAG,
                                copy, MPI_STATUS_IGNORE));
  EXPECT(ranks == ranks_in() && peer == previous_rank());
  queue.release();
  succeeds(rank_in() == 1 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : queue.synchronize());
  EXPECT(sums.read<int>() == std::vector<int>(kCount, ranks_in()));
  MPI_Comm_free(&copy);
}

// On two ranks, with XE_SIM_RING=1. Rank 0 is blocked in an append, behind a wait that only its
// progress thread can end, when that thread comes to the kernel of an ordinary reduction.
SCENARIO(enqueued_on_full_ring) {
  constexpr int kCount = 300000;
  constexpr auto kPause = std::chrono::milliseconds(300);
  const Gpu gpu;
  Queue queue(gpu);
  Memory sums(gpu, bytes_of(std::vector<int>(kCount, 1)));
  Memory message(gpu, pattern(2000, rank_in()));
  succeeds(MPI_Allreduce(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD));

  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 1) std::this_thread::sleep_for(kPause);
  succeeds(
      MPI_Iallreduce(MPI_IN_PLACE, sums.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request));
  if (rank_in() == 1) std::this_thread::sleep_for(kPause);
  succeeds(rank_in() == 0 ? MPIX_Recv_enqueue(message.get(), 2000, MPI_BYTE, 1, 0, queue.comm,
                                              MPI_STATUS_IGNORE)
                          : MPIX_Send_enqueue(message.get(), 2000, MPI_BYTE, 0, 0, queue.comm));
  succeeds(queue.synchronize());
  succeeds(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT(message.read() == pattern(2000, 1));
  EXPECT(sums.read<int>() == std::vector<int>(kCount, 4));
}

// The same, where the progress thread starts hundreds of unpacking kernels with no wait between.
SCENARIO(enqueued_before_many_kernels) {
  constexpr int kEdges = 300;
  constexpr int kRuns = 3000;
  constexpr size_t kBlock = 2 * kRuns * sizeof(int);
  constexpr auto kPause = std::chrono::milliseconds(300);
  const Gpu gpu;
  Queue queue(gpu);
  const std::vector<int> peers(kEdges, next_rank());
  MPI_Comm graph = MPI_COMM_NULL;
  MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, kEdges, peers.data(), MPI_UNWEIGHTED, kEdges,
                                 peers.data(), MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_vector(kRuns, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  Memory sent(gpu, bytes_of(std::vector<int>(kRuns, 7)));
  Memory received(gpu, std::vector<uint8_t>(kEdges * kBlock));
  Memory message(gpu, pattern(2000, rank_in()));
  const std::vector<int> runs(kEdges, kRuns);
  const std::vector<int> ones(kEdges, 1);
  const std::vector<MPI_Aint> zeros(kEdges);
  std::vector<MPI_Aint> places(kEdges);
  for (int i = 0; i < kEdges; ++i) places[i] = i * MPI_Aint{kBlock};
  const std::vector<MPI_Datatype> ints(kEdges, MPI_INT);
  const std::vector<MPI_Datatype> types(kEdges, spaced);

  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 1) std::this_thread::sleep_for(kPause);
  succeeds(MPI_Ineighbor_alltoallw(sent.get(), runs.data(), zeros.data(), ints.data(),
                                   received.get(), ones.data(), places.data(), types.data(), graph,
                                   &request));
  if (rank_in() == 1) std::this_thread::sleep_for(3 * kPause);
  succeeds(rank_in() == 0 ? MPIX_Recv_enqueue(message.get(), 2000, MPI_BYTE, 1, 0, queue.comm,
                                              MPI_STATUS_IGNORE)
                          : MPIX_Send_enqueue(message.get(), 2000, MPI_BYTE, 0, 0, queue.comm));
  succeeds(queue.synchronize());
  succeeds(MPI_Wait(&request, MPI_STATUS_IGNORE));
  EXPECT(std::ranges::count(received.read<int>(), 7) == kEdges * kRuns);
  MPI_Type_free(&spaced);
  MPI_Comm_free(&graph);
}

// On two ranks. After each failure the list goes on, and so does the next message.
SCENARIO(enqueued_errors) {
  constexpr int kSize = 40000;
  const Gpu gpu;
  Queue queue(gpu);
  Memory memory(gpu, pattern(kSize, rank_in()));
  uint8_t* const bytes = memory.get();
  const int peer = next_rank();
  fails_with(
      MPIX_Recv_enqueue(bytes, 1, MPI_BYTE, MPI_ANY_SOURCE, 0, queue.comm, MPI_STATUS_IGNORE),
      MPI_ERR_UNSUPPORTED_OPERATION, "no wildcard");
  fails_with(MPIX_Send_enqueue(bytes, 1, MPI_BYTE, 2, 0, queue.comm), MPI_ERR_ARG, "no rank 2");
  fails_with(MPIX_Send_enqueue(bytes, -1, MPI_BYTE, peer, 0, queue.comm), MPI_ERR_ARG, "count");
  fails_with(MPIX_Allreduce_enqueue(MPI_IN_PLACE, bytes, 1, MPI_LONG_DOUBLE, MPI_SUM, queue.comm),
             MPI_ERR_OP, "long double");
  MPI_Request request = MPI_REQUEST_NULL;
  succeeds(MPIX_Isend_enqueue(bytes, 1, MPI_BYTE, MPI_PROC_NULL, 0, queue.comm, &request));
  fails_with(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "only MPIX_Wait_enqueue");

  MPI_Status status{};
  for (const int room : {kSize / 2, kSize}) {
    succeeds(rank_in() == 0 ? MPIX_Send_enqueue(bytes, kSize, MPI_BYTE, 1, 0, queue.comm)
                            : MPIX_Recv_enqueue(bytes, room, MPI_BYTE, 0, 0, queue.comm,
                                                room < kSize ? &status : MPI_STATUS_IGNORE));
  }
  queue.wait_in_driver();
  EXPECT(memory.read() == pattern(kSize, 0));
  if (rank_in() == 1) {
    EXPECT(status.MPI_ERROR == MPI_ERR_TRUNCATE);
    fails_with(queue.synchronize(), MPI_ERR_TRUNCATE, "MPIX_Recv_enqueue: ");
  }
  succeeds(queue.synchronize());

  // Rank 0 cannot launch its kernel. Both ranks hear of it, and neither list is left waiting.
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) ze_app::sim().set("XE_SIM_FAIL", "zeCommandListAppendLaunchKernel:1");
  succeeds(MPIX_Allreduce_enqueue(MPI_IN_PLACE, bytes, kSize, MPI_BYTE, MPI_BOR, queue.comm));
  queue.wait_in_driver();
  fails_with(queue.synchronize(), MPI_ERR_NO_MEM, "cannot start the kernel");

  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "type", "ze_command_list_handle_t");
  for (const char* value : {"00", "[8]", "[9]", "0x1234567890abcd", "010203040506[2", "[300]"}) {
    MPIX_Stream stream = MPIX_STREAM_NULL;
    MPI_Info_set(info, "value", value);
    MPI_Info_set(info, "device", value);
    fails_with(MPIX_Stream_create(info, &stream), MPI_ERR_ARG, "must hold a Level Zero handle");
  }
  MPI_Info_free(&info);

  // What nobody has synchronized with is reported when the stream is freed.
  succeeds(rank_in() == 0 ? MPIX_Send_enqueue(bytes, 2, MPI_BYTE, 1, 0, queue.comm)
                          : MPIX_Recv_enqueue(bytes, 1, MPI_BYTE, 0, 0, queue.comm, &status));
  EXPECT(class_of(MPIX_Stream_free(&queue.stream)) ==
         (rank_in() == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
}

// On two ranks. The sender's GPU hangs before its list reaches the send.
SCENARIO(enqueued_on_lost_gpu) {
  const Gpu gpu;
  Queue queue(gpu);
  Memory memory(gpu, pattern(2000, 0));
  if (rank_in() == 0) {
    queue.hold();
    succeeds(MPIX_Send_enqueue(memory.get(), 2000, MPI_BYTE, 1, 0, queue.comm));
    ze_app::sim().set("XE_SIM_LOSE_DEVICE", "0");
  } else {
    succeeds(MPIX_Recv_enqueue(memory.get(), 2000, MPI_BYTE, 0, 0, queue.comm, MPI_STATUS_IGNORE));
  }
  fails_with(queue.synchronize(), MPI_ERR_OTHER, "the GPU was lost");
}

}  // namespace
}  // namespace test

#endif
