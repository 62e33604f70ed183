#include <cerrno>
#include <span>

#include "drm/queries.hpp"
#include "drm/reply.hpp"
#include "machine/machine.hpp"

namespace xe::intel {
namespace {

using namespace uapi::i915;

constexpr uint16_t kEusPerSubslice = 16;

// One slice, in which every subslice and every EU is present.
void add_topology(Reply& reply, const Model& model) {
  const uint16_t subslice_bytes = model.subslices / 8;
  const uint16_t eu_bytes = kEusPerSubslice / 8;
  reply.add(Topology{.slices = 1,
                     .subslices = static_cast<uint16_t>(model.subslices),
                     .eus_per_subslice = kEusPerSubslice,
                     .subslice_offset = 1,
                     .subslice_stride = subslice_bytes,
                     .eu_offset = static_cast<uint16_t>(1 + subslice_bytes),
                     .eu_stride = eu_bytes});
  reply.add<uint8_t>(1);
  for (size_t i = 0; i < subslice_bytes + model.subslices * eu_bytes; ++i) reply.add<uint8_t>(0xff);
}

void add_engines(Reply& reply) {
  const auto classes = {Engine::kRender, Engine::kCopy, Engine::kCompute};
  reply.add(ListHeader{static_cast<uint32_t>(classes.size())});
  for (const Engine::Class engine_class : classes) reply.add(Engine{engine_class});
}

void add_regions(Reply& reply, const Model& model) {
  const auto add = [&](RegionName::Class memory_class, uint64_t size, uint64_t visible) {
    reply.add(MemoryRegion{.name = {memory_class},
                           .size = size,
                           .unallocated = size,
                           .cpu_visible_size = visible,
                           .cpu_visible_unallocated = visible});
  };
  reply.add(ListHeader{2});
  add(RegionName::kSystem, kSystemMemory, kSystemMemory);
  add(RegionName::kDevice, model.memory, machine().bar);
}

int value_of(GetParam::Name name, const Model& model) {
  constexpr int kWithPrioritiesAndPreemption = 7;
  constexpr int kWithMmapOffset = 4;
  switch (name) {
    case GetParam::kChipsetId:
      return model.device_id;
    case GetParam::kRevision:
      return model.revision;
    case GetParam::kSubsliceTotal:
      return model.subslices;
    case GetParam::kEuTotal:
      return model.subslices * kEusPerSubslice;
    case GetParam::kHasSoftpin:
      return 1;
    case GetParam::kMmapVersion:
      return kWithMmapOffset;
    case GetParam::kHasScheduler:
      return kWithPrioritiesAndPreemption;
    case GetParam::kTimestampFrequency:
      return kTimestampHertz;
  }
  throw Errno{EINVAL};
}

}  // namespace

void answer(const Query& query) {
  for (QueryItem& item : std::span(pointer_from<QueryItem>(query.items), query.item_count)) {
    Reply reply;
    if (item.kind == QueryItem::kTopology) add_topology(reply, machine().model);
    if (item.kind == QueryItem::kEngines) add_engines(reply);
    if (item.kind == QueryItem::kMemoryRegions) add_regions(reply, machine().model);
    const auto size = static_cast<int32_t>(reply.size());
    const bool valid = size != 0 && (item.length == 0 || item.length >= size);
    if (valid && item.length != 0) reply.copy_to(item.data);
    item.length = valid ? size : -EINVAL;
  }
}

void answer(const GetParam& query) { *query.value = value_of(query.name, machine().model); }

}  // namespace xe::intel
