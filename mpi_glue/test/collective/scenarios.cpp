// usage: collectives SCENARIO [ARGUMENT...], on several ranks under xe-run.
// Says what went wrong and aborts, or exits with 0.
#include <dirent.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <thread>

#include "job.hpp"

namespace {

using namespace job;
using reference::Operation;
using reference::Type;
using Arguments = std::vector<std::string>;

constexpr size_t kMiB = 1 << 20;

Kind kind_named(const std::string& name) { return name == "host" ? Kind::host : Kind::device; }

bool on_one_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  const bool whole = size_of(node) == size_of();
  MPI_Comm_free(&node);
  return whole;
}

std::string text_of(int code) {
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  return text;
}

void require_error(int code, const std::string& cause) {
  require(code != MPI_SUCCESS, "a collective that cannot succeed did");
  require(text_of(code).find(cause) != std::string::npos,
          fmt::format("the error does not mention '{}': {}", cause, text_of(code)));
}

// random host|mixed SEED TRIALS MAX_BYTES. Every trial has fresh buffers, often at old addresses.
void random_trials(const Arguments& arguments) {
  const bool host_only = arguments.at(0) == "host";
  std::mt19937_64 shared(std::stoul(arguments.at(1)));
  std::mt19937_64 own(shared() + rank_in());
  const double max_bytes = std::stod(arguments.at(3));
  const bool exact = !on_one_node();
  MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_WORLD, MPI_COMM_NULL, MPI_COMM_NULL};
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank_in(), &comms[2]);
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() == 1, 0, &comms[3]);

  for (int left = std::stoi(arguments.at(2)); left > 0; left--) {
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
    trial.root = static_cast<int>(shared() % size_of(trial.comm));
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
void every_type(const Arguments&) {
  for (int type = 0; type <= static_cast<int>(Type::f64); type++) {
    for (int operation = 0; operation <= static_cast<int>(Operation::bxor); operation++) {
      const reference::Reduction reduction{static_cast<Operation>(operation),
                                           static_cast<Type>(type)};
      if (!is_defined(reduction)) continue;
      const uint64_t before = ze_app::counts().kernels;
      run({.count = 2501, .reduction = reduction, .seed = before});
      require(ze_app::counts().kernels > before, "no kernel ran");
    }
  }
  const uint64_t before = ze_app::counts().kernels;
  run({.collective = Collective::alltoall, .count = 2501, .send_gaps = true, .receive_gaps = true});
  require(ze_app::counts().kernels == before + 2, "kernels did not pack and unpack");
}

// resident BYTES: each collective leaves its data on the devices, and opens no handle when warm.
void resident(const Arguments& arguments) {
  const size_t bytes = std::stoul(arguments.at(0));
  const bool spans_nodes = !on_one_node();
  // The provider checks peer access with a few bytes of its own at first use.
  run({.count = 1024, .exact = spans_nodes});
  for (int collective = 0; collective < kCollectives; collective++) {
    Trial trial{.collective = static_cast<Collective>(collective),
                .root = size_of() - 1,
                .exact = spans_nodes};
    const bool whole =
        trial.collective <= Collective::reduce || trial.collective == Collective::bcast;
    trial.count = bytes / sizeof(float) / (whole ? 1 : size_of());
    const Prepared prepared(trial);
    for (const bool warm : {false, true}) {
      MPI_Barrier(MPI_COMM_WORLD);
      ze_app::sim().reset();
      require(prepared.call() == MPI_SUCCESS, "a collective failed");
      const xe_sim_counts counts = ze_app::counts();
      require(ze_app::bytes_through_host(counts) == 0,
              fmt::format("collective {} moved {} bytes through the host", collective,
                          ze_app::bytes_through_host(counts)));
      // Between nodes the others' messages may take any of the provider's bounce buffers.
      if (spans_nodes && trial.collective != Collective::allreduce) continue;
      require(!warm || (counts.imports == 0 && counts.exports == 0 && counts.allocations == 0),
              fmt::format("warm collective {} made {} imports, {} exports and {} allocations",
                          collective, counts.imports, counts.exports, counts.allocations));
    }
    prepared.verify();
  }
}

// launches ARGUMENTS: at any size past the eager limit a warm reduction is one kernel, with so many
// arguments, and no copy.
void launches(const Arguments& arguments) {
  const uint64_t kernel_arguments = std::stoul(arguments.at(0));
  for (const Collective collective : {Collective::allreduce, Collective::reduce}) {
    for (const size_t count : {size_t{513}, kMiB / 16, kMiB / 2}) {
      const Prepared prepared({.collective = collective, .count = count});
      require(prepared.call() == MPI_SUCCESS, "a collective failed");
      ze_app::sim().reset();
      require(prepared.call() == MPI_SUCCESS, "a collective failed");
      const xe_sim_counts counts = ze_app::counts();
      const uint64_t set = ze_app::sim().calls("zeKernelSetArgumentValue");
      // The rest set the group size, launch, and reset the event.
      const uint64_t rest =
          counts.calls - set - counts.queries - ze_app::sim().calls("zeEventQueryStatus");
      require(counts.kernels == 1 && counts.copies == 0 && counts.queries <= 4 &&
                  set == kernel_arguments && rest <= 3,
              fmt::format("{} elements: {} kernels, {} copies, {} queries, {} arguments, {} others",
                          count, counts.kernels, counts.copies, counts.queries, set, rest));
      prepared.verify();
    }
  }
}

// One allreduce of 1 MiB, which the rig must see leave the device and come back.
void staged(const Arguments&) {
  const Prepared prepared({.count = kMiB / sizeof(float)});
  ze_app::sim().reset();
  require(prepared.call() == MPI_SUCCESS, "a collective failed");
  require(ze_app::bytes_through_host() >= 2 * kMiB, "the data did not go through the host");
  prepared.verify();
}

// refused CAUSE: a device allreduce fails on every rank.
void refused(const Arguments& arguments) {
  require_error(Prepared({.count = kMiB}).call(), arguments.at(0));
}

// As refused, with only rank 1 on a device; the communicator then still works.
void refused_by_one(const Arguments& arguments) {
  const Kind kind = rank_in() == 1 ? Kind::device : Kind::host;
  require_error(Prepared({.count = kMiB, .send_kind = kind, .receive_kind = kind}).call(),
                arguments.at(0));
  run({.count = 100000, .send_kind = Kind::host, .receive_kind = Kind::host});
}

// Sums that round: all ranks get the same bits, twice.
void same_bits(const Arguments&) {
  for (const int count : {100, 40001}) {
    Bytes first;
    for (const Kind kind : {Kind::device, rank_in() % 2 == 0 ? Kind::host : Kind::device}) {
      const Buffer buffer(kind, reference::values(Type::f32, count, rank_in()));
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      if (first.empty()) {
        first = buffer.read();
        PMPI_Bcast(first.data(), count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      }
      require(buffer.read() == first, "the bits differ between ranks or calls");
    }
  }
}

// back_to_back host|device: a rank that runs ahead must not overwrite what another still reads.
void back_to_back(const Arguments& arguments) {
  const Kind kind = kind_named(arguments.at(0));
  std::vector<Prepared> calls;
  for (uint64_t i = 0; i < 90; i++)
    calls.emplace_back(Trial{
        .collective = i % 30 < 10 ? Collective::bcast : static_cast<Collective>(i % kCollectives),
        .count = i % 4 == 0 ? 3 : 1000 + i,
        .root = static_cast<int>(i / 5 % size_of()),
        .seed = i * 100,
        .send_kind = kind,
        .receive_kind = kind});
  for (size_t i = 0; i < calls.size(); i++) {
    if (static_cast<int>(i % 7) == rank_in()) usleep(2000);
    require(calls[i].call() == MPI_SUCCESS, "a collective failed");
  }
  for (const Prepared& call : calls) call.verify();
}

// Rank 1 enters only once rank 0, which is already waiting inside, has taken its message.
void makes_progress(const Arguments&) {
  run({.count = 4096});
  const Prepared prepared({.count = 4096});
  Bytes message(kMiB);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank_in() == 0) MPI_Irecv(message.data(), kMiB, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
  if (rank_in() == 1) {
    usleep(100000);
    MPI_Ssend(message.data(), kMiB, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
  require(prepared.call() == MPI_SUCCESS, "a collective failed");
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  prepared.verify();
}

int open_descriptors() {
  DIR* folder = opendir("/proc/self/fd");
  require(folder != nullptr, "no /proc");
  int count = 0;
  while (readdir(folder) != nullptr) count++;
  closedir(folder);
  return count;
}

// Freeing a communicator frees its state, and having many does not exhaust anything.
void lifetimes(const Arguments&) {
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
    require(ze_app::counts().live_allocations == allocations, "device allocations grow");
  }

  const int descriptors = open_descriptors();
  std::vector<MPI_Comm> copies(150);
  for (MPI_Comm& copy : copies) copy = use_copy(Kind::host);
  require(open_descriptors() < descriptors + 140, "every communicator holds a descriptor");
  for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
  require(open_descriptors() < descriptors + 10, "descriptors were not closed");
}

void threads(const Arguments&) {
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

// Old programs give one address twice in place of MPI_IN_PLACE, often on one rank only.
void aliased(const Arguments&) {
  constexpr int kSize = 5000;
  const auto blocks = [](const auto& value_of) {
    Bytes all;
    for (int block = 0; block < size_of(); block++) all.insert(all.end(), kSize, value_of(block));
    return all;
  };
  const int rank = rank_in();
  for (const Kind kind : {Kind::host, Kind::device}) {
    for (const int place : {rank, 0}) {
      const Buffer all(kind, blocks([&](int block) { return block == place ? rank + 1 : 0; }));
      MPI_Allgather(all.data() + place * kSize, kSize, MPI_BYTE, all.data(), kSize, MPI_BYTE,
                    MPI_COMM_WORLD);
      require(all.read() == blocks([](int block) { return block + 1; }), "wrong allgather");
    }
    const Buffer swapped(kind, blocks([&](int block) { return 16 * rank + block; }));
    MPI_Alltoall(swapped.data(), kSize, MPI_BYTE, swapped.data(), kSize, MPI_BYTE, MPI_COMM_WORLD);
    require(swapped.read() == blocks([&](int block) { return 16 * block + rank; }),
            "wrong alltoall");
    const Buffer sum(kind, Bytes(kSize, 1));
    MPI_Reduce(sum.data(), sum.data(), kSize, MPI_UINT8_T, MPI_SUM, 1, MPI_COMM_WORLD);
    require(sum.read() == Bytes(kSize, rank == 1 ? size_of() : 1), "wrong reduce");
  }
}

void mismatched(const Arguments&) {
  std::vector<int> data(100);
  require_error(MPI_Allreduce(MPI_IN_PLACE, data.data(), rank_in() == 1 ? 99 : 100, MPI_INT,
                              MPI_SUM, MPI_COMM_WORLD),
                "disagree");
}

// Rank 1 is killed while it waits for its device, and rank 2's device is late. It must not write to
// a buffer that rank 0 has been given back. The survivors cannot finalize, so each reports itself.
void killed(const Arguments&) {
  const Buffer buffer(Kind::device, reference::values(Type::u32, kMiB, rank_in()));
  const auto call = [&] {
    return MPI_Allreduce(MPI_IN_PLACE, buffer.data(), kMiB, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  };
  require(call() == MPI_SUCCESS, "a collective failed");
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
  for (int attempt = 0; attempt < 2; attempt++) require_error(call(), "rank 1 (process");
  if (rank_in() == 0) {
    const Bytes returned = buffer.read();
    usleep(1500000);
    require(buffer.read() == returned, "a peer wrote to the buffer after the call");
  }
  fmt::print("survived\n");
  std::fflush(stdout);
  _exit(0);
}

// A stopped peer is not dead.
void stopped(const Arguments&) {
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
void first_thread_ends(const Arguments&) {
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

// lost COUNT: rank 1's device is lost. Every rank gets an error, and host collectives go on.
void lost(const Arguments& arguments) {
  const Prepared prepared({.count = std::stoul(arguments.at(0))});
  require(prepared.call() == MPI_SUCCESS, "a collective failed");
  if (rank_in() == 1) ze_app::sim().set("XE_SIM_LOSE_DEVICE", "0");
  require_error(prepared.call(), rank_in() == 1 ? "lost" : "rank");
  run({.count = 10000, .exact = true, .send_kind = Kind::host, .receive_kind = Kind::host});
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  const bool threaded = argc > 1 && std::strstr(argv[1], "thread") != nullptr;
  MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  try {
    const std::map<std::string, void (*)(const Arguments&)> scenarios{
        {"random", random_trials},
        {"every_type", every_type},
        {"resident", resident},
        {"launches", launches},
        {"staged", staged},
        {"refused", refused},
        {"refused_by_one", refused_by_one},
        {"same_bits", same_bits},
        {"back_to_back", back_to_back},
        {"progress", makes_progress},
        {"lifetimes", lifetimes},
        {"threads", threads},
        {"aliased", aliased},
        {"mismatched", mismatched},
        {"killed", killed},
        {"stopped", stopped},
        {"first_thread_ends", first_thread_ends},
        {"lost", lost}};
    require(argc > 1, "name a scenario");
    scenarios.at(argv[1])({argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rank %d: %s\n", rank_in(), error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return MPI_Finalize();
}
