// usage: collectives SCENARIO [NAME=VALUE...], on several ranks under xe-run.
// Says what went wrong and aborts, or exits with 0.
#include <dirent.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "job.hpp"

namespace {

using namespace job;
using reference::Operation;
using reference::Type;
using test::argument_is;
using test::number_argument;
using test::text_argument;
using test::text_of;

constexpr size_t kMiB = 1 << 20;

bool on_one_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  const bool whole = ranks_in(node) == ranks_in();
  MPI_Comm_free(&node);
  return whole;
}

void expect_error(int code, const std::string& cause) {
  expect(code != MPI_SUCCESS, "a collective that cannot succeed did");
  expect(text_of(code).find(cause) != std::string::npos,
         fmt::format("the error does not mention '{}': {}", cause, text_of(code)));
}

// Makes random calls. Every trial has fresh buffers, often at old addresses.
SCENARIO(random, "memory", "seed", "trials", "max_bytes") {
  const bool host_only = argument_is("memory", "host", "mixed");
  std::mt19937_64 shared(number_argument("seed"));
  std::mt19937_64 own(shared() + rank_in());
  const auto max_bytes = static_cast<double>(number_argument("max_bytes"));
  const bool exact = !on_one_node() || ranks_in() > int{xe::glue::kernels::kMaxInputs};
  MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_NULL, MPI_COMM_NULL};
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(), &comms[2]);
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() == 1, 0, &comms[3]);

  for (uint64_t left = number_argument("trials"); left > 0; left--) {
    Trial trial{.collective = static_cast<Collective>(shared() % kCollectives), .exact = exact};
    do {
      trial.reduction = {static_cast<Operation>(shared() % 10), static_cast<Type>(shared() % 12)};
    } while (!is_defined(trial.reduction));
    // A third are near the largest size; the rest are spread evenly over the powers of two.
    const double fraction = std::generate_canonical<double, 53>(shared);
    const double bytes = left % 3 == 0 ? max_bytes * fraction : std::pow(max_bytes, fraction);
    const size_t element = size_of(trial.reduction.type);
    trial.count = static_cast<size_t>(bytes) / element;
    trial.comm = comms[shared() % 4];
    trial.root = static_cast<int>(shared() % ranks_in(trial.comm));
    trial.in_place = shared() % 3 == 0;
    trial.seed = shared();

    const bool mixed = shared() % 2 == 0;
    const auto common = static_cast<Kind>(shared() % 3);
    for (Kind* kind : {&trial.send_kind, &trial.receive_kind})
      *kind = host_only ? Kind::host : mixed ? static_cast<Kind>(own() % kKinds) : common;
    trial.shift = mixed && own() % 8 == 0 ? 1 : own() % 3 * element;
    trial.send_gaps = own() % 8 == 0;
    trial.receive_gaps = own() % 8 == 0;
    run(trial);
  }
  MPI_Comm_free(&comms[2]);
  MPI_Comm_free(&comms[3]);
}

// Each must be done by a kernel, and give the reference's bits.
SCENARIO(every_type) {
  for (int type = 0; type <= static_cast<int>(Type::f64); type++) {
    for (int operation = 0; operation <= static_cast<int>(Operation::bxor); operation++) {
      const reference::Reduction reduction{static_cast<Operation>(operation),
                                           static_cast<Type>(type)};
      if (!is_defined(reduction)) continue;
      const uint64_t before = ze_app::counts().kernels;
      run({.count = 2501, .reduction = reduction, .seed = before});
      expect(ze_app::counts().kernels > before, "no kernel ran");
    }
  }
  const uint64_t before = ze_app::counts().kernels;
  run({.collective = Collective::alltoall, .count = 2501, .send_gaps = true, .receive_gaps = true});
  expect(ze_app::counts().kernels == before + 2, "kernels did not pack and unpack");
}

// Each collective leaves its data on the devices, and opens no handle when warm.
SCENARIO(resident, "bytes") {
  const size_t bytes = number_argument("bytes");
  const bool spans_nodes = !on_one_node();
  const char* const profile = std::getenv("XE_SIM_PROFILE");
  const bool is_battlemage = profile != nullptr && std::string_view(profile) == "battlemage";
  // The provider checks peer access with a few bytes of its own at first use.
  run({.count = 1024, .exact = spans_nodes});
  for (int collective = 0; collective < kCollectives; collective++) {
    Trial trial{.collective = static_cast<Collective>(collective),
                .root = ranks_in() - 1,
                .exact = spans_nodes};
    const bool whole =
        trial.collective <= Collective::reduce || trial.collective == Collective::bcast;
    trial.count = bytes / sizeof(float) / (whole ? 1 : ranks_in());
    const Prepared prepared(trial);
    // Between nodes a message may take any of the provider's bounce buffers, and each is opened at
    // its first use. There only the allreduce is judged. It takes those buffers only for
    // compressed memory, so only on Battlemage may a few of its warm calls open one.
    const bool is_judged = !spans_nodes || trial.collective == Collective::allreduce;
    const int warm_calls = spans_nodes && is_judged && is_battlemage ? 12 : 1;
    int calls_that_opened = 0;
    for (int call = 0; call <= warm_calls; ++call) {
      MPI_Barrier(MPI_COMM_WORLD);
      ze_app::sim().reset();
      expect(prepared.call() == MPI_SUCCESS, "a collective failed");
      const xe_sim_counts counts = ze_app::counts();
      expect(ze_app::bytes_through_host(counts) == 0,
             fmt::format("collective {} moved {} bytes through the host", collective,
                         ze_app::bytes_through_host(counts)));
      if (call > 0 && counts.imports + counts.exports + counts.allocations != 0)
        ++calls_that_opened;
    }
    expect(!is_judged || calls_that_opened <= warm_calls / 3,
           fmt::format("{} of {} warm calls of collective {} imported, exported or allocated",
                       calls_that_opened, warm_calls, collective));
    prepared.verify();
  }
}

// At any size past the eager limit a warm reduction is one kernel, with so many
// arguments, and no copy.
SCENARIO(launches, "kernel_arguments") {
  const uint64_t kernel_arguments = number_argument("kernel_arguments");
  for (const Collective collective : {Collective::allreduce, Collective::reduce}) {
    for (const size_t count : {size_t{513}, kMiB / 16, kMiB / 2}) {
      const Prepared prepared({.collective = collective, .count = count});
      expect(prepared.call() == MPI_SUCCESS, "a collective failed");
      ze_app::sim().reset();
      expect(prepared.call() == MPI_SUCCESS, "a collective failed");
      const xe_sim_counts counts = ze_app::counts();
      const uint64_t set = ze_app::sim().calls("zeKernelSetArgumentValue");
      // The rest set the group size, launch, and reset the event.
      const uint64_t rest =
          counts.calls - set - counts.queries - ze_app::sim().calls("zeEventQueryStatus");
      MPI_Barrier(MPI_COMM_WORLD);  // A peer's free would make this rank free its import.
      expect(counts.kernels == 1 && counts.copies == 0 && counts.queries <= 4 &&
                 set == kernel_arguments && rest <= 3,
             fmt::format("{} elements: {} kernels, {} copies, {} queries, {} arguments, {} others",
                         count, counts.kernels, counts.copies, counts.queries, set, rest));
      prepared.verify();
    }
  }
}

// One allreduce of 1 MiB, of which the rig must see this many bytes leave the device or come back.
SCENARIO(staged, "at_least") {
  const Prepared prepared({.count = kMiB / sizeof(float)});
  ze_app::sim().reset();
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  expect(ze_app::bytes_through_host() >= number_argument("at_least"),
         "the data did not go through the host");
  prepared.verify();
}

// Two allreduces of 1,000 bytes. Prints the rig's count of host bytes for the second.
SCENARIO(small) {
  const Prepared prepared({.count = 1000 / sizeof(float)});
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  ze_app::sim().reset();
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  fmt::print("host_bytes={}\n", ze_app::bytes_through_host());
  prepared.verify();
}

// A device allreduce fails on every rank.
SCENARIO(refused, "cause") {
  expect_error(Prepared({.count = kMiB}).call(), text_argument("cause"));
}

// As refused, with only rank 1 on a device; the communicator then still works.
SCENARIO(refused_by_one, "cause") {
  const Kind kind = rank_in() == 1 ? Kind::device : Kind::host;
  expect_error(Prepared({.count = kMiB, .send_kind = kind, .receive_kind = kind}).call(),
               text_argument("cause"));
  run({.count = 100000, .send_kind = Kind::host, .receive_kind = Kind::host});
}

// Sums that round: all ranks get the same bits, twice.
SCENARIO(same_bits) {
  for (const int count : {100, 40001}) {
    Bytes first;
    for (const Kind kind : {Kind::device, rank_in() % 2 == 0 ? Kind::host : Kind::device}) {
      const Buffer buffer(kind, reference::values(Type::f32, count, rank_in()));
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      if (first.empty()) {
        first = buffer.read();
        PMPI_Bcast(first.data(), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      }
      expect(buffer.read() == first, "the bits differ between ranks or calls");
    }
  }
}

// A rank that runs ahead must not overwrite what another still reads.
SCENARIO(back_to_back, "memory") {
  const Kind kind = argument_is("memory", "host", "device") ? Kind::host : Kind::device;
  std::vector<Prepared> calls;
  for (uint64_t i = 0; i < 90; i++)
    calls.emplace_back(Trial{
        .collective = i % 30 < 10 ? Collective::bcast : static_cast<Collective>(i % kCollectives),
        .count = i % 4 == 0 ? 3 : 1000 + i,
        .root = static_cast<int>(i / 5 % ranks_in()),
        .seed = i * 100,
        .send_kind = kind,
        .receive_kind = kind});
  for (size_t i = 0; i < calls.size(); i++) {
    if (static_cast<int>(i % 7) == rank_in()) usleep(2000);
    expect(calls[i].call() == MPI_SUCCESS, "a collective failed");
  }
  for (const Prepared& call : calls) call.verify();
}

// Rank 1 enters only once rank 0, which is already waiting inside, has taken its message.
SCENARIO(progress) {
  run({.count = 4096});
  const Prepared prepared({.count = 4096});
  Bytes message(kMiB);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 0) MPI_Irecv(message.data(), kMiB, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank_in() == 1) {
    usleep(100000);
    MPI_Ssend(message.data(), kMiB, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  prepared.verify();
}

int open_descriptors() {
  DIR* folder = opendir("/proc/self/fd");
  expect(folder != nullptr, "no /proc");
  int count = 0;
  while (readdir(folder) != nullptr) count++;
  closedir(folder);
  return count;
}

// Freeing a communicator frees its state, and having many does not exhaust anything.
SCENARIO(lifetimes) {
  const auto use_copy = [](Kind kind) {
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    run({.count = 4096, .comm = copy, .exact = true, .send_kind = kind, .receive_kind = kind});
    return copy;
  };
  uint64_t allocations = 0;
  for (int round = 0; round < 6; round++) {
    MPI_Comm copy = use_copy(Kind::device);
    MPI_Comm_free(&copy);
    if (round == 0) allocations = ze_app::counts().live_allocations;
    expect(ze_app::counts().live_allocations == allocations, "device allocations grow");
  }

  const int descriptors = open_descriptors();
  std::vector<MPI_Comm> copies(150);
  for (MPI_Comm& copy : copies) copy = use_copy(Kind::device);
  expect(open_descriptors() < descriptors + 10, "communicators hold descriptors");
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
}

SCENARIO(threads) {
  MPI_Comm copies[3];
  for (MPI_Comm& copy : copies) MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  std::vector<Prepared> calls;
  for (uint64_t i = 0; i < 30; i++)
    calls.emplace_back(Trial{.collective = static_cast<Collective>(i % kCollectives),
                             .count = i * 3000,
                             .comm = copies[i % 3],
                             .seed = i * 100});
  {
    std::vector<std::jthread> workers(3);
    for (size_t first = 0; first < workers.size(); first++)
      workers[first] = std::jthread([&calls, first] {
        for (size_t i = first; i < calls.size(); i += 3) calls[i].call();
      });
  }
  for (const Prepared& call : calls) call.verify();
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
}

// Old programs give one address twice in place of MPI_IN_PLACE, often on one rank only. That works
// wherever MPI does not check for it.
SCENARIO(aliased) {
  constexpr int kSize = 5000;
  const auto blocks = [](const auto& value_of) {
    Bytes all;
    for (int block = 0; block < ranks_in(); block++) all.insert(all.end(), kSize, value_of(block));
    return all;
  };
  const int rank = rank_in();
  for (const Kind kind : {Kind::host, Kind::device}) {
    for (const int place : {rank, 0}) {
      const Buffer all(kind, blocks([&](int block) { return block == place ? rank + 1 : 0; }));
      MPI_Allgather(all.data() + place * kSize, kSize, MPI_BYTE, all.data(), kSize, MPI_BYTE,
                    MPI_COMM_WORLD);
      expect(all.read() == blocks([](int block) { return block + 1; }), "wrong allgather");
    }
    const Buffer swapped(kind, blocks([&](int block) { return 16 * rank + block; }));
    MPI_Alltoall(swapped.data(), kSize, MPI_BYTE, swapped.data(), kSize, MPI_BYTE, MPI_COMM_WORLD);
    expect(swapped.read() == blocks([&](int block) { return 16 * block + rank; }),
           "wrong alltoall");
    const Buffer sum(kind, Bytes(kSize, 1));
    MPI_Reduce(sum.data(), sum.data(), kSize, MPI_UINT8_T, MPI_SUM, 1, MPI_COMM_WORLD);
    expect(sum.read() == Bytes(kSize, rank == 1 ? ranks_in() : 1), "wrong reduce");
  }
}

// MPICH refuses such a call before it communicates, so the root may make it alone.
SCENARIO(aliased_at_root) {
  for (const Kind kind : {Kind::host, Kind::device}) {
    const Buffer both(kind, Bytes(8, 1));
    if (rank_in() == 0) {
      const int code = MPI_Reduce(both.data(), both.data(), 2, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
      expect(test::class_of(code) == MPI_ERR_BUFFER, text_of(code));
    }
    run({.collective = Collective::reduce, .count = 2, .send_kind = kind, .receive_kind = kind});
  }
}

SCENARIO(mismatched) {
  std::vector<int> data(100);
  expect_error(MPI_Allreduce(MPI_IN_PLACE, data.data(), rank_in() == 1 ? 99 : 100, MPI_INT, MPI_SUM,
                             MPI_COMM_WORLD),
               "disagree");
}

// Rank 1 is killed while it waits for its device, and rank 2's device is late. It must not write to
// a buffer that rank 0 has been given back. The survivors cannot finalize, so each reports itself.
SCENARIO(killed) {
  const Buffer buffer(Kind::device, reference::values(Type::u32, kMiB, rank_in()));
  const auto call = [&] {
    return MPI_Allreduce(MPI_IN_PLACE, buffer.data(), kMiB, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  };
  expect(call() == MPI_SUCCESS, "a collective failed");
  if (rank_in() != 0) {
    ze_app::sim().set("XE_SIM_COMPLETION", "held");
    std::thread([dies = rank_in() == 1] {
      while (ze_app::counts().pending == 0) usleep(1000);
      if (dies) raise(SIGKILL);
      sleep(1);
      ze_app::sim().set("XE_SIM_COMPLETION", "late");
      ze_app::sim().drain();
    }).detach();
  }
  for (int attempt = 0; attempt < 2; attempt++) expect_error(call(), "rank 1 failed");
  if (rank_in() == 0) {
    const Bytes returned = buffer.read();
    usleep(1500000);
    expect(buffer.read() == returned, "a peer wrote to the buffer after the call");
  }
  fmt::print("survived\n");
  std::fflush(stdout);
  _exit(0);
}

// A stopped peer is not dead.
SCENARIO(stopped) {
  int pid = getpid();
  MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
  std::jthread waker;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_in() == 0) {
    kill(pid, SIGSTOP);
    waker = std::jthread([pid] {
      sleep(1);
      kill(pid, SIGCONT);
    });
  }
  run({.count = kMiB / 16});
}

// Nor is one whose first thread has ended, though /proc calls it a zombie.
SCENARIO(first_thread_ends) {
  const Trial trial{.count = 4, .send_kind = Kind::host, .receive_kind = Kind::host};
  run(trial);
  const auto rest = [trial, late = rank_in() == 1] {
    if (late) sleep(1);
    run(trial);
    fmt::print("survived\n");
    std::fflush(stdout);
    _exit(0);
  };
  if (rank_in() != 1) rest();
  std::thread(rest).detach();
  syscall(SYS_exit, 0);
}

// Rank 1's device is lost. Every rank gets an error, and host collectives go on.
SCENARIO(lost, "count") {
  const Prepared prepared({.count = number_argument("count")});
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  if (rank_in() == 1) ze_app::sim().set("XE_SIM_LOSE_DEVICE", "0");
  expect_error(prepared.call(), rank_in() == 1 ? "lost" : "rank");
  run({.count = 10000, .exact = true, .send_kind = Kind::host, .receive_kind = Kind::host});
}

}  // namespace

int main(int argc, char** argv) {
  const test::Scenario& scenario = test::choose_scenario(argc, argv);
  const bool threaded = std::strstr(argv[1], "thread") != nullptr;
  test::run_as_rank(threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, [&] {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    scenario.run();
  });
}
