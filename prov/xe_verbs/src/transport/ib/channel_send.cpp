// Packets on their way out.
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

bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  const size_t size = sizeof header + payload.size();
  if (!body.empty() || size > few_limit_ || !first_.is_quiet()) [[unlikely]] {
    return send_any(header, body, payload);
  }
  Commons& commons = commons_;  // The copies would have it loaded again.
  commons.inline_part.length = size;
  std::memcpy(commons.inline_packet.data(), &header, sizeof header);
  copy_few_bytes(commons.inline_packet.data() + sizeof header, payload.data(), payload.size());
  last_packet_ = first_.posted() + 1;
  const int result = first_.send_quietly(commons.inline_request);
  if (result != 0) [[unlikely]] {
    return post_failed(result);
  }
  return true;
}

[[gnu::noinline]] bool Channel::send_any(const wire::Header& header, Bytes body, Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  if (size > inline_limit_) return send_buffered(header, body, payload);
  if (!first_.has_room()) return false;
  pack(commons_.inline_packet.data(), header, body, payload);
  commons_.inline_part.length = size;
  last_packet_ = first_.posted() + 1;
  const int result = first_.send_inline(commons_.inline_request);
  return result == 0 || post_failed(result);
}

[[gnu::noinline]] bool Channel::send_buffered(const wire::Header& header, Bytes body,
                                              Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  if (size > kPacketSize) {
    disconnect({FI_EMSGSIZE, "a packet is larger than the verbs link carries"});
    return false;
  }
  SendBuffer* buffer = take_buffer();
  if (buffer == nullptr) return false;
  pack(buffer->data(), header, body, payload);
  ibv_sge part = buffer->memory;
  part.length = size;
  return post_packet({&part, 1}, {buffer, {}});
}

Status Channel::send_zcopy(const wire::Header& header, const gpu::Span& payload,
                           transport::Completion& completion) {
  Nic& nic = first_.rail().nic();
  if (payload.size == 0 || payload.size > payload_limit_ || nic.limits().max_sge < 2) {
    return fail(FI_ENOSYS, "the NIC cannot gather this packet");
  }
  auto region = mr::register_span(nic, payload, mr::Access::read);
  if (!region) return fail(FI_EOPNOTSUPP, "{}", region.error().cause);
  SendBuffer* buffer = take_buffer();
  if (buffer == nullptr) return Failure(Error{FI_EAGAIN, {}});
  std::memcpy(buffer->data(), &header, sizeof header);
  const auto size = static_cast<uint32_t>(payload.size);
  std::array<ibv_sge, 2> parts{{{buffer->memory.addr, sizeof header, buffer->memory.lkey},
                                {mr::nic_address(payload), size, (*region)->local}}};
  Transfer wanted;
  wanted.completion = &completion;
  wanted.size = size;
  wanted.regions[0] = std::move(*region);
  Transfer& transfer = commons_.transfers.add(std::move(wanted));
  if (post_packet(parts, {buffer, {&transfer, 0, size}})) return {};
  commons_.transfers.remove(transfer);
  return Failure(Error{FI_EAGAIN, {}});
}

SendBuffer* Channel::take_buffer() {
  if (!is_open() || !first_.has_room()) return nullptr;
  SendBuffer* buffer = commons_.send_pool.take(buffers_held_);
  if (buffer != nullptr) ++buffers_held_;
  return buffer;
}

void Channel::give_back(SendBuffer* buffer) {
  --buffers_held_;
  commons_.send_pool.give_back(buffer);
}

bool Channel::post_packet(std::span<ibv_sge> parts, const Load& load) {
  const int result = first_.send(parts, load);
  last_packet_ = first_.posted();
  if (result == 0) return true;
  give_back(load.buffer);
  return post_failed(result);
}

[[gnu::cold, gnu::noinline]] bool Channel::post_failed(int result) {
  end(called("ibv_post_send", result).error());
  return false;
}

}  // namespace xe::ib
