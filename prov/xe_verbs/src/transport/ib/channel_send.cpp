// Sends packets, and so eager messages, on a channel's main QP: inline if they fit, otherwise from
// a registered send buffer, or gathered by the NIC from device memory.
#include "transport/ib/channel.hpp"

namespace xe::ib {
namespace {

[[gnu::always_inline]] inline void pack(std::byte* packet, const wire::Header& header, Bytes body,
                                        Bytes payload) {
  std::memcpy(packet, &header, sizeof header);
  packet += sizeof header;
  if (!body.empty()) {
    copy_bytes(packet, body.data(), body.size());
    packet += body.size();
  }
  copy_bytes(packet, payload.data(), payload.size());
}

}  // namespace

// This is the fast path: a few bytes with no body go out as one unsignalled inline send.
bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  const size_t size = sizeof header + payload.size();
  if (!body.empty() || size > fast_limit_ || !main_qp_.can_send_unsignalled()) [[unlikely]] {
    return send_slow(header, body, payload);
  }
  // Kept in a local because the copies below may alias `iface_`, which would force reloads.
  Iface& iface = iface_;
  iface.inline_send().set_size(size);
  std::memcpy(iface.inline_send().packet(), &header, sizeof header);
  copy_few_bytes(iface.inline_send().packet() + sizeof header, payload.data(), payload.size());
  last_packet_ = main_qp_.posted() + 1;
  const int result = main_qp_.send_unsignalled(iface.inline_send().request());
  if (result != 0) [[unlikely]] {
    return post_failed(result);
  }
  return true;
}

// Sends any packet that the fast path declines.
[[gnu::noinline]] bool Channel::send_slow(const wire::Header& header, Bytes body, Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  if (size > inline_limit_) return send_buffered(header, body, payload);
  if (!main_qp_.has_room()) return false;
  pack(iface_.inline_send().packet(), header, body, payload);
  iface_.inline_send().set_size(size);
  last_packet_ = main_qp_.posted() + 1;
  const int result = main_qp_.send_inline(iface_.inline_send().request());
  return result == 0 || post_failed(result);
}

// Copies the packet into a send buffer, which the work request holds until it completes.
[[gnu::noinline]] bool Channel::send_buffered(const wire::Header& header, Bytes body,
                                              Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  if (size > kPacketSize) {
    disconnect({FI_EMSGSIZE, "a packet is larger than the verbs transport carries"});
    return false;
  }
  SendBuffer* buffer = take_buffer();
  if (buffer == nullptr) return false;
  pack(buffer->data(), header, body, payload);
  ibv_sge part = buffer->memory;
  part.length = size;
  return post_packet({&part, 1}, {buffer, {}});
}

// Sends two scatter-gather entries: the header from a send buffer, and the payload from its own MR.
Status Channel::send_zcopy(const wire::Header& header, const gpu::Span& payload,
                           transport::Completion& completion) {
  Nic& nic = main_qp_.rail().nic();
  if (payload.size == 0 || payload.size > payload_limit_ || nic.limits().max_sge < 2) {
    return fail(FI_ENOSYS, "the NIC cannot gather this packet");
  }
  auto mr_ref = mr::register_span(nic, payload, mr::Access::read);
  if (!mr_ref) return fail(FI_EOPNOTSUPP, "{}", mr_ref.error().cause);
  SendBuffer* buffer = take_buffer();
  if (buffer == nullptr) return Failure(Error{FI_EAGAIN, {}});
  std::memcpy(buffer->data(), &header, sizeof header);
  const auto size = static_cast<uint32_t>(payload.size);
  std::array<ibv_sge, 2> parts{{{buffer->memory.addr, sizeof header, buffer->memory.lkey},
                                {mr::nic_address(payload), size, (*mr_ref)->lkey}}};
  ZcopyOp new_op;
  new_op.completion = &completion;
  new_op.size = size;
  new_op.mrs[0] = std::move(*mr_ref);
  ZcopyOp& op = iface_.zcopy_ops().add(std::move(new_op));
  if (post_packet(parts, {buffer, {&op, 0, size}})) return {};
  iface_.zcopy_ops().remove(op);
  return Failure(Error{FI_EAGAIN, {}});
}

// Returns null unless the channel can post a send now and the pool grants it a buffer.
SendBuffer* Channel::take_buffer() {
  if (!is_established() || !main_qp_.has_room()) return nullptr;
  SendBuffer* buffer = iface_.send_pool().take(buffers_held_);
  if (buffer != nullptr) ++buffers_held_;
  return buffer;
}

void Channel::release(SendBuffer* buffer) {
  --buffers_held_;
  iface_.send_pool().release(buffer);
}

bool Channel::post_packet(std::span<ibv_sge> parts, const WrResources& resources) {
  const int result = main_qp_.send(parts, resources);
  last_packet_ = main_qp_.posted();
  if (result == 0) return true;
  release(resources.buffer);
  return post_failed(result);
}

// Closes the channel after ibv_post_send has failed. It returns false, for senders to pass on.
[[gnu::cold, gnu::noinline]] bool Channel::post_failed(int result) {
  begin_close(check_verb("ibv_post_send", result).error());
  return false;
}

}  // namespace xe::ib
