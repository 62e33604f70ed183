// The processes of one benchmark, and how they talk outside what is measured.
#pragma once

#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "harness/options.hpp"

namespace xe::bench {

constexpr const char* kTool = "xe-bench";

// A failure that all ranks throw together, so that just one of them can print it.
struct SharedFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T>
T or_throw(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().cause);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

class Team {
 public:
  Team(int rank, int size, int local_rank) : rank(rank), size(size), local_rank(local_rank) {}
  virtual ~Team() = default;

  // An allgather: returns the text of every rank, in rank order.
  virtual std::vector<std::string> gather(const std::string& mine) = 0;

  void barrier() { gather(""); }

  template <class T>
  std::vector<T> gather_values(const T& mine) {
    std::vector<T> all;
    for (const std::string& bytes : gather({reinterpret_cast<const char*>(&mine), sizeof mine})) {
      std::memcpy(static_cast<void*>(&all.emplace_back()), bytes.data(), sizeof mine);
    }
    return all;
  }

  // Runs a step that needs no other rank. If it throws on any, all throw SharedFailure.
  void together(const std::function<void()>& step);

  const int rank;
  const int size;
  const int local_rank;
};

// While this object lives, the gather of a forked pair calls `progress` as it waits. The other rank
// may still need this one to make progress before it can reach the gather.
class WhileWaiting {
 public:
  explicit WhileWaiting(std::function<void()> progress);
  WhileWaiting(const WhileWaiting&) = delete;
  WhileWaiting& operator=(const WhileWaiting&) = delete;
  ~WhileWaiting();
};

using Work = std::function<void(Team&)>;

// Run `work` on two forked processes, or on the ranks of an MPI job, and return the exit status. If
// one rank fails, the others are ended too.
int run_forked_pair(const Options& options, const Work& work);
int run_mpi_job(const Options& options, const Work& work);

// Pins the rank to the CPU that the options name, and runs `work`. It handles a SharedFailure, and
// lets other exceptions through.
int run_rank(const Options& options, Team& team, const Work& work);

}  // namespace xe::bench
