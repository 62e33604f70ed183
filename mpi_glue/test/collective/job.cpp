#include "job.hpp"

#include <fmt/core.h>
#include <xe_mpi_glue.h>

#include <algorithm>
#include <numeric>

namespace job {
namespace {

constexpr size_t kGuard = 64;
constexpr uint8_t kUntouched = 0x5a;

// Each rank has a GPU of its own, as far as they go round.
const ze_app::Gpu& gpu(int step) {
  static const ze_app::Gpu* made[2] = {};
  if (made[step] == nullptr)
    made[step] = new ze_app::Gpu((rank_in() + step) % ze_app::devices().size());
  return *made[step];
}

Bytes part(const Bytes& bytes, size_t start, size_t size) {
  return {bytes.begin() + start, bytes.begin() + start + size};
}

// Each element followed by as many untouched bytes.
Bytes with_gaps(const Bytes& bytes, size_t element) {
  Bytes spaced(2 * bytes.size(), kUntouched);
  for (size_t i = 0; i < bytes.size(); i++) spaced[i + i / element * element] = bytes[i];
  return spaced;
}

MPI_Datatype spaced_type(MPI_Datatype type, size_t element) {
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(type, 0, 2 * element, &spaced);
  MPI_Type_commit(&spaced);
  return spaced;
}

}  // namespace

Buffer::Buffer(Kind kind, const Bytes& contents, size_t shift)
    : plain_(kGuard + shift + contents.size() + kGuard, kUntouched),
      start_(plain_.data()),
      front_(kGuard + shift),
      size_(contents.size()) {
  std::copy(contents.begin(), contents.end(), plain_.begin() + front_);
  if (kind == Kind::host) return;
  constexpr ze_app::Kind kAllocated[] = {ze_app::Kind::host,       ze_app::Kind::device,
                                         ze_app::Kind::exportable, ze_app::Kind::host,
                                         ze_app::Kind::shared,     ze_app::Kind::device};
  gpu_ = &gpu(kind == Kind::other_device ? 1 : 0);
  memory_ = gpu_->alloc(plain_.size(), kAllocated[static_cast<int>(kind)]);
  start_ = memory_.get();
  gpu_->upload(start_, plain_);
  plain_ = Bytes();
}

Bytes Buffer::read() const {
  const Bytes all = gpu_ != nullptr ? gpu_->download(start_, front_ + size_ + kGuard) : plain_;
  expect(part(all, 0, front_) == Bytes(front_, kUntouched) &&
             part(all, front_ + size_, kGuard) == Bytes(kGuard, kUntouched),
         "bytes outside a buffer changed");
  return part(all, front_, size_);
}

MPI_Datatype datatype_of(reference::Type type) {
  const MPI_Datatype types[] = {MPI_INT8_T,       MPI_UINT8_T,       MPI_SHORT, MPI_UINT16_T,
                                MPI_INT,          MPI_UNSIGNED,      MPI_LONG,  MPI_UINT64_T,
                                xe_mpi_float16(), xe_mpi_bfloat16(), MPI_FLOAT, MPI_DOUBLE};
  return types[static_cast<int>(type)];
}

MPI_Op op_of(reference::Operation operation) {
  const MPI_Op all[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                        MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
  return all[static_cast<int>(operation)];
}

Prepared::Prepared(const Trial& trial) : trial_(trial), counts_(ranks_in(trial.comm), trial.count) {
  using enum Collective;
  const Collective collective = trial.collective;
  const int rank = rank_in(trial.comm);
  const int ranks = ranks_in(trial.comm);
  const size_t element = size_of(trial.reduction.type);
  const size_t block = trial.count * element;
  const bool reduces = collective < allgather;
  const bool scatters =
      collective == reduce_scatter || collective == reduce_scatter_block || collective == alltoall;
  in_place_ =
      collective == bcast || (trial.in_place && (collective != reduce || rank == trial.root));
  if (reduces) trial_.send_gaps = trial_.receive_gaps = false;
  if (collective == reduce_scatter)
    for (int peer = 0; peer < ranks; peer++)
      counts_[peer] = trial.count * ((trial.seed + peer) % 3) / 2;

  const size_t given = scatters ? std::accumulate(counts_.begin(), counts_.end(), 0) : trial.count;
  std::vector<Bytes> inputs(ranks);
  for (int peer = 0; peer < ranks; peer++)
    inputs[peer] =
        reduces ? reference::values(trial.reduction.type, given, trial.seed + peer, trial.exact)
                : ze_app::pattern(given * element, trial.seed + peer);
  sent_ = inputs[rank];

  const size_t own_start = std::accumulate(counts_.begin(), counts_.begin() + rank, 0) * element;
  if (collective == bcast) {
    wanted_ = inputs[trial.root];
  } else if (!reduces) {
    for (const Bytes& input : inputs) {
      const Bytes piece = part(input, scatters ? own_start : 0, block);
      wanted_.insert(wanted_.end(), piece.begin(), piece.end());
    }
  } else if (collective != reduce || rank == trial.root) {
    wanted_ = part(reference::reduce(trial.reduction, inputs), scatters ? own_start : 0,
                   counts_[rank] * element);
  }

  Bytes before(in_place_ ? std::max(wanted_.size(), sent_.size()) : wanted_.size(), kUntouched);
  if (in_place_)
    std::copy(sent_.begin(), sent_.end(),
              before.begin() + (collective == allgather ? own_start : 0));
  if (trial_.send_gaps) sent_ = with_gaps(sent_, element);
  if (trial_.receive_gaps) {
    before = with_gaps(before, element);
    wanted_ = with_gaps(wanted_, element);
  }
  if (!in_place_) send_ = std::make_unique<Buffer>(trial.send_kind, sent_, trial.shift);
  receive_ = std::make_unique<Buffer>(trial.receive_kind, before, trial.shift);
}

int Prepared::call() const {
  const void* send = in_place_ ? MPI_IN_PLACE : send_->data();
  void* receive = receive_->data();
  const int count = static_cast<int>(trial_.count);
  const size_t element = size_of(trial_.reduction.type);
  MPI_Datatype type = datatype_of(trial_.reduction.type);
  MPI_Datatype spaced = spaced_type(type, element);
  MPI_Datatype send_type = trial_.send_gaps ? spaced : type;
  MPI_Datatype receive_type = trial_.receive_gaps ? spaced : type;
  MPI_Op op = op_of(trial_.reduction.operation);
  MPI_Comm comm = trial_.comm;
  int code = MPI_SUCCESS;
  switch (trial_.collective) {
    case Collective::allreduce:
      code = MPI_Allreduce(send, receive, count, type, op, comm);
      break;
    case Collective::reduce:
      code = MPI_Reduce(send, receive, count, type, op, trial_.root, comm);
      break;
    case Collective::reduce_scatter:
      code = MPI_Reduce_scatter(send, receive, counts_.data(), type, op, comm);
      break;
    case Collective::reduce_scatter_block:
      code = MPI_Reduce_scatter_block(send, receive, count, type, op, comm);
      break;
    case Collective::allgather:
      code = MPI_Allgather(send, count, send_type, receive, count, receive_type, comm);
      break;
    case Collective::bcast:
      code = MPI_Bcast(receive, count, receive_type, trial_.root, comm);
      break;
    case Collective::alltoall:
      code = MPI_Alltoall(send, count, send_type, receive, count, receive_type, comm);
  }
  MPI_Type_free(&spaced);
  return code;
}

void Prepared::verify() const {
  const bool right = part(receive_->read(), 0, wanted_.size()) == wanted_;
  if (right && (in_place_ || send_->read() == sent_)) return;
  throw std::runtime_error(fmt::format(
      "{}: seed {}, collective {}, count {}, operation {}, type {}, in place {}, kinds {} and {}",
      right ? "the input changed" : "wrong result", trial_.seed,
      static_cast<int>(trial_.collective), trial_.count,
      static_cast<int>(trial_.reduction.operation), static_cast<int>(trial_.reduction.type),
      in_place_, static_cast<int>(trial_.send_kind), static_cast<int>(trial_.receive_kind)));
}

void run(const Trial& trial) {
  const Prepared prepared(trial);
  expect(prepared.call() == MPI_SUCCESS, "a collective failed");
  prepared.verify();
}

}  // namespace job
