// Times MPI_Put and MPI_Get, with a contiguous or a strided target.
#include <mpi.h>

#include <algorithm>

#include "benchmarks/benchmarks.hpp"
#include "harness/timing.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

// The bytes of a window that one operation covers: runs of one length, with gaps as long.
class Target {
 public:
  Target(size_t extent, size_t run) : extent_(extent), run_(run == 0 ? extent : run) {
    const int length = static_cast<int>(run_);
    MPI_Type_vector(static_cast<int>(runs()), length, runs() > 1 ? 2 * length : length, MPI_BYTE,
                    &type_);
    MPI_Type_commit(&type_);
  }
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  ~Target() { MPI_Type_free(&type_); }

  MPI_Datatype type() const { return type_; }
  size_t extent() const { return extent_; }
  size_t size() const { return runs() * run_; }

  // Calls visit(offset in the window, offset in the packed data, length) for each run.
  void each_run(auto&& visit) const {
    for (size_t i = 0; i < runs(); ++i) visit(2 * i * run_, i * run_, run_);
  }

 private:
  size_t runs() const { return (extent_ + run_) / (2 * run_); }

  size_t extent_;
  size_t run_;
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

// The first rank is the origin and the last the target, so a job of one rank is both.
class Window {
 public:
  Window(const Options& options, Team& team, const Memory& memory)
      : team_(team), memory_(memory), puts_(options.benchmark == "window-put") {
    const size_t largest = std::ranges::max(options.sizes);
    team.together([&] {
      check_mpi_takes(memory);
      exposed_ = memory.allocate(largest);
      packed_ = memory.allocate(largest);
    });
    MPI_Win_create(exposed_.get(), static_cast<MPI_Aint>(largest), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { MPI_Win_free(&window_); }

  void refill(const Target& target) {
    ++round_;
    memory_.write(exposed_.get(), exposed_pattern(target));
    memory_.write(packed_.get(), packed_pattern(target));
    team_.barrier();
  }

  // Returns the origin's seconds. The target waits in MPI.
  double access(const Target& target, uint64_t times) {
    double seconds = 0;
    if (team_.rank == 0) {
      const int size = static_cast<int>(target.size());
      MPI_Win_lock(MPI_LOCK_SHARED, target_rank(), MPI_MODE_NOCHECK, window_);
      const Stopwatch watch;
      for (uint64_t i = 0; i < times; ++i) {
        puts_ ? MPI_Put(packed_.get(), size, MPI_BYTE, target_rank(), 0, 1, target.type(), window_)
              : MPI_Get(packed_.get(), size, MPI_BYTE, target_rank(), 0, 1, target.type(), window_);
        MPI_Win_flush(target_rank(), window_);
      }
      seconds = watch.seconds();
      MPI_Win_unlock(target_rank(), window_);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds;
  }

  // The gaps are checked too.
  void check(const Target& target) {
    team_.together([&] {
      if (team_.rank != (puts_ ? target_rank() : 0)) return;
      std::vector<uint8_t> exposed = exposed_pattern(target);
      std::vector<uint8_t> packed = packed_pattern(target);
      target.each_run([&](size_t in_window, size_t in_packed, size_t length) {
        puts_ ? std::copy_n(&packed[in_packed], length, &exposed[in_window])
              : std::copy_n(&exposed[in_window], length, &packed[in_packed]);
      });
      puts_ ? memory_.expect(exposed_.get(), exposed) : memory_.expect(packed_.get(), packed);
    });
  }

 private:
  int target_rank() const { return team_.size - 1; }
  std::vector<uint8_t> exposed_pattern(const Target& target) const {
    return ze_app::pattern(target.extent(), 2 * round_);
  }
  std::vector<uint8_t> packed_pattern(const Target& target) const {
    return ze_app::pattern(target.size(), 2 * round_ + 1);
  }

  Team& team_;
  const Memory& memory_;
  bool puts_;
  Buffer exposed_;
  Buffer packed_;
  MPI_Win window_ = MPI_WIN_NULL;
  uint32_t round_ = 0;
};

void benchmark(const Options& options, Team& team) {
  std::unique_ptr<Memory> memory;
  team.together([&] { memory = std::make_unique<Memory>(options, team.local_rank); });
  Window window(options, team, *memory);
  Row facts{word("library", describe_mpi()), whole("ranks", team.size), whole("run", options.run)};
  describe_memory(facts, options, *memory);
  Report report(options, team.rank, facts);

  for (const uint64_t size : options.sizes) {
    const Target target(size, options.run);
    window.refill(target);
    const Timing timing = time_loop(options, team, *memory,
                                    [&](uint64_t times) { return window.access(target, times); });
    window.check(target);
    Row row{whole("bytes", size), whole("moved_bytes", target.size()),
            figure("time_us", timing.seconds[0] * 1e6, 2)};
    timing.append_to(row, memory->gpu() != nullptr);
    report.add(row);
  }
  report.finish();
}

}  // namespace

int run_window(const Options& options) {
  return run_mpi_job(options, [&](Team& team) { benchmark(options, team); });
}

}  // namespace xe::bench
