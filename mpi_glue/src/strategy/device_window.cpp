#include "strategy/device_window.hpp"

#include <algorithm>
#include <cstring>

#include "common/bytes.hpp"
#include "data/combine.hpp"
#include "data/scratch.hpp"
#include "runtime/nodes.hpp"
#include "strategy/staging.hpp"

namespace xe::glue {
namespace {

// The twin returns its errors, which the application's window has yet to hear of.
void require_twin(int code) {
  if (code != MPI_SUCCESS) refuse(FI_EIO, "{}", error_text(code));
}

Device* device_of(const std::optional<Data>& data) { return data ? data->device() : nullptr; }

}  // namespace

DeviceWindow::DeviceWindow(void* base, const Part& own, MPI_Comm comm)
    : base_(base), rank_(rank_in(comm)), parts_(ranks_in(comm)) {
  require(PMPI_Allgather(&own, sizeof own, MPI_BYTE, parts_.data(), sizeof own, MPI_BYTE, comm));
  require(PMPI_Win_create(base, own.size, 1, MPI_INFO_NULL, comm, &twin_));
  require(PMPI_Win_set_errhandler(twin_, MPI_ERRORS_RETURN));
}

int DeviceWindow::close() { return PMPI_Win_free(&twin_); }

void DeviceWindow::move(const Access& access, const Span& packed, Move direction) {
  if (access.rank == rank_) {
    const Data own = access.target.moved_by(reinterpret_cast<intptr_t>(base_));
    return direction == Move::get ? pack(own, packed) : unpack(packed, own);
  }
  std::byte* next = packed.address;
  access.target.each_run(packed.size, [&](const std::byte* run, size_t length) {
    for (size_t done = 0; done < length; done += kGiB) {
      const int part = std::min(length - done, kGiB);
      const MPI_Aint place = reinterpret_cast<intptr_t>(run) + done;
      require_twin(direction == Move::get
                       ? PMPI_Get(next, part, MPI_BYTE, access.rank, place, part, MPI_BYTE, twin_)
                       : PMPI_Put(next, part, MPI_BYTE, access.rank, place, part, MPI_BYTE, twin_));
      next += part;
    }
  });
  require_twin(PMPI_Win_flush(access.rank, twin_));
}

void DeviceWindow::update(const Access& access, const Span& operand) {
  if (access.op == MPI_REPLACE && !access.result) return move(access, operand, Move::put);

  const Scratch current = scratch_on(operand.device, access.target.bytes());
  move(access, current, Move::get);
  if (access.result) unpack(current, *access.result);
  if (access.op == MPI_NO_OP) return;
  if (access.compare && std::memcmp(access.compare->base(), current.address, operand.size) != 0) {
    return;
  }
  if (access.op == MPI_REPLACE) return move(access, operand, Move::put);
  const Span updated = current.part(operand.range());
  combine(access.op, access.target.shape().element, operand, updated);
  move(access, updated, Move::put);
}

void DeviceWindow::perform(Access access) {
  const Part& part = parts_[access.rank];
  Data& target = access.target;
  const size_t bytes = access.origin ? access.origin->bytes() : target.bytes();
  if (target.bytes() == 0) return;
  if (bytes > target.bytes() || (access.result && access.result->bytes() < target.bytes())) {
    refuse(FI_ETRUNC, "the data does not fit its destination");
  }
  target = target.moved_by(access.place * part.unit);
  if (reinterpret_cast<intptr_t>(target.begin()) < 0 ||
      reinterpret_cast<intptr_t>(target.end()) > part.size) {
    refuse(ERANGE, "the access leaves rank {}'s window of {} bytes", access.rank, part.size);
  }

  Device* device = device_of(access.origin);
  if (device == nullptr) device = device_of(access.result);
  if (access.compare || (access.op != MPI_REPLACE && access.op != MPI_NO_OP)) {
    if (target.shape().element == MPI_DATATYPE_NULL) {
      refuse(FI_EINVAL, "the datatype is made of more than one predefined type");
    }
    const bool device_data = device != nullptr || part.on_device != 0;
    if (access.compare ||
        (device != nullptr && !has_kernel(device, access.op, target.shape().element))) {
      device = nullptr;
    }
    if (device == nullptr && device_data) admit_staging(bytes, "an accumulate on the CPU");
  }

  // The result may be the origin or the comparand, so both are read first.
  const Scratch operand = scratch_on(device, access.origin ? bytes : 0);
  if (access.origin) pack(*access.origin, operand);
  const Scratch comparand = scratch_on(nullptr, access.compare ? bytes : 0);
  if (access.compare) {
    pack(*access.compare, comparand);
    access.compare = Data(comparand.address, bytes, MPI_BYTE);
  }

  const std::lock_guard lock(mutex_);
  require_twin(access.atomic
                   ? PMPI_Win_lock(MPI_LOCK_EXCLUSIVE, access.rank, 0, twin_)
                   : PMPI_Win_lock(MPI_LOCK_SHARED, access.rank, MPI_MODE_NOCHECK, twin_));
  const Status updated = attempt([&] { update(access, operand); });
  const int unlocked = PMPI_Win_unlock(access.rank, twin_);
  require(updated);
  require_twin(unlocked);
}

}  // namespace xe::glue
