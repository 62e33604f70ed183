// The interface of mainline Linux's i915 driver; see uapi/drm.hpp.
#pragma once

#include "uapi/drm.hpp"

namespace xe::intel::uapi::i915 {

enum Command : uint8_t {
  kGetParam = kDriverCommands + 0x06,
  kGemCreate = kDriverCommands + 0x1b,
  kGemSetDomain = kDriverCommands + 0x1f,
  kGemMmapOffset = kDriverCommands + 0x24,
  kExecbuffer = kDriverCommands + 0x29,
  kGemWait = kDriverCommands + 0x2c,
  kContextCreate = kDriverCommands + 0x2d,
  kContextDestroy = kDriverCommands + 0x2e,
  kRegisterRead = kDriverCommands + 0x31,
  kGetResetStats = kDriverCommands + 0x32,
  kGemUserptr = kDriverCommands + 0x33,
  kContextGetParam = kDriverCommands + 0x34,
  kContextSetParam = kDriverCommands + 0x35,
  kQuery = kDriverCommands + 0x39,
  kVmCreate = kDriverCommands + 0x3a,
  kVmDestroy = kDriverCommands + 0x3b,
  kGemCreateExt = kDriverCommands + 0x3c,
};

struct GetParam {
  enum Name : int32_t {
    kChipsetId = 4,
    kRevision = 32,
    kSubsliceTotal = 33,
    kEuTotal = 34,
    kHasSoftpin = 37,
    kMmapVersion = 40,
    kHasScheduler = 41,
    kTimestampFrequency = 51,
  };
  Name name;
  int* value;
};

struct Query {
  uint32_t item_count;
  uint32_t flags;
  uint64_t items;
};

struct QueryItem {
  enum Kind : uint64_t { kTopology = 1, kEngines = 2, kMemoryRegions = 4 };
  Kind kind;
  int32_t length;  // Or a negative errno.
  uint32_t flags;
  uint64_t data;
};

// The masks of slices, subslices and EUs follow it.
struct Topology {
  uint16_t flags = 0;
  uint16_t slices;
  uint16_t subslices;
  uint16_t eus_per_subslice;
  uint16_t subslice_offset;
  uint16_t subslice_stride;
  uint16_t eu_offset;
  uint16_t eu_stride;
};

// Engines, or regions, follow it.
struct ListHeader {
  uint32_t count;
  uint32_t reserved[3] = {};
};

struct Engine {
  enum Class : uint16_t { kRender = 0, kCopy = 1, kCompute = 4 };
  Class engine_class;
  uint16_t instance = 0;
  uint32_t reserved[13] = {};
};

struct RegionName {
  enum Class : uint16_t { kSystem, kDevice };
  Class memory_class;
  uint16_t instance = 0;
};

struct MemoryRegion {
  RegionName name;
  uint32_t pad = 0;
  uint64_t size;
  uint64_t unallocated;
  uint64_t cpu_visible_size;
  uint64_t cpu_visible_unallocated;
  uint64_t reserved[6] = {};
};

struct GemCreate {
  uint64_t size;
  uint32_t handle;
  uint32_t flags;
  uint64_t extensions;  // Only with kGemCreateExt.
};

struct RegionsExtension {
  static constexpr uint32_t kName = 0;
  uint64_t next;
  uint32_t name;
  uint32_t reserved[6];
  uint32_t region_count;
  uint64_t regions;
};

struct GemUserptr {
  static constexpr uint32_t kReadOnly = 1;
  uint64_t pointer;
  uint64_t size;
  uint32_t flags;
  uint32_t handle;
};

struct GemMmapOffset {
  uint32_t handle;
  uint32_t pad;
  uint64_t offset;
};

struct GemWait {
  uint32_t handle;
  uint32_t flags;
  int64_t timeout_ns;  // Negative for none.
};

struct VmControl {
  uint64_t extensions;
  uint32_t flags;
  uint32_t vm;
};

// The start of the argument that creates or destroys one.
struct Context {
  uint32_t id;
};

struct ContextParam {
  enum Name : uint64_t { kAddressSpaceSize = 0x3, kSseu = 0x7 };
  uint32_t context;
  uint32_t size;
  Name name;
  uint64_t value;
};

struct ExecObject {
  uint32_t handle;
  uint32_t relocation_count;
  uint64_t relocations;
  uint64_t alignment;
  uint64_t address;
  uint64_t flags;
  uint64_t reserved[2];
};

struct Execbuffer {
  uint64_t objects;  // The last holds the batch.
  uint32_t object_count;
  uint32_t batch_offset;
  uint32_t batch_length;
  uint32_t unused[5];
  uint64_t flags;
  uint64_t context;
};

struct ResetStats {
  uint32_t context;
  uint32_t flags;
  uint32_t reset_count;
  uint32_t batches_active;
  uint32_t batches_pending;
};

struct RegisterRead {
  uint64_t offset;
  uint64_t value;
};

static_assert(sizeof(Engine) == 56 && sizeof(MemoryRegion) == 88 && sizeof(ExecObject) == 56 &&
              sizeof(RegionsExtension) == 48 && sizeof(Execbuffer) == 56);

}  // namespace xe::intel::uapi::i915
