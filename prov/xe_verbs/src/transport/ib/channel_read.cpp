// Windows, and the RDMA reads that fetch them.
#include <algorithm>

#include "transport/ib/channel.hpp"

namespace xe::ib {
namespace {

constexpr size_t kMinStriped = 128 * kKiB;
// Short enough that a faster rail takes more of them, and that packets find a place between them.
constexpr size_t kMaxPiece = 1 * kMiB;
constexpr size_t kPieceUnit = 4 * kKiB;

// A window's access field.
struct RemoteKeys {
  uint32_t rails = 0;
  std::array<uint32_t, kMaxRails> keys{};
};
static_assert(sizeof(RemoteKeys) <= sizeof(wire::RemoteBuffer::access));

}  // namespace

// On as many of the first `into.rails` as will have it, and are worth it.
Status Channel::register_rails(const gpu::Span& memory, mr::Access access, Transfer& into) {
  const size_t wanted = memory.size < kMinStriped ? 1 : into.rails;
  for (into.rails = 0; into.rails < wanted; ++into.rails) {
    Rail& rail = commons_.rails[into.rails];
    Status status = keep(into.regions[into.rails], mr::register_span(rail.nic(), memory, access));
    if (status && into.kind == Transfer::Kind::read_to_device) {
      status = commons_.transfers.prepare_flushes(rail, into.rails);
    }
    if (!status) return into.rails == 0 ? status : Status();
  }
  return {};
}

Result<transport::ReadGrant> Channel::grant_read(const gpu::Span& memory) {
  transport::ReadGrant grant;
  grant.buffer.size = memory.size;
  grant.buffer.on_device = memory.on_host() ? 0 : 1;
  if (memory.size == 0) return grant;
  Transfer source;
  source.rails = commons_.rails.size();
  if (const Status status = register_rails(memory, mr::Access::read, source); !status) {
    return fail(status.error().code == FI_EAGAIN ? FI_EIO : status.error().code, "{}",
                status.error().cause);
  }
  RemoteKeys access{static_cast<uint32_t>(source.rails)};
  for (size_t rail = 0; rail < source.rails; ++rail) {
    access.keys[rail] = source.regions[rail]->remote;
  }
  std::memcpy(grant.buffer.access.data(), &access, sizeof access);
  grant.buffer.address = mr::nic_address(memory);
  grant.mr_ref = std::make_shared<decltype(source.regions)>(std::move(source.regions));
  return grant;
}

transport::ReadStart Channel::read(const wire::RemoteBuffer& from, uint64_t offset,
                                   const gpu::Span& into, transport::Completion& completion) {
  using transport::ReadStart;
  if (!is_open()) return {ReadStart::busy};
  RemoteKeys access;
  std::memcpy(static_cast<void*>(&access), from.access.data(), sizeof access);
  if (access.rails == 0 || access.rails > kMaxRails || from.size > transport::kMaxRemoteBuffer ||
      from.address > UINT64_MAX - from.size) {
    return {ReadStart::bad_source, {FI_EINVAL, "the peer's window is malformed"}};
  }
  Transfer wanted;
  wanted.kind = into.on_host() ? Transfer::Kind::read_to_host : Transfer::Kind::read_to_device;
  wanted.rails = std::min<size_t>(access.rails, commons_.rails.size());
  if (const Status status = register_rails(into, mr::Access::write, wanted); !status) {
    // Locked memory that other transfers hold comes back when they end.
    if (status.error().code == FI_ENOMEM && first_.reads() > 0) return {ReadStart::busy};
    return {ReadStart::bad_destination, status.error()};
  }
  wanted.completion = &completion;
  wanted.size = into.size;
  wanted.piece_size = std::min({round_up((into.size + wanted.rails - 1) / wanted.rails, kPieceUnit),
                                kMaxPiece, size_t{first_.rail().port().attributes.max_msg_sz}});
  wanted.local_address = mr::nic_address(into);
  wanted.remote_address = from.address + offset;
  wanted.remote_keys = access.keys;
  Transfer& transfer = commons_.transfers.add(std::move(wanted));
  unposted_.push_back({&transfer, 0, transfer.size});
  post_reads();
  return {ReadStart::started};
}

void Channel::post_reads() {
  while (is_open() && !unposted_.empty()) {
    const Piece rest = unposted_.front();
    const Transfer& transfer = *rest.transfer;
    Lane* lane = least_busy(transfer.rails);
    if (lane == nullptr) return;
    const Piece piece{rest.transfer, rest.offset, std::min(rest.size, transfer.piece_size)};
    const size_t rail = lane->rail_index();
    const int result = lane->read(
        {transfer.local_address + piece.offset, piece.size, transfer.regions[rail]->local},
        transfer.remote_address + piece.offset, transfer.remote_keys[rail], piece);
    if (result != 0 && lane == &first_) {
      post_failed(result);
    } else if (result != 0) {
      drop_rail(*lane, called("ibv_post_send", result).error());
    } else if (piece.size == rest.size) {
      unposted_.pop_front();
    } else {
      unposted_.front() = {rest.transfer, rest.offset + piece.size, rest.size - piece.size};
    }
  }
}

Lane* Channel::least_busy(size_t rails) {
  Lane* best = first_.has_room_to_read() ? &first_ : nullptr;
  for (Lane& lane : std::span(further_).first(rails - 1)) {
    if (!lane.is_joined() || !lane.has_room_to_read()) continue;
    if (best == nullptr || lane.reads() < best->reads()) best = &lane;
  }
  return best;
}

}  // namespace xe::ib
