#include "strategy/local.hpp"

#include <array>

#include "data/combine.hpp"
#include "data/reduction.hpp"
#include "data/scratch.hpp"
#include "runtime/half_types.hpp"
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

}  // namespace xe::glue
