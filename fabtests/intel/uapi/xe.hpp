// The interface of Linux's xe driver; see uapi/drm.hpp.
#pragma once

#include "uapi/drm.hpp"

namespace xe::intel::uapi::xe {

enum Command : uint8_t {
  kDeviceQuery = kDriverCommands,
  kGemCreate,
  kGemMmapOffset,
  kVmCreate,
  kVmDestroy,
  kVmBind,
  kExecQueueCreate,
  kExecQueueDestroy,
  kExecQueueGetProperty,
  kExec,
  kWaitUserFence,
  kObservation,
  kMadvise,
};

struct DeviceQuery {
  enum Kind : uint32_t {
    kEngines,
    kMemoryRegions,
    kConfig,
    kGtList,
    kHardwareConfig,
    kGtTopology,
    kEngineCycles,
  };
  uint64_t extensions;
  Kind query;
  uint32_t size;
  uint64_t data;
};

struct EngineInstance {
  enum Class : uint16_t { kRender = 0, kCopy = 1, kCompute = 4 };
  Class engine_class;
  uint16_t instance;
  uint16_t gt;
  uint16_t pad = 0;
};

struct Engine {
  EngineInstance instance;
  uint64_t reserved[3] = {};
};

struct MemoryRegion {
  enum Class : uint16_t { kSystem, kVram };
  Class memory_class;
  uint16_t instance;
  uint32_t min_page_size;
  uint64_t total_size;
  uint64_t used = 0;
  uint64_t cpu_visible_size = 0;
  uint64_t cpu_visible_used = 0;
  uint64_t reserved[6] = {};
};

struct Config {
  static constexpr uint64_t kHasVram = 1;
  uint64_t parameters = 5;
  uint64_t revision_and_device;
  uint64_t flags;
  uint64_t min_alignment;
  uint64_t address_bits;
  uint64_t max_queue_priority;
};

struct Gt {
  uint16_t type = 0;  // Not a media GT.
  uint16_t tile;
  uint16_t id;
  uint16_t pad[3] = {};
  uint32_t reference_clock;
  uint64_t near_regions;
  uint64_t far_regions;
  uint16_t ip_major;
  uint16_t ip_minor;
  uint16_t ip_revision = 0;
  uint16_t pad2 = 0;
  uint64_t reserved[7] = {};
};

struct TopologyMask {
  enum Type : uint16_t { kGeometryDss = 1, kComputeDss = 2, kL3Banks = 3, kSimd16EusPerDss = 5 };
  uint16_t gt;
  Type type;
  uint32_t bytes = sizeof(uint64_t);
  uint64_t mask;
};

struct EngineCycles {
  EngineInstance engine;
  int32_t clock;
  uint32_t width;
  uint64_t cycles;
  uint64_t cpu_timestamp;
  uint64_t cpu_delta;
};

struct GemCreate {
  static constexpr uint32_t kSystemPlacement = 1;
  uint64_t extensions;
  uint64_t size;
  uint32_t placement;  // A bit for each region's instance.
  uint32_t flags;
  uint32_t vm;  // If not zero, the object is private to that address space.
  uint32_t handle;
};

struct GemMmapOffset {
  static constexpr uint32_t kPciBarrier = 1;
  uint64_t extensions;
  uint32_t handle;
  uint32_t flags;
  uint64_t offset;
};

struct VmCreate {
  uint64_t extensions;
  uint32_t flags;
  uint32_t vm;
};

// Of an address space, or of a queue.
struct Destroy {
  uint32_t id;
};

struct BindOperation {
  enum Kind : uint32_t { kMap, kUnmap, kMapUserptr, kUnmapAll, kPrefetch };
  static constexpr uint32_t kReadOnly = 1 << 0;
  static constexpr uint32_t kDecompress = 1 << 7;
  uint64_t extensions;
  uint32_t handle;
  uint16_t pat_index;
  uint16_t pad;
  uint64_t offset;  // In the object, or a user pointer.
  uint64_t range;
  uint64_t address;
  Kind kind;
  uint32_t flags;
  uint32_t prefetch_region;
  uint32_t pad2;
  uint64_t reserved[3];
};

struct VmBind {
  uint64_t extensions;
  uint32_t vm;
  uint32_t queue;
  uint32_t pad;
  uint32_t operation_count;
  union {
    BindOperation only_operation;
    uint64_t operations;
  };
  uint32_t pad2;
  uint32_t sync_count;
  uint64_t syncs;
};

struct Sync {
  static constexpr uint32_t kUserFence = 2;
  uint64_t extensions;
  uint32_t type;
  uint32_t flags;
  uint64_t address;  // The CPU's for a bind, and the GPU's for a batch.
  uint64_t value;
  uint64_t reserved[2];
};

struct ExecQueueCreate {
  uint64_t extensions;
  uint16_t width;
  uint16_t placements;
  uint32_t vm;
  uint32_t flags;
  uint32_t queue;
};

struct ExecQueueGetProperty {
  static constexpr uint32_t kBan = 0;
  uint64_t extensions;
  uint32_t queue;
  uint32_t property;
  uint64_t value;
};

struct Exec {
  uint64_t extensions;
  uint32_t queue;
  uint32_t sync_count;
  uint64_t syncs;
  uint64_t address;
};

struct WaitUserFence {
  enum Comparison : uint16_t { kEqual, kNotEqual, kGreater, kAtLeast, kLess, kAtMost };
  uint64_t extensions;
  uint64_t address;
  Comparison comparison;
  uint16_t flags;
  uint32_t pad;
  uint64_t value;
  uint64_t mask;
  int64_t timeout_ns;  // Negative for none.
  uint32_t queue;
};

static_assert(sizeof(Engine) == 32 && sizeof(MemoryRegion) == 88 && sizeof(Gt) == 96 &&
              sizeof(BindOperation) == 80 && sizeof(Sync) == 48);

}  // namespace xe::intel::uapi::xe
