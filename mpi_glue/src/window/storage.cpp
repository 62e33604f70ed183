#include "window/storage.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/bytes.hpp"
#include "runtime/nodes.hpp"
#include "runtime/progress.hpp"

namespace xe::glue {

Storage::Storage(Wanted own, bool shared, FunctionRef<Device*()> choose_device,
                 std::span<const int> node_of, MPI_Comm comm)
    : parts_(node_of.size()) {
  std::vector<Wanted> wanted = gather_all(own, comm);
  const bool any_on_device = std::ranges::any_of(wanted, &Wanted::on_device);
  if (shared) {
    // One rank's info decides for all of a shared window.
    const bool packed = std::ranges::all_of(wanted, &Wanted::packed);
    for (Wanted& one : wanted) one = {one.size, any_on_device, packed};
  }
  const int node = node_of[rank_in(comm)];
  std::vector<int> neighbours;
  for (int rank = 0; rank < std::ssize(node_of); ++rank) {
    if (node_of[rank] == node && !wanted[rank].on_device) neighbours.push_back(rank);
  }
  map_host_parts(wanted, neighbours, comm);
  if (any_on_device) map_device_parts(wanted, shared, choose_device, comm);
}

// The segment starts with a mutex for each part.
void Storage::map_host_parts(std::span<const Wanted> wanted, std::span<const int> neighbours,
                             MPI_Comm comm) {
  const size_t page = getpagesize();
  std::vector<size_t> offsets;
  size_t size = round_up(neighbours.size() * sizeof(UpdateMutex), page);
  for (const int rank : neighbours) {
    offsets.push_back(wanted[rank].packed ? size : round_up(size, page));
    size = offsets.back() + wanted[rank].size;
  }

  void* address = nullptr;
  fi_xe_verbs_handle handle{};
  fi_xe_verbs_hold* hold = nullptr;
  const bool creates = !neighbours.empty() && neighbours.front() == rank_in(comm);
  const Status created =
      creates ? checked(ops().create_segment(size, &address, &handle, &hold)) : Status();
  const Hold descriptor(std::exchange(hold, nullptr));
  if (creates && created) {
    std::uninitialized_default_construct_n(static_cast<UpdateMutex*>(address), neighbours.size());
  }
  require_of_all(created, comm);
  // The creator opens it too, and so keeps no descriptor.
  const auto handles = gather_all(handle, comm);
  const Status opened = neighbours.empty() ? Status() : when_descriptor_arrives([&] {
    return ops().open_segment(&handles[neighbours.front()], size, &address, &hold);
  });
  holds_.emplace_back(hold);
  require_of_all(opened, comm);
  for (size_t i = 0; i < neighbours.size(); ++i) {
    const Wanted& part = wanted[neighbours[i]];
    parts_[neighbours[i]] = {
        part.size != 0 || part.packed ? offset_by(address, offsets[i]) : nullptr,
        static_cast<UpdateMutex*>(address) + i};
  }
}

// Each part is on its own rank's GPU, but packed parts are all on the first rank's.
void Storage::map_device_parts(std::span<const Wanted> wanted, bool shared,
                               FunctionRef<Device*()> choose_device, MPI_Comm comm) {
  const int own = rank_in(comm);
  const auto owner_of = [&](int rank) { return wanted[rank].packed ? 0 : rank; };
  std::vector<size_t> sizes(wanted.size());
  for (int rank = 0; rank < std::ssize(wanted); ++rank) {
    if (wanted[rank].on_device) sizes[owner_of(rank)] += wanted[rank].size;
  }

  Device* device = nullptr;
  fi_xe_verbs_handle handle{};
  const auto allocate_own = [&] {
    if (!wanted[own].on_device) return;
    if (!gpus_present()) refuse(FI_EOPNOTSUPP, "this rank has no GPU for the window");
    device = choose_device();
    if (sizes[own] == 0) return;
    void* address = nullptr;
    require(checked(ops().allocate(device, sizes[own], &address)));
    device_memory_.reset(address);
    parts_[own].address = static_cast<std::byte*>(address);
    fi_xe_verbs_hold* hold = nullptr;
    if (shared) require(checked(ops().share(address, sizes[own], &handle, &hold)));
    holds_.emplace_back(hold);
  };
  require_of_all(attempt(allocate_own), comm);
  if (!shared) return;

  const auto handles = gather_all(handle, comm);
  const auto open_others = [&] {
    for (int rank = 0; rank < std::ssize(wanted); ++rank) {
      void* address = parts_[rank].address;
      fi_xe_verbs_hold* hold = nullptr;
      if (owner_of(rank) != rank) {
        address = offset_by(parts_[rank - 1].address, wanted[rank - 1].size);
      } else if (rank != own && sizes[rank] != 0) {
        require(when_descriptor_arrives(
            [&] { return ops().open(&handles[rank], sizes[rank], device, &address, &hold); }));
        holds_.emplace_back(hold);
      }
      parts_[rank].address = static_cast<std::byte*>(address);
    }
  };
  require_of_all(attempt(open_others), comm);
}

}  // namespace xe::glue
