// Implements fi_xe_verbs_process_ops, through which the MPI glue and applications use the gpu
// layer.
#include <rdma/fi_ext_xe_verbs.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "common/bytes.hpp"
#include "fi/glue_ops.hpp"
#include "fi/last_error.hpp"
#include "gpu/application_list.hpp"
#include "gpu/background_launch.hpp"
#include "gpu/buffer.hpp"
#include "gpu/copy.hpp"
#include "gpu/device.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/kernel.hpp"
#include "gpu/postponed_frees.hpp"
#include "gpu/query_pointer.hpp"
#include "gpu/revocation.hpp"
#include "gpu/share.hpp"
#include "util/counters.hpp"
#include "util/exceptions.hpp"
#include "util/process.hpp"

struct fi_xe_verbs_hold {
  std::shared_ptr<const void> held;
};

namespace xe::fi {
namespace {

// Past this size a copy engine beats stores through a mapping.
constexpr size_t kMaxMappedWrite = 8 * kKiB;

static_assert(sizeof(fi_xe_verbs_handle) == sizeof(gpu::SharedHandle));
static_assert(static_cast<int>(gpu::Kind::host_usm) == FI_XE_VERBS_HOST_USM &&
              static_cast<int>(gpu::Kind::shared_usm) == FI_XE_VERBS_SHARED_USM &&
              static_cast<int>(gpu::Kind::device) == FI_XE_VERBS_DEVICE);

gpu::Device* inside(fi_xe_verbs_device* device) { return reinterpret_cast<gpu::Device*>(device); }
fi_xe_verbs_device* outside(gpu::Device* device) {
  return reinterpret_cast<fi_xe_verbs_device*>(device);
}

gpu::SharedHandle inside(const fi_xe_verbs_handle* handle) {
  gpu::SharedHandle copy;
  std::memcpy(copy.bytes.data(), handle->bytes, sizeof handle->bytes);
  return copy;
}

Status give(std::shared_ptr<const void> held, fi_xe_verbs_hold** hold) {
  *hold = new fi_xe_verbs_hold{std::move(held)};
  return {};
}

Status give(Result<std::unique_ptr<gpu::Work>> started, fi_xe_verbs_work** work) {
  if (!started) return fail(started);
  *work = reinterpret_cast<fi_xe_verbs_work*>(started->release());
  return {};
}

int read_counter(const char* name, uint64_t* value) {
  return run_op([&]() -> Status {
    const auto counter = counter_named(name);
    if (!counter) return fail(FI_ENOENT, "there is no counter named {}", name);
    *value = xe::read_counter(*counter);
    return {};
  });
}

int admit_staging(uint64_t bytes, const char* reason) {
  return run_op([&] { return xe::admit_staging(bytes, reason); });
}

uint64_t node_id() {
  return catch_to_errno([] { return xe::node_id(); });
}

int device_count() {
  return std::max(0, catch_to_errno([] { return static_cast<int>(gpu::devices().size()); }));
}

fi_xe_verbs_device* device_at(int index) {
  return index >= 0 && index < device_count() ? outside(gpu::devices()[index]) : nullptr;
}

int device_has_fp64(fi_xe_verbs_device* device) {
  return device != nullptr && inside(device)->info().fp64;
}

fi_xe_verbs_device* device_of_handle(void* handle) {
  return device_count() > 0 ? outside(gpu::device_of_handle(handle)) : nullptr;
}

int classify(const void* address, fi_xe_verbs_pointer* pointer) {
  return run_op([&]() -> Status {
    const auto found = gpu::classify(address);
    if (!found) return fail(found);
    *pointer = {static_cast<fi_xe_verbs_kind>(found->kind), outside(found->device)};
    return {};
  });
}

struct Allocations {
  std::mutex mutex;
  std::map<const void*, gpu::Buffer> buffers;
};

Allocations& allocations() {
  static Allocations& instance = *new Allocations;
  return instance;
}

Status keep(const Result<gpu::Buffer>& buffer, void** address) {
  if (!buffer) return fail(buffer);
  const std::lock_guard lock(allocations().mutex);
  allocations().buffers.emplace((*buffer)->address, *buffer);
  *address = (*buffer)->address;
  return {};
}

int allocate(fi_xe_verbs_device* device, size_t size, void** address) {
  return run_op([&] {
    size = std::max<size_t>(size, 1);
    return keep(device != nullptr ? gpu::allocate_exportable(*inside(device), size)
                                  : gpu::allocate_pinned(size),
                address);
  });
}

int allocate_host_usm(fi_xe_verbs_device* device, size_t size, void** address) {
  return run_op([&]() -> Status {
    if (device == nullptr) return fail(FI_EINVAL, "host USM needs a device whose kernels use it");
    return keep(gpu::allocate_host_usm(inside(device)->driver(), std::max<size_t>(size, 1)),
                address);
  });
}

int free(void* address) {
  return run_op([&]() -> Status {
    std::unique_lock lock(allocations().mutex);
    auto freed = allocations().buffers.extract(address);
    lock.unlock();
    if (!freed) return fail(FI_ENOENT, "{} did not come from allocate", address);
    freed = {};
    gpu::await_revocations();
    return {};
  });
}

int release_freed(const void* address, size_t size) {
  return run_op([&] {
    gpu::release_freed(address, size);
    return Status();
  });
}

int map(const void* address, size_t size, void** alias, fi_xe_verbs_hold** hold) {
  return run_op([&]() -> Status {
    auto memory = gpu::query_pointer(address, std::max<size_t>(size, 1));
    if (!memory) return fail(memory);
    const auto mapped = gpu::map_alias(*memory);
    if (!mapped) return fail(mapped);
    *alias = *mapped;
    return give(std::move(memory->allocation), hold);
  });
}

int share(const void* address, size_t size, fi_xe_verbs_handle* handle, fi_xe_verbs_hold** hold) {
  return run_op([&]() -> Status {
    auto memory = gpu::query_pointer(address, std::max<size_t>(size, 1));
    if (!memory) return fail(memory);
    const auto shared = gpu::share(*memory);
    if (!shared) return fail(shared);
    std::memcpy(handle->bytes, shared->bytes.data(), sizeof handle->bytes);
    return give(std::move(memory->allocation), hold);
  });
}

int open(const fi_xe_verbs_handle* handle, size_t size, fi_xe_verbs_device* device, void** address,
         fi_xe_verbs_hold** hold) {
  return run_op([&]() -> Status {
    auto memory = gpu::open_shared(inside(handle), size, inside(device));
    if (!memory) return fail(memory);
    *address = memory->address;
    return give(std::move(memory->allocation), hold);
  });
}

int create_segment(size_t size, void** address, fi_xe_verbs_handle* handle,
                   fi_xe_verbs_hold** hold) {
  return run_op([&]() -> Status {
    auto segment = gpu::create_shared_segment(std::max<size_t>(size, 1));
    if (!segment) return fail(segment);
    std::memcpy(handle->bytes, segment->handle.bytes.data(), sizeof handle->bytes);
    *address = segment->memory->address;
    return give(std::move(segment->memory), hold);
  });
}

int open_segment(const fi_xe_verbs_handle* handle, size_t size, void** address,
                 fi_xe_verbs_hold** hold) {
  return run_op([&]() -> Status {
    auto memory = gpu::open_shared_segment(inside(handle), std::max<size_t>(size, 1));
    if (!memory) return fail(memory);
    *address = (*memory)->address;
    return give(std::move(*memory), hold);
  });
}

// Copies with the CPU where that is possible and faster. Returns whether it did.
bool copy_at_once(const gpu::Span& to, const gpu::Span& from) {
  if (to.on_host() && from.on_host()) {
    if (from.size != 0) std::memmove(to.address, from.address, from.size);
    return true;
  }
  if (from.on_host()) return to.size <= kMaxMappedWrite && gpu::write_mapped(to, from.address);
  return to.on_host() && from.size <= gpu::kMaxMappedRead && gpu::read_mapped(to.address, from);
}

int copy(void* to, const void* from, size_t size, fi_xe_verbs_work** work) {
  return run_op([&]() -> Status {
    *work = nullptr;
    const auto target = gpu::query_pointer(to, size);
    if (!target) return fail(target);
    const auto source = gpu::query_pointer(from, size);
    if (!source) return fail(source);
    if (copy_at_once(*target, *source)) return {};
    return give(gpu::start_copy(*target, *source), work);
  });
}

int launch(fi_xe_verbs_device* device, const fi_xe_verbs_launch* launch, fi_xe_verbs_work** work) {
  return run_op([&]() -> Status {
    *work = nullptr;
    if (device == nullptr || launch->spirv == nullptr || launch->kernel == nullptr ||
        launch->group_size == 0 || launch->group_count == 0) {
      return fail(FI_EINVAL, "a launch needs a device, a module, a kernel and one work-item");
    }
    if (auto* list = gpu::list_for_launches) return list->launch(*inside(device), *launch);
    // A launch blocks while the engine's ring is full, and the caller may be the one who must end
    // the wait at the head of that ring.
    if (gpu::has_list_wait()) {
      return give(gpu::start_kernel_in_background(*inside(device), *launch), work);
    }
    return give(gpu::start_kernel(*inside(device), *launch), work);
  });
}

int test(fi_xe_verbs_work* work) {
  if (work == nullptr) return 0;
  std::unique_ptr<gpu::Work> owned(reinterpret_cast<gpu::Work*>(work));
  bool running = false;
  const int result = run_op([&] { return owned->done().map([&](bool done) { running = !done; }); });
  if (!running) return result;
  [[maybe_unused]] const gpu::Work* still_the_callers = owned.release();
  return -FI_EAGAIN;
}

constexpr fi_xe_verbs_process_ops kProcessOps{
    .size = sizeof(fi_xe_verbs_process_ops),
    .last_error = []() -> const char* { return last_cause.data(); },
    .read_counter = read_counter,
    .admit_staging = admit_staging,
    .endpoint_count = [] { return open_endpoints.load(); },
    .node_id = node_id,
    .device_count = device_count,
    .device_at = device_at,
    .device_has_fp64 = device_has_fp64,
    .classify = classify,
    .device_of_handle = device_of_handle,
    .allocate = allocate,
    .free = free,
    .map = map,
    .flush = gpu::flush_mapped,
    .share = share,
    .open = open,
    .create_segment = create_segment,
    .open_segment = open_segment,
    .release = [](fi_xe_verbs_hold* hold) { delete hold; },
    .copy = copy,
    .launch = launch,
    .test = test,
    .allocate_host_usm = allocate_host_usm,
    .release_freed = release_freed,
    .glue = &kGlueOps,
};

}  // namespace
}  // namespace xe::fi

extern "C" [[gnu::visibility("default")]] const fi_xe_verbs_process_ops*
fi_xe_verbs_get_process_ops() {
  return &xe::fi::kProcessOps;
}
