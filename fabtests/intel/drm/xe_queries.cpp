#include <cerrno>
#include <ctime>

#include "drm/queries.hpp"
#include "drm/reply.hpp"
#include "machine/machine.hpp"

namespace xe::intel {
namespace {

using namespace uapi::xe;

constexpr uint32_t kEusPerSubslice = 8;
constexpr uint32_t kVramPage = 64 * kKiB;

uint64_t low_bits(unsigned count) { return count < 64 ? (1ULL << count) - 1 : UINT64_MAX; }

// System memory is region 0, and each tile's own follows.
uint16_t region_of(uint16_t tile) { return 1 + tile; }

void add_config(Reply& reply, const Model& model) {
  reply.add(Config{.revision_and_device = uint64_t{model.revision} << 16 | model.device_id,
                   .flags = Config::kHasVram,
                   .min_alignment = model.xe2 ? kVramPage : kPage,
                   .address_bits = model.address_bits,
                   .max_queue_priority = 2});
}

void add_engines(Reply& reply, const Model& model) {
  std::vector<EngineInstance> engines;
  for (uint16_t tile = 0; tile < machine().tiles; ++tile) {
    if (model.renders) engines.push_back({EngineInstance::kRender, 0, tile});
    for (uint16_t index = 0; index < model.copy_engines; ++index) {
      engines.push_back({EngineInstance::kCopy, index, tile});
    }
    engines.push_back({EngineInstance::kCompute, 0, tile});
  }
  reply.add<uint64_t>(engines.size());
  for (const EngineInstance& engine : engines) reply.add(Engine{engine});
}

void add_regions(Reply& reply, const Model& model) {
  reply.add<uint64_t>(1 + machine().tiles);
  reply.add(MemoryRegion{MemoryRegion::kSystem, 0, kPage, kSystemMemory});
  for (uint16_t tile = 0; tile < machine().tiles; ++tile) {
    reply.add(MemoryRegion{.memory_class = MemoryRegion::kVram,
                           .instance = region_of(tile),
                           .min_page_size = kVramPage,
                           .total_size = model.memory,
                           .cpu_visible_size = machine().bar});
  }
}

void add_gts(Reply& reply, const Model& model) {
  reply.add<uint64_t>(machine().tiles);
  for (uint16_t tile = 0; tile < machine().tiles; ++tile) {
    const uint64_t near = 1ULL << region_of(tile);
    reply.add(Gt{.tile = tile,
                 .id = tile,
                 .reference_clock = kTimestampHertz,
                 .near_regions = near,
                 .far_regions = low_bits(1 + machine().tiles) & ~near,
                 .ip_major = static_cast<uint16_t>(model.xe2 ? 20 : 0),
                 .ip_minor = static_cast<uint16_t>(model.xe2 ? 1 : 0)});
  }
}

// The firmware's table: a key, a length in words and a value, for each entry.
void add_hardware_config(Reply& reply, const Model& model) {
  enum Key : uint32_t {
    kPadding = 0,
    kSlices = 1,
    kSubslices = 2,
    kEus = 3,
    kMemoryChannels = 10,
    kMemoryType = 11,
    kThreadsPerEu = 15,
    kComputeEngines = 23,
    kCopyEngines = 24,
    kContextSaveMiB = 62,
    kL3BankKiB = 64,
    kLocalMemoryKiB = 65,
  };
  enum MemoryType : uint32_t { kHbm2e = 3, kGddr6 = 4 };
  const std::pair<Key, uint32_t> entries[] = {{kSlices, model.slices},
                                              {kSubslices, model.subslices},
                                              {kEus, kEusPerSubslice},
                                              {kMemoryChannels, 8},
                                              {kMemoryType, model.xe2 ? kGddr6 : kHbm2e},
                                              {kThreadsPerEu, 8},
                                              {kComputeEngines, 1},
                                              {kCopyEngines, 4},
                                              {kContextSaveMiB, 64},
                                              {kL3BankKiB, 512},
                                              {kLocalMemoryKiB, 128},
                                              {kPadding, 0}};
  for (const auto& [key, value] : entries) reply.add<uint32_t[3]>({key, 1, value});
}

void add_topology(Reply& reply, const Model& model) {
  constexpr unsigned kL3Banks = 24;
  for (uint16_t tile = 0; tile < machine().tiles; ++tile) {
    const auto add = [&](TopologyMask::Type type, unsigned count) {
      reply.add(TopologyMask{.gt = tile, .type = type, .mask = low_bits(count)});
    };
    add(TopologyMask::kGeometryDss, model.renders ? model.subslices : 0);
    add(TopologyMask::kComputeDss, model.subslices);
    add(TopologyMask::kL3Banks, kL3Banks);
    add(TopologyMask::kSimd16EusPerDss, kEusPerSubslice);
  }
}

void add_cycles(Reply& reply) {
  reply.add(EngineCycles{.engine = {},
                         .clock = CLOCK_MONOTONIC,
                         .width = 64,
                         .cycles = timestamp(),
                         .cpu_timestamp = nanoseconds_now(),
                         .cpu_delta = 0});
}

void compose(Reply& reply, DeviceQuery::Kind kind, const Model& model) {
  switch (kind) {
    case DeviceQuery::kEngines:
      return add_engines(reply, model);
    case DeviceQuery::kMemoryRegions:
      return add_regions(reply, model);
    case DeviceQuery::kConfig:
      return add_config(reply, model);
    case DeviceQuery::kGtList:
      return add_gts(reply, model);
    case DeviceQuery::kHardwareConfig:
      return add_hardware_config(reply, model);
    case DeviceQuery::kGtTopology:
      return add_topology(reply, model);
    case DeviceQuery::kEngineCycles:
      return add_cycles(reply);
  }
  throw Errno{EINVAL};
}

}  // namespace

void answer(DeviceQuery& query) {
  Reply reply;
  compose(reply, query.query, machine().model);
  require(query.size == 0 || query.size == reply.size(), EINVAL);
  if (query.size != 0) reply.copy_to(query.data);
  query.size = reply.size();
}

}  // namespace xe::intel
