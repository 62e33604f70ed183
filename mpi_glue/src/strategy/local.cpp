#include "strategy/local.hpp"

#include <array>
#include <charconv>

#include "data/combine.hpp"
#include "data/reduction.hpp"
#include "data/scratch.hpp"
#include "runtime/half_types.hpp"
#include "runtime/info.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"
#include "strategy/pipeline.hpp"

namespace xe::glue {
namespace {

void require_room(const PackedBuffer& packed, MPI_Count bytes) {
  if (bytes > packed.size - packed.position[0]) {
    refuse(FI_EINVAL, "{} bytes do not fit at position {} of a packed buffer of {}", bytes,
           packed.position[0], packed.size);
  }
}

bool involves_device(const Buffer& buffer, const PackedBuffer& packed) {
  if (!buffer.plausible() || packed.position[0] < 0 || packed.address.get() == nullptr)
    return false;
  return buffer.on_device() || on_device(packed.address.get(), {{0, packed.size, MPI_BYTE}});
}

// The data's packed form on a device, where a kernel can take it. It may be the data itself.
Scratch operand_on(Device* device, const Data& data, kernels::Type type) {
  if (data.is_contiguous() && data.device() == device && is_aligned(data.begin(), type)) {
    return {data.span(), nullptr};
  }
  Scratch packed = scratch_on(device, data.bytes());
  pack(data, packed);
  return packed;
}

Device* chosen_device(MPI_Info info) {
  const std::string text = info_value(info, "xe_device").value_or("0");
  int index = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, index).ptr != end || index < 0 ||
      index >= ops().device_count()) {
    refuse(FI_EINVAL, "xe_device is \"{}\"; it takes 0 to {}", text, ops().device_count() - 1);
  }
  return ops().device_at(index);
}

}  // namespace

void reduce_local(Call& call, const Reduced& arguments) {
  const Buffer in{arguments.input, arguments.counts, arguments.type};
  const Buffer in_out{arguments.output, arguments.counts, arguments.type};
  MPI_Op& op = arguments.op;
  const auto reduction = reduction_of(op, in.type);
  if (reduction && in.plausible() && in_out.plausible() && in.address.get() != MPI_IN_PLACE &&
      in_out.address.get() != MPI_IN_PLACE && in.address.get() != in_out.address.get() &&
      (in.on_device() || in_out.on_device())) {
    const Data left = in.data();
    const Data right = in_out.data();
    Device* device = right.device() != nullptr ? right.device() : left.device();
    if (can_compute(device, *reduction)) {
      const Scratch result = operand_on(device, right, reduction->type);
      combine(op, in.type, operand_on(device, left, reduction->type), result);
      unpack(result, right);
      return call.set_done();
    }
  }
  op = host_op(op, in.type);
  if (is_worth_pipelining(call, in) && (in.on_device() || in_out.on_device())) {
    return pipeline(call, in,
                    {lane_of(call, in, Access::read, kReductionOnCpu),
                     lane_of(call, in_out, Access::both, kReductionOnCpu)},
                    kReductionOnCpu);
  }
  stage(call, in, Access::read, kReductionOnCpu);
  stage(call, in_out, Access::both, kReductionOnCpu);
}

// MPI's packed form is the bytes themselves. It is left to check the rest and to pack nothing.
void pack_native(Call& call, const Buffer& buffer, const PackedBuffer& packed, Access access) {
  if (!involves_device(buffer, packed)) return;
  const Data data = buffer.data();
  require_room(packed, data.bytes());
  buffer.count.set(0);
  call.after([=](auto&) {
    const Span at = span_at(offset_by(packed.address.get(), packed.position[0]), data.bytes());
    access == Access::read ? pack(data, at) : unpack(at, data);
    packed.position.set(packed.position[0] + data.bytes());
  });
}

void pack_external(Call& call, const char* format, const Buffer& buffer, const PackedBuffer& packed,
                   Access access) {
  constexpr const char* kReason = "conversion to or from external32";
  if (!involves_device(buffer, packed)) return;
  MPI_Aint element = 0;
  require(PMPI_Pack_external_size(format, 1, buffer.type, &element));
  const MPI_Count bytes = element * buffer.count[0];
  require_room(packed, bytes);
  const Access packed_access = access == Access::read ? Access::write : Access::read;
  const MPI_Count start = packed.position[0];
  if (!is_worth_pipelining(call, buffer)) {
    stage(call, buffer, access, kReason);
    return stage(call, packed.address, {{MPI_Aint(start), bytes, MPI_BYTE}}, packed_access,
                 kReason);
  }
  packed.address.set(offset_by(packed.address.get(), start));
  const Lane bytes_lane{packed.address, element, device_at(packed.address.get()), packed_access};
  const auto convert = [=, position = packed.position](MPI_Count first, LibraryStep library) {
    position.set(0);
    const int code = library();
    position.set(start + first * element + position[0]);
    require(code);
    return true;
  };
  pipeline(call, buffer, {lane_of(call, buffer, access, kReason), bytes_lane}, kReason, convert);
}

int allocate_memory(MPI_Aint size, MPI_Info info, void* address) {
  return guarded({"MPI_Alloc_mem", {}}, [&] {
    auto kind = info_value(info, "mpi_memory_alloc_kinds");
    if (!kind) kind = info_value(info, "mpi_assert_memory_alloc_kinds");
    if (!kind || !kind->starts_with("level_zero") || size < 0 || address == nullptr) {
      return PMPI_Alloc_mem(size, info, address);
    }
    if (*kind != "level_zero:device" && *kind != "level_zero:host") {
      refuse(FI_EINVAL, "the memory kind \"{}\" is not level_zero:device or level_zero:host",
             *kind);
    }
    if (!gpus_present()) refuse(FI_ENOMEM, "there is no Level Zero GPU for {} memory", *kind);
    require(direct_path());
    const auto allocate = *kind == "level_zero:device" ? ops().allocate : ops().allocate_host_usm;
    require(checked(
        allocate(chosen_device(info), std::max<MPI_Aint>(size, 1), static_cast<void**>(address))));
    return MPI_SUCCESS;
  });
}

int free_memory(void* address) {
  return guarded({"MPI_Free_mem", {}}, [&] {
    const int result = ops().free(address);
    if (result != -FI_ENOENT) {
      require(checked(result));
      return MPI_SUCCESS;
    }
    if (device_at(address) != nullptr) {
      refuse(FI_EINVAL, "this device memory did not come from MPI_Alloc_mem");
    }
    return PMPI_Free_mem(address);
  });
}

int report_memory_kinds(const Site& site, const MPI_Info* info, LibraryStep library) {
  if (const int code = library(); code != MPI_SUCCESS || !devices_supported()) return code;
  return guarded(site, [&] {
    constexpr const char* kKey = "mpi_memory_alloc_kinds";
    std::string kinds = info_value(*info, kKey).value_or("mpi,system");
    for (const char* restrictor : {"", ":device", ":host", ":shared"}) {
      const std::string kind = fmt::format(",level_zero{}", restrictor);
      if ((kinds + ',').find(kind + ',') == std::string::npos) kinds += kind;
    }
    return PMPI_Info_set(*info, kKey, kinds.c_str());
  });
}

}  // namespace xe::glue
