// What the scenarios of the collectives' test program share.
#pragma once

#include <mpi.h>

#include <memory>
#include <string>
#include <vector>

#include "fabtests/support/mpi_scenario.hpp"
#include "reference.hpp"
#include "ze_app.hpp"

namespace job {

using reference::Bytes;
using test::expect;
using test::rank_in;
using test::ranks_in;

// `other_device` is memory of the next GPU, where there is one.
enum class Kind { host, device, exportable, host_usm, shared_usm, other_device };
constexpr int kKinds = 6;

// Bytes in one kind of memory, `shift` bytes into an allocation, between guards.
class Buffer {
 public:
  Buffer(Kind kind, const Bytes& contents, size_t shift = 0);

  uint8_t* data() const { return start_ + front_; }
  // Also checks the guards.
  Bytes read() const;

 private:
  const ze_app::Gpu* gpu_ = nullptr;
  Bytes plain_;
  ze_app::Memory memory_;
  uint8_t* start_;
  size_t front_;
  size_t size_;
};

MPI_Datatype datatype_of(reference::Type type);
MPI_Op op_of(reference::Operation operation);

enum class Collective {
  allreduce,
  reduce,
  reduce_scatter,
  reduce_scatter_block,
  allgather,
  bcast,
  alltoall
};
constexpr int kCollectives = 7;

// One call, checked against the reference.
struct Trial {
  // Equal on all ranks.
  Collective collective = Collective::allreduce;
  size_t count = 0;  // Elements in a rank's block; reduce_scatter's blocks vary up to it.
  reference::Reduction reduction{reference::Operation::sum, reference::Type::f32};
  MPI_Comm comm = MPI_COMM_WORLD;
  int root = 0;
  bool in_place = false;
  bool exact = false;  // For where the order of operands is not that of the ranks.
  uint64_t seed = 0;

  // This rank's own.
  Kind send_kind = Kind::device;
  Kind receive_kind = Kind::device;
  size_t shift = 0;
  bool send_gaps = false;  // A datatype with gaps, where the call does not reduce.
  bool receive_gaps = false;
};

// A trial's buffers, on which it can be called again.
class Prepared {
 public:
  explicit Prepared(const Trial& trial);

  int call() const;
  void verify() const;

 private:
  Trial trial_;
  bool in_place_;
  std::vector<int> counts_;
  Bytes wanted_;  // The start of the receive buffer afterwards.
  Bytes sent_;
  std::unique_ptr<Buffer> send_;
  std::unique_ptr<Buffer> receive_;
};

void run(const Trial& trial);

}  // namespace job
