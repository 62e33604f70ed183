// Mainline's i915 driver: each execbuffer lists its objects, with the addresses that they must
// have.
#include <algorithm>

#include "drm/queries.hpp"
#include "drm/render_node.hpp"
#include "gpu/activity.hpp"
#include "gpu/queue.hpp"
#include "machine/machine.hpp"
#include "memory/pinning.hpp"

namespace xe::intel {
namespace {

using namespace uapi::i915;

bool asks_for_device_memory(const GemCreate& request) {
  for (uint64_t next = request.extensions; next != 0;) {
    const auto& extension = *pointer_from<const RegionsExtension>(next);
    if (extension.name == RegionsExtension::kName && extension.region_count != 0) {
      return pointer_from<const RegionName>(extension.regions)->memory_class == RegionName::kDevice;
    }
    next = extension.next;
  }
  return false;
}

void tell_parameter(ContextParam& request) {
  require(request.name != ContextParam::kSseu, ENODEV);
  const uint64_t all_addresses = 1ULL << machine().model.address_bits;
  request.value = request.name == ContextParam::kAddressSpaceSize ? all_addresses : 1;
}

class I915Node : public RenderNode {
 public:
  using RenderNode::RenderNode;

 private:
  // What execbuffers have done with a handle.
  struct Use {
    std::optional<uint64_t> address;
    std::shared_ptr<BufferObject> object;
    bool read_only = false;
    std::map<std::shared_ptr<Queue>, uint64_t> last_batches;
  };

  void driver_ioctl(uint8_t command, void* argument, Lock& held) override {
    switch (command) {
      case kGetParam:
        return answer(as<GetParam>(argument));
      case kQuery:
        return answer(as<Query>(argument));
      case kGemCreate:
        return create_object(as<GemCreate>(argument), false);
      case kGemCreateExt:
        return create_object(as<GemCreate>(argument),
                             asks_for_device_memory(as<GemCreate>(argument)));
      case kGemUserptr:
        return adopt_user_pages(as<GemUserptr>(argument));
      case kGemMmapOffset:
        return tell_offset(as<GemMmapOffset>(argument));
      case kGemWait:
        return wait(as<GemWait>(argument), held);
      case kVmCreate:  // A card has one tile, for which the driver makes one address space.
        as<VmControl>(argument).vm = 1;
        return;
      case kContextCreate:
        as<Context>(argument).id = queues_.add(std::make_shared<Queue>(space_));
        return;
      case kContextDestroy:
        return queues_.take(as<Context>(argument).id)->stop();
      case kContextGetParam:
        return tell_parameter(as<ContextParam>(argument));
      case kExecbuffer:
        return execute(as<Execbuffer>(argument));
      case kGetResetStats:
        return tell_resets(as<ResetStats>(argument));
      case kRegisterRead:
        as<RegisterRead>(argument).value = timestamp();
        return;
      case kContextSetParam:
      case kGemSetDomain:
      case kVmDestroy:
        return;
      default:
        throw Errno{EINVAL};
    }
  }

  void handle_closed(uint32_t handle) override {
    const auto use = uses_.extract(handle);
    if (use) evict(use.mapped());
  }

  void create_object(GemCreate& request, bool in_vram) {
    require(request.size != 0, EINVAL);
    request.size = sim::round_up(request.size, in_vram ? 64 * kKiB : kPage);
    request.handle = objects_.add(BufferObject::create(card(), request.size, in_vram));
  }

  void adopt_user_pages(GemUserptr& request) {
    request.handle = objects_.add(BufferObject::of_user_pages(request.pointer, request.size));
    uses_[request.handle].read_only = (request.flags & GemUserptr::kReadOnly) != 0;
  }

  void tell_offset(GemMmapOffset& request) const {
    require(static_cast<bool>(objects_.at(request.handle)->file), ENODEV);
    request.offset = mmap_offset(request.handle);
  }

  void tell_resets(ResetStats& request) const {
    request.batches_active = queues_.at(request.context)->banned() ? 1 : 0;
    request.batches_pending = 0;
  }

  // Another object may have taken the address since.
  bool is_bound(const Use& use) const {
    const auto binding = use.address ? space_->find(*use.address) : std::nullopt;
    return binding && binding->object == use.object && binding->size == use.object->size;
  }

  void evict(const Use& use) const {
    if (use.address && is_bound(use)) space_->unbind(*use.address, use.object->size);
  }

  void make_resident(const ExecObject& entry) {
    const auto& object = objects_.at(entry.handle);
    Use& use = uses_[entry.handle];
    if (use.address == entry.address && is_bound(use)) return;
    const uint64_t first = address_of(object->bytes.get());
    require(object->file || can_pin(getpid(), first, object->size, !use.read_only), EFAULT);
    evict(use);
    space_->bind(entry.address, {object, object->bytes.get(), object->size});
    use.object = object;
    use.address = entry.address;
  }

  void execute(const Execbuffer& request) {
    const auto& queue = queues_.at(request.context);
    require(!queue->banned(), EIO);
    const std::span entries(pointer_from<const ExecObject>(request.objects), request.object_count);
    require(!entries.empty(), EINVAL);
    for (const ExecObject& entry : entries) make_resident(entry);
    const uint64_t batch = queue->submit(entries.back().address + request.batch_offset, {});
    for (const ExecObject& entry : entries) uses_[entry.handle].last_batches[queue] = batch;
  }

  void wait(const GemWait& request, Lock& held) {
    objects_.at(request.handle);
    const auto batches = uses_[request.handle].last_batches;
    held.unlock();
    const auto is_idle = [&] {
      return std::ranges::all_of(
          batches, [](const auto& batch) { return batch.first->has_finished(batch.second); });
    };
    require(sleep_until(is_idle, request.timeout_ns), ETIME);
  }

  std::shared_ptr<AddressSpace> space_ = std::make_shared<AddressSpace>();
  IdTable<Queue> queues_;
  std::map<uint32_t, Use> uses_;
};

}  // namespace

std::unique_ptr<RenderNode> open_i915(unsigned card) { return std::make_unique<I915Node>(card); }

}  // namespace xe::intel
