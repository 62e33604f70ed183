#include "strategy/windows.hpp"

#include "request/deferred.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"
#include "strategy/device_window.hpp"
#include "strategy/direct.hpp"
#include "strategy/staging.hpp"

namespace xe::glue {
namespace {

constexpr bool kUsesProvider = kMpich;

constexpr const char* kOneSided = "a one-sided operation that MPI runs on the CPU";

struct Window {
  // Whether MPI hands the operation's contiguous origin to the provider.
  bool is_direct(const Target& target) const {
    return registered && target.rank != rank && is_plain(target.type);
  }

  int rank = 0;
  bool registered = false;
  std::unique_ptr<DeviceWindow> device;
};

std::shared_ptr<Window> window_of(MPI_Win win) {
  if (auto window = WindowAttribute<Window>::find(win)) return window;
  auto window = std::make_shared<Window>();
  MPI_Group group = MPI_GROUP_NULL;
  require(PMPI_Win_get_group(win, &group));
  PMPI_Group_rank(group, &window->rank);
  PMPI_Group_free(&group);
  int* flavor = nullptr;
  int found = 0;
  require(PMPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, static_cast<void*>(&flavor), &found));
  window->registered =
      kUsesProvider && (*flavor == MPI_WIN_FLAVOR_CREATE || *flavor == MPI_WIN_FLAVOR_ALLOCATE);
  return WindowAttribute<Window>::attach(win, window);
}

// Null where MPI will touch no memory: it refuses the call, or has nothing to do.
std::shared_ptr<Window> window_of(const Target& target) {
  if (target.win == MPI_WIN_NULL || target.rank < 0 || target.count <= 0 ||
      target.type == MPI_DATATYPE_NULL) {
    return nullptr;
  }
  auto window = window_of(target.win);
  return window->device && !window->device->has_rank(target.rank) ? nullptr : window;
}

struct Operands {
  const Buffer* origin = nullptr;
  const Buffer* result = nullptr;
  const Buffer* compare = nullptr;
};

// Does it now on a device window, leaving MPI an operation on nobody. Else stages device operands.
void access_indirectly(Call& call, Window& window, const Target& target, const Operands& operands,
                       MPI_Op op, bool atomic) {
  if (!window.device) {
    for (const Buffer* input : {operands.origin, operands.compare}) {
      if (input != nullptr) stage(call, *input, Access::read, kOneSided);
    }
    if (operands.result != nullptr) stage(call, *operands.result, Access::write, kOneSided);
    return defer(call, target.rank);
  }
  for (const Buffer* operand : {operands.origin, operands.result, operands.compare}) {
    if (operand != nullptr && !operand->plausible()) return;
  }
  const auto data_of = [](const Buffer* buffer) {
    return buffer != nullptr ? std::optional(buffer->data()) : std::nullopt;
  };
  window.device->perform({target.rank, target.place, Data(nullptr, target.count, target.type), op,
                          atomic, data_of(operands.origin), data_of(operands.result),
                          data_of(operands.compare)});
  target.rank = MPI_PROC_NULL;
}

void transfer(Call& call, const Buffer& own, const Target& target, Access access) {
  const auto window = window_of(target);
  if (!window) return;
  const bool puts = access == Access::read;
  if (window->is_direct(target) && (is_plain(own.type) || own.on_device())) {
    puts ? send_directly(call, own) : receive_directly(call, own, Arrival::whole);
  } else if (window->device) {
    return access_indirectly(call, *window, target, {puts ? &own : nullptr, puts ? nullptr : &own},
                             puts ? MPI_REPLACE : MPI_NO_OP, false);
  } else if ((window->registered && !call.is_blocking()) || own.on_device()) {
    // Host data too: over libfabric, MPICH 4.3 crashes if it has to pack for MPI_Rput or MPI_Rget.
    stage_packed(call, own, access, kOneSided);
  }
  defer(call, target.rank);
}

}  // namespace

int create_window(const char* name, void* base, MPI_Aint size, MPI_Aint unit, MPI_Comm comm,
                  MPI_Win* win, LibraryStep library) {
  if (comm == MPI_COMM_NULL || size < 0 || unit <= 0 || win == nullptr) return library();
  return guarded({name, Owner::of_comm(comm)}, [&] {
    if (is_inter(comm)) return library();
    const bool own_device = on_device(base, size, MPI_BYTE);
    Status usable = own_device ? direct_path() : Status();
    if (own_device && !kUsesProvider) {
      usable = fail(FI_EOPNOTSUPP, "windows of device memory need MPICH");
    }
    enum Need { kHost, kDevice, kRefused };
    int need = !usable ? kRefused : own_device ? kDevice : kHost;
    require(PMPI_Allreduce(MPI_IN_PLACE, &need, 1, MPI_INT, MPI_MAX, comm));
    require(usable);
    if (need == kRefused) refuse(FI_EOPNOTSUPP, "another rank's device memory was refused");
    require(library());
    if (need == kDevice) {
      window_of(*win)->device =
          std::make_unique<DeviceWindow>(base, DeviceWindow::Part{size, unit, own_device}, comm);
      ++device_window_count;
    }
    return MPI_SUCCESS;
  });
}

int free_window(MPI_Win* win) {
  if (*win == MPI_WIN_NULL || device_window_count == 0) return PMPI_Win_free(win);
  return guarded({"MPI_Win_free", Owner::of_win(*win)}, [&] {
    const auto window = WindowAttribute<Window>::find(*win);
    require(PMPI_Win_free(win));
    if (!window || !window->device) return MPI_SUCCESS;
    --device_window_count;
    return window->device->close();
  });
}

void put(Call& call, const Buffer& origin, const Target& target) {
  transfer(call, origin, target, Access::read);
}

void get(Call& call, const Buffer& result, const Target& target) {
  transfer(call, result, target, Access::write);
}

void accumulate(Call& call, const Buffer& origin, const std::optional<Buffer>& result,
                const Target& target, MPI_Op op) {
  const auto window = window_of(target);
  if (!window || op == MPI_OP_NULL) return;
  if (!window->device && is_supplied_half(target.type) && op != MPI_REPLACE && op != MPI_NO_OP) {
    refuse(EDOM, "this MPI cannot accumulate the glue's 16-bit types in a window of host memory");
  }
  access_indirectly(call, *window, target,
                    {op != MPI_NO_OP ? &origin : nullptr, result ? &*result : nullptr}, op, true);
}

void compare_and_swap(Call& call, const Buffer& origin, const Buffer& compare, const Buffer& result,
                      const Target& target) {
  if (const auto window = window_of(target)) {
    access_indirectly(call, *window, target, {&origin, &result, &compare}, MPI_REPLACE, true);
  }
}

}  // namespace xe::glue
