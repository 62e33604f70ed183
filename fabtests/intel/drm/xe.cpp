// The xe driver: explicit binds, and user fences for completion.
#include <algorithm>

#include "core/settings.hpp"
#include "drm/queries.hpp"
#include "drm/render_node.hpp"
#include "gpu/activity.hpp"
#include "gpu/queue.hpp"
#include "machine/machine.hpp"
#include "memory/pinning.hpp"

namespace xe::intel {
namespace {

using namespace uapi::xe;

// On Xe2 it is a binding, not its object, that is compressed: by an entry of the page attribute
// table.
bool compresses(uint16_t pat_index) {
  constexpr uint16_t kCompressing[] = {9, 10, 11, 12, 14, 15, 21, 25, 29};
  return machine().model.xe2 && std::ranges::count(kCompressing, pat_index) != 0;
}

std::vector<UserFence> fences_of(uint64_t syncs, uint32_t count) {
  std::vector<UserFence> fences;
  for (const Sync& sync : std::span(pointer_from<const Sync>(syncs), count)) {
    require(sync.type == Sync::kUserFence, EOPNOTSUPP);
    fences.push_back({sync.address, sync.value});
  }
  return fences;
}

bool is_signalled(const WaitUserFence& wait) {
  const uint64_t found = std::atomic_ref(*pointer_from<uint64_t>(wait.address)) & wait.mask;
  const auto order = found <=> (wait.value & wait.mask);
  switch (wait.comparison) {
    case WaitUserFence::kEqual:
      return std::is_eq(order);
    case WaitUserFence::kNotEqual:
      return std::is_neq(order);
    case WaitUserFence::kGreater:
      return std::is_gt(order);
    case WaitUserFence::kAtLeast:
      return std::is_gteq(order);
    case WaitUserFence::kLess:
      return std::is_lt(order);
    case WaitUserFence::kAtMost:
      return std::is_lteq(order);
  }
  throw Errno{EINVAL};
}

class XeNode : public RenderNode {
 public:
  using RenderNode::RenderNode;

 private:
  void driver_ioctl(uint8_t command, void* argument, Lock& held) override {
    switch (command) {
      case kDeviceQuery:
        return answer(as<DeviceQuery>(argument));
      case kGemCreate:
        return create_object(as<GemCreate>(argument));
      case kGemMmapOffset:
        return tell_offset(as<GemMmapOffset>(argument));
      case kVmCreate:
        as<VmCreate>(argument).vm = spaces_.add(std::make_shared<AddressSpace>());
        return;
      case kVmDestroy:
        spaces_.take(as<Destroy>(argument).id);
        return;
      case kVmBind:
        return bind(as<VmBind>(argument));
      case kExecQueueCreate:
        return create_queue(as<ExecQueueCreate>(argument));
      case kExecQueueDestroy:
        return queues_.take(as<Destroy>(argument).id)->stop();
      case kExecQueueGetProperty:
        return tell_ban(as<ExecQueueGetProperty>(argument));
      case kExec:
        return execute(as<Exec>(argument));
      case kWaitUserFence:
        return wait(as<WaitUserFence>(argument), held);
      case kMadvise:
        return;
      default:
        throw Errno{EINVAL};
    }
  }

  void create_object(GemCreate& request) {
    require(request.size != 0 && request.size % kPage == 0, EINVAL);
    require(request.placement != 0 && request.placement >> (1 + machine().tiles) == 0, EINVAL);
    const bool in_vram = request.placement != GemCreate::kSystemPlacement;
    const auto object = BufferObject::create(card(), request.size, in_vram);
    object->exportable = request.vm == 0;
    request.handle = objects_.add(object);
  }

  void tell_offset(GemMmapOffset& request) const {
    if (request.flags == GemMmapOffset::kPciBarrier) {
      require(request.handle == 0, EINVAL);
    } else {
      objects_.at(request.handle);
    }
    request.offset = mmap_offset(request.handle);
  }

  void bind(const VmBind& request) {
    AddressSpace& space = *spaces_.at(request.vm, EINVAL);
    const auto fences = fences_of(request.syncs, request.sync_count);
    const BindOperation* const first = request.operation_count == 1
                                           ? &request.only_operation
                                           : pointer_from<const BindOperation>(request.operations);
    for (const auto& operation : std::span(first, request.operation_count)) apply(space, operation);
    for (const UserFence& fence : fences) {
      std::atomic_ref(*pointer_from<uint64_t>(fence.address)).store(fence.value);
    }
  }

  void apply(AddressSpace& space, const BindOperation& operation) const {
    require(operation.range != 0, EINVAL);
    require((operation.address | operation.range | operation.offset) % kPage == 0, EINVAL);
    switch (operation.kind) {
      case BindOperation::kMap:
        return map_object(space, operation);
      case BindOperation::kMapUserptr:
        return map_user_pages(space, operation);
      case BindOperation::kUnmap:
        return space.unbind(operation.address, operation.range);
      case BindOperation::kPrefetch:
        return;
      default:
        throw Errno{EINVAL};
    }
  }

  void map_object(AddressSpace& space, const BindOperation& operation) const {
    // The driver learns at its start whether the kernel knows this flag.
    const bool decompress = (operation.flags & BindOperation::kDecompress) != 0;
    require(!decompress || sim::settings().decompression, EINVAL);
    const auto& object = objects_.at(operation.handle);
    require(operation.range <= object->size && operation.offset <= object->size - operation.range,
            EINVAL);
    const Binding binding{object, object->bytes.get() + operation.offset, operation.range,
                          compresses(operation.pat_index)};
    const auto old = space.find(operation.address);
    if (decompress && old && old->compressed) recode(binding.bytes, binding.bytes, binding.size);
    space.bind(operation.address, binding);
  }

  static void map_user_pages(AddressSpace& space, const BindOperation& operation) {
    const bool for_writing = (operation.flags & BindOperation::kReadOnly) == 0;
    require(can_pin(getpid(), operation.offset, operation.range, for_writing), EFAULT);
    const auto pages = BufferObject::of_user_pages(operation.offset, operation.range);
    space.bind(operation.address, {pages, pages->bytes.get(), pages->size});
  }

  void create_queue(ExecQueueCreate& request) {
    request.queue = queues_.add(std::make_shared<Queue>(spaces_.at(request.vm)));
  }

  void tell_ban(ExecQueueGetProperty& request) const {
    require(request.property == ExecQueueGetProperty::kBan, EINVAL);
    request.value = queues_.at(request.queue)->banned() ? 1 : 0;
  }

  void execute(const Exec& request) const {
    Queue& queue = *queues_.at(request.queue);
    require(!queue.banned(), ECANCELED);
    queue.submit(request.address, fences_of(request.syncs, request.sync_count));
  }

  void wait(const WaitUserFence& request, Lock& held) const {
    const auto queue = request.queue != 0 ? queues_.at(request.queue) : nullptr;
    held.unlock();
    const auto is_over = [&] {
      if (is_signalled(request)) return true;
      require(!queue || !queue->banned(), EIO);
      return false;
    };
    require(sleep_until(is_over, request.timeout_ns), ETIME);
  }

  IdTable<AddressSpace> spaces_;
  IdTable<Queue> queues_;
};

}  // namespace

std::unique_ptr<RenderNode> open_xe(unsigned card) { return std::make_unique<XeNode>(card); }

}  // namespace xe::intel
