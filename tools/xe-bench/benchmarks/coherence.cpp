// Checks that a kernel which has read a buffer sees what another rank, a NIC or the CPU then wrote
// there. Those writers bypass the GPU's caches, so only hardware can answer. Nothing is timed.
#include <mpi.h>

#include <algorithm>
#include <optional>

#include "benchmarks/benchmarks.hpp"
#include "benchmarks/snapshot.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

using Bytes = std::vector<uint8_t>;

// In an allreduce, the glue's kernel on each rank also reads the other rank's rewritten input.
enum class Transfer { message, put, allreduce };

const char* name_of(Transfer transfer) {
  return std::array{"message", "put", "allreduce"}[static_cast<size_t>(transfer)];
}

// Two physical allocations mapped side by side, with `size` bytes across the boundary.
Buffer across_mappings(const ze_app::Gpu& gpu, size_t size) {
  struct Mappings {
    Mappings(const ze_app::Gpu& gpu, size_t each)
        : low(gpu, each), high(gpu, each), range(gpu, 2 * each) {
      range.map(0, each, low);
      range.map(each, each, high);
    }
    ze_app::PhysicalMemory low;
    ze_app::PhysicalMemory high;
    ze_app::VirtualRange range;
  };
  const size_t each = round_up(size, 2 * kMiB);
  const auto mappings = std::make_shared<Mappings>(gpu, each);
  return {mappings, mappings->range.data() + each - size / 2};
}

class Window {
 public:
  Window(void* base, size_t size) {
    MPI_Win_create(base, static_cast<MPI_Aint>(size), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  // Freeing is collective. A rank that fails alone must abort the job, and not wait here.
  ~Window() {
    if (std::uncaught_exceptions() == 0) MPI_Win_free(&window_);
  }

  void put(const void* from, int size, int rank) const {
    MPI_Win_fence(0, window_);
    MPI_Put(from, size, MPI_BYTE, rank, 0, size, MPI_BYTE, window_);
    MPI_Win_fence(0, window_);
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
};

struct Faults {
  uint64_t wrong = 0;  // Rounds in which the kernel read wrong bytes.
  uint64_t stale = 0;  // Those of them in which a copy then found the right ones.
};

// In each round both ranks write new data with a kernel, exchange it, and read it with a kernel.
// No copy of ours touches the two buffers that MPI is given, since that might flush the caches.
class Trial {
 public:
  Trial(const Options& options, Team& team, const Memory& memory, const SnapshotKernel& kernel,
        size_t size)
      : rank_(team.rank), memory_(memory), kernel_(kernel), size_(size) {
    team.together([&] {
      for (Buffer* buffer : {&outgoing_, &incoming_}) {
        *buffer = options.memory == "virtual" ? across_mappings(*memory.gpu(), size)
                                              : memory.allocate(size);
      }
      uploaded_ = memory.allocate(size);
      seen_ = memory.allocate(size);
    });
  }

  Faults run(Transfer transfer, uint64_t rounds) {
    std::optional<Window> window;
    if (transfer == Transfer::put) window.emplace(incoming_.get(), size_);
    Faults faults;
    read_by_kernel();  // From now on the buffer is in the caches whenever it is rewritten.
    for (uint64_t i = 0; i < rounds; ++i) {
      ++round_;
      memory_.write(uploaded_.get(), data_of(rank_));
      kernel_.copy(outgoing_.get(), uploaded_.get(), size_);
      exchange(transfer, window);
      const Bytes right = result_of(transfer);
      if (read_by_kernel() == right) continue;
      ++faults.wrong;
      if (memory_.read(incoming_.get(), size_) == right) ++faults.stale;
    }
    return faults;
  }

 private:
  int peer() const { return 1 - rank_; }

  // The exclusive or of the two ranks' data changes from round to round too.
  Bytes data_of(int rank) const { return ze_app::pattern(size_, round_ * (2 * rank + 1) + rank); }

  Bytes result_of(Transfer transfer) const {
    Bytes result = data_of(peer());
    if (transfer == Transfer::allreduce) {
      std::ranges::transform(result, data_of(rank_), result.begin(), std::bit_xor<uint8_t>());
    }
    return result;
  }

  void exchange(Transfer transfer, const std::optional<Window>& window) const {
    const int size = static_cast<int>(size_);
    if (window) {
      window->put(outgoing_.get(), size, peer());
    } else if (transfer == Transfer::message) {
      MPI_Sendrecv(outgoing_.get(), size, MPI_BYTE, peer(), 0, incoming_.get(), size, MPI_BYTE,
                   peer(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Allreduce(outgoing_.get(), incoming_.get(), size, MPI_BYTE, MPI_BXOR, MPI_COMM_WORLD);
    }
  }

  Bytes read_by_kernel() const {
    kernel_.copy(seen_.get(), incoming_.get(), size_);
    return memory_.read(seen_.get(), size_);
  }

  const int rank_;
  const Memory& memory_;
  const SnapshotKernel& kernel_;
  const size_t size_;
  Buffer outgoing_;
  Buffer incoming_;
  Buffer uploaded_;
  Buffer seen_;
  uint32_t round_ = 0;
};

// The way that most of the provider's bytes took. The glue's own collectives send none.
std::string path_of(const CounterSnapshot& counted, double payload) {
  std::string path = "collective";
  for (const char* name : {"eager", "stream", "ipc", "rdma", "device_bounce", "staged"}) {
    if (counted[fmt::format("{}_bytes", name)] >= payload / 2) path = name;
  }
  return path;
}

void check_coherence(const Options& options, Team& team) {
  std::optional<Memory> memory;
  std::optional<SnapshotKernel> kernel;
  team.together([&] {
    if (team.size != 2) throw std::runtime_error("coherence needs two ranks: mpiexec -n 2");
    check_mpi_takes(memory.emplace(options, team.local_rank));
    kernel.emplace(*memory->gpu());
  });
  Row facts{word("library", describe_mpi())};
  describe_memory(facts, options, *memory);
  const std::vector transfers{Transfer::message, Transfer::put, Transfer::allreduce};
  Report report(options, team.rank, facts);

  uint64_t all_wrong = 0;
  for (const uint64_t size : options.sizes) {
    Trial trial(options, team, *memory, *kernel, size);
    for (const Transfer transfer : transfers) {
      const CounterSnapshot before = CounterSnapshot::now(*memory);
      const Faults mine = trial.run(transfer, options.iterations);
      const CounterSnapshot counted =
          CounterSnapshot::now(*memory).add(before, -1).summed_over(team);
      const Faults other = team.gather_values(mine)[1 - team.rank];
      const double payload = 2.0 * size * options.iterations;
      Row row{whole("bytes", size),
              word("transfer", name_of(transfer)),
              word("provider_path", path_of(counted, payload)),
              whole("reads", 2 * options.iterations),
              whole("wrong", mine.wrong + other.wrong),
              whole("stale", mine.stale + other.stale)};
      counted.append_to(row, false);
      report.add(row);
      all_wrong += mine.wrong + other.wrong;
    }
  }
  report.finish();
  if (all_wrong == 0) return;
  throw SharedFailure(fmt::format("WRONG DATA: a kernel read wrong bytes {} times", all_wrong));
}

}  // namespace

int run_coherence(const Options& options) {
  return run_mpi_job(options, [&](Team& team) { check_coherence(options, team); });
}

}  // namespace xe::bench
