// Operations that are under way while their ranks do something else.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

using namespace std::chrono_literals;

constexpr int kCount = kMiB / sizeof(int);

std::vector<int> all(int value) { return std::vector<int>(kCount, value); }
int sum_of_ranks() { return ranks_in() * (ranks_in() + 1) / 2; }

// Rank 0 sends the message that the others wait for only once its allreduce is complete.
SCENARIO(blocked_in_receive) {
  const Gpu gpu;
  Memory values(gpu, bytes_of(all(rank_in() + 1)));
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, values.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  if (rank_in() != 0) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int rank = 1; rank_in() == 0 && rank < ranks_in(); ++rank) {
    MPI_Send(nullptr, 0, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
  }
  EXPECT(values.read<int>() == all(sum_of_ranks()));
}

// Prints whether an allreduce and a message delivered their data with no further MPI call.
SCENARIO(asleep, "seconds") {
  const Gpu gpu;
  Memory own(gpu, bytes_of(all(rank_in() + 1)));
  Memory sum(gpu, bytes_of(all(0)));
  Memory message(gpu, bytes_of(all(0)));
  std::array<MPI_Request, 3> requests{};
  MPI_Iallreduce(own.get(), sum.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD, requests.data());
  MPI_Irecv(message.get(), kCount, MPI_INT, previous_rank(), 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(own.get(), kCount, MPI_INT, next_rank(), 0, MPI_COMM_WORLD, &requests[2]);
  const auto delivered = [&] {
    return sum.read<int>() == all(sum_of_ranks()) &&
           message.read<int>() == all(previous_rank() + 1);
  };
  for (uint64_t left = 10 * number_argument("seconds"); left > 0 && !delivered(); --left) {
    std::this_thread::sleep_for(100ms);
  }
  std::puts(delivered() ? "delivered" : "pending");
  MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  EXPECT(delivered());
}

// With nothing under way, no thread keeps waking up.
SCENARIO(idle) {
  const Gpu gpu;
  Memory values(gpu, bytes_of(all(1)));
  MPI_Allreduce(MPI_IN_PLACE, values.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  const auto switches = [] {
    std::this_thread::sleep_for(1s);
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
  };
  const long before = switches();
  const long wakeups = switches() - before;
  expect(wakeups < 30, std::to_string(wakeups) + " context switches in an idle second");
}

// Many pending operations of a few bytes cost little memory, and no descriptor each.
SCENARIO(pending) {
  constexpr int kOperations = 4000;
  const Gpu gpu;
  Memory values(gpu, bytes_of(std::vector<int>(4 * kOperations, rank_in() + 1)));
  MPI_Datatype strided = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  for (const bool collective : {false, true}) {
    std::vector<MPI_Request> requests(kOperations);
    if (rank_in() == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const auto open_before = descriptors();
    const size_t heap_before = mallinfo2().uordblks;
    const uint64_t allocations_before = ze_app::counts().allocations;
    for (int i = 0; i < kOperations; ++i) {
      void* at = values.get() + 4 * sizeof(int) * i;
      if (collective) {
        MPI_Ibcast(at, 1, strided, 1, MPI_COMM_WORLD, &requests[i]);
      } else if (rank_in() == 0) {
        MPI_Irecv(at, 1, strided, 1, 0, MPI_COMM_WORLD, &requests[i]);
      } else {
        MPI_Isend(at, 1, strided, 0, 0, MPI_COMM_WORLD, &requests[i]);
      }
    }
    if (rank_in() == 0) {
      const size_t each = (mallinfo2().uordblks - heap_before) / kOperations;
      std::printf("a pending %s takes %zu bytes\n", collective ? "broadcast" : "receive", each);
      EXPECT(each < 3 * kKiB);
      EXPECT(descriptors() < open_before + 20);
      EXPECT(ze_app::counts().allocations < allocations_before + 10);
      MPI_Send(nullptr, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
    }
    MPI_Waitall(kOperations, requests.data(), MPI_STATUSES_IGNORE);
  }
  MPI_Type_free(&strided);
  const std::vector<int> got = values.read<int>();
  for (size_t i = 0; i < got.size(); ++i) EXPECT(got[i] == (i % 2 == 0 ? 2 : rank_in() + 1));
}

// Rank 1 sends only once the collective write is complete, which needs rank 0's part to advance.
SCENARIO(waitall_file, "path") {
  const Gpu gpu;
  for (const auto kind : {std::optional<ze_app::Kind>(), std::optional(ze_app::Kind::device)}) {
    for (const bool tests : {false, true}) {
      Memory values(&gpu, kind, bytes_of(std::vector<int>(4096, rank_in())));
      MPI_File file = MPI_FILE_NULL;
      EXPECT(MPI_File_open(MPI_COMM_WORLD, text_argument("path").c_str(),
                           MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE,
                           MPI_INFO_NULL, &file) == MPI_SUCCESS);
      MPI_Datatype strided = MPI_DATATYPE_NULL;
      MPI_Type_vector(4096, 1, 2, MPI_INT, &strided);
      MPI_Type_commit(&strided);
      MPI_File_set_view(file, rank_in() * sizeof(int), MPI_INT, strided, "native", MPI_INFO_NULL);
      std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
      MPI_File_iwrite_all(file, values.get(), 4096, MPI_INT, requests.data());
      int word = rank_in();
      if (rank_in() == 0) {
        MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[1]);
      }
      for (int done = 0; tests && done == 0;) {
        MPI_Testall(2, requests.data(), &done, MPI_STATUSES_IGNORE);
      }
      MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
      if (rank_in() == 1) MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
      EXPECT(word == 1);
      MPI_File_close(&file);
      MPI_Type_free(&strided);
    }
  }
}

// A receive whose request was freed has unpacked by the time that the program can know it is over.
SCENARIO(freed_receive) {
  const Gpu gpu;
  MPI_Datatype strided = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  int exposed = 0;
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  for (int way = 0; way < 3; ++way) {
    Memory values(gpu, bytes_of(std::vector<int>(3, rank_in())));
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank_in() == 0) {
      MPI_Irecv(values.get(), 1, strided, 1, 0, MPI_COMM_WORLD, &request);
      MPI_Request_free(&request);
    } else {
      usleep(50000);
      MPI_Ssend(values.get(), 2, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Comm made = MPI_COMM_NULL;
    if (way == 0) MPI_Win_fence(0, win);
    if (way == 1) MPI_Comm_dup(MPI_COMM_WORLD, &made);
    if (way == 2) MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &made);
    EXPECT(values.read<int>() == std::vector({1, rank_in(), 1}));
    if (made != MPI_COMM_NULL) MPI_Comm_free(&made);
  }
  MPI_Win_free(&win);
  MPI_Type_free(&strided);
}

#if MPI_VERSION >= 4
// The ends divide the message differently, and a partition arrives before the others are ready.
SCENARIO(partitions) {
  constexpr int kElements = 60000;
  const Gpu gpu;
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  for (const int stride : {1, 2}) {
    Memory values(gpu, bytes_of(std::vector<int>(kElements * stride)));
    MPI_Datatype type = stride == 1 ? MPI_INT : spaced;
    MPI_Request request = MPI_REQUEST_NULL;
    const bool sends = rank_in() == 0;
    if (sends) {
      MPI_Psend_init(values.get(), 3, kElements / 3, type, 1, 4, MPI_COMM_WORLD, MPI_INFO_NULL,
                     &request);
    } else {
      MPI_Precv_init(values.get(), 2, kElements / 2, type, 0, 4, MPI_COMM_WORLD, MPI_INFO_NULL,
                     &request);
    }
    int round = 0;
    const auto prepare = [&] {
      values.write(bytes_of(std::vector<int>(kElements * stride, sends ? ++round : -(++round))));
    };
    MPI_Status status{};
    const auto transfer = [&] {
      MPI_Start(&request);
      int arrived = 0;
      if (sends) MPI_Pready_range(1, 2, request);
      while (!sends && arrived == 0) MPI_Parrived(request, 1, &arrived);
      if (!sends) MPI_Parrived(request, 0, &arrived);
      EXPECT(arrived == 0);
      MPI_Barrier(MPI_COMM_WORLD);
      if (sends) MPI_Pready(0, request);
      MPI_Wait(&request, &status);
    };
    EXPECT(bytes_through_host(prepare, transfer) == 0);
    MPI_Request_free(&request);
    if (sends) continue;
    int count = 0;
    MPI_Get_count(&status, type, &count);
    EXPECT(count == kElements && status.MPI_SOURCE == 0 && status.MPI_TAG == 4);
    const std::vector<int> got = values.read<int>();
    for (size_t i = 0; i < got.size(); ++i) EXPECT(got[i] == (i % stride == 0 ? round : -round));
  }
  MPI_Type_free(&spaced);
}
#endif

}  // namespace
}  // namespace test
