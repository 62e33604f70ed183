// Sends packets, and so eager messages, on a channel's main QP: inline from the log if they fit,
// otherwise from a registered send buffer, or gathered by the NIC from device memory.
#include "transport/ib/channel.hpp"

#include "gpu/copy.hpp"

namespace xe::ib {
namespace {

[[gnu::always_inline]] inline void pack(std::byte* packet, Bytes head, Bytes body, Bytes payload) {
  copy_bytes(packet, head.data(), head.size());
  copy_bytes(packet + head.size(), body.data(), body.size());
  copy_bytes(packet + head.size() + body.size(), payload.data(), payload.size());
}

}  // namespace

// This is the fast path: a few bytes with no body go out as one unsignalled inline send.
bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  const size_t size = sizeof header + payload.size();
  if (!body.empty() || size > fast_limit_ || !main_qp_.can_send_unsignalled()) [[unlikely]] {
    return send_in_parts(header, body, payload);
  }
  return post_few_bytes(header, {}, payload);
}

// The same for a few bytes of body too, as an atomic has.
[[gnu::noinline]] bool Channel::send_in_parts(const wire::Header& header, Bytes body,
                                              Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  if (fast_limit_ == 0 || body.size() > kFewBytes || payload.size() > kFewBytes ||
      size > main_qp_.inline_size() || size > log_.slot_bytes() ||
      !main_qp_.can_send_unsignalled()) {
    return send_slow(header, body, payload);
  }
  return post_few_bytes(header, body, payload);
}

[[gnu::always_inline]] inline bool Channel::post_few_bytes(const wire::Header& header, Bytes body,
                                                           Bytes payload) {
  const size_t size = sizeof header + body.size() + payload.size();
  std::byte* packet = log_.record(main_qp_.posted() + 1, size);
  ibv_send_wr& request = iface_.inline_send().of(packet, size);
  std::memcpy(packet, &header, sizeof header);
  copy_few_bytes(packet + sizeof header, body.data(), body.size());
  copy_few_bytes(packet + sizeof header + body.size(), payload.data(), payload.size());
  const int result = main_qp_.send_unsignalled(request);
  if (result != 0) [[unlikely]] {
    log_.forget(main_qp_.posted(), sizeof header);
    return post_failed(result);
  }
  return true;
}

void Channel::update_fast_path() {
  const bool is_open = is_established() && log_.backlog().empty() && !credits_;
  fast_limit_ =
      is_open ? std::min<size_t>(main_qp_.inline_size(), sizeof(wire::Header) + kFewBytes) : 0;
}

// Returns whether a new packet may be posted now. One that finds the channel suspended resumes it.
bool Channel::takes_packets() {
  request_connection();
  return is_established() && log_.backlog().empty() && credits_ != 0U;
}

// Sends any packet that the fast path declines.
[[gnu::noinline]] bool Channel::send_slow(const wire::Header& header, Bytes body, Bytes payload) {
  if (sizeof header + body.size() + payload.size() > kPacketSize) {
    disconnect({FI_EMSGSIZE, "a packet is larger than the verbs transport carries"});
    return false;
  }
  return takes_packets() && post_packet(bytes_of(header), body, payload);
}

// Posts a packet for which there is credit, if there is room for it.
bool Channel::post_packet(Bytes head, Bytes body, Bytes payload) {
  if (!main_qp_.has_room()) return false;
  const size_t size = head.size() + body.size() + payload.size();
  const bool is_credit = size == sizeof(CreditPacket);
  if (size > std::min<size_t>(main_qp_.inline_size(), log_.slot_bytes())) {
    SendBuffer* buffer = take_buffer();
    if (buffer == nullptr) return false;
    pack(buffer->data(), head, body, payload);
    ibv_sge part = buffer->memory;
    part.length = size;
    return post_buffer(*buffer, size, {&part, 1}, nullptr);
  }
  const std::byte* packet = head.data();
  if (!is_credit) {
    std::byte* logged = log_.record(main_qp_.posted() + 1, size);
    pack(logged, head, body, payload);
    packet = logged;
    if (credits_) --*credits_;
  }
  const int result = main_qp_.send_inline(iface_.inline_send().of(packet, size));
  if (result != 0 && !is_credit) log_.forget(main_qp_.posted(), size);
  return result == 0 || post_failed(result);
}

// Posts a signalled send, which holds the buffer until it completes.
bool Channel::post_buffer(SendBuffer& buffer, uint32_t size, std::span<ibv_sge> parts,
                          ZcopyOp* payload) {
  const bool is_inline = payload == nullptr && size <= main_qp_.inline_size();
  const Slice slice = payload != nullptr ? Slice{payload, 0, payload->size} : Slice{};
  const int result = main_qp_.send(parts, {&buffer, slice}, is_inline ? IBV_SEND_INLINE : 0);
  if (result != 0) {
    release(&buffer);
    return post_failed(result);
  }
  log_.record_buffered(main_qp_.posted(), buffer, size, payload);
  if (credits_ && size != sizeof(CreditPacket)) --*credits_;
  return true;
}

Status Channel::send_zcopy(const wire::Header& header, const gpu::Span& payload,
                           transport::Completion& completion) {
  if (payload.size == 0 || payload.size > payload_limit_ ||
      iface_.rails()[rail_index()].nic().limits().max_sge < 2) {
    return fail(FI_ENOSYS, "the NIC cannot gather this packet");
  }
  if (!takes_packets()) return Failure(Error{FI_EAGAIN, {}});
  return post_zcopy(bytes_of(header), payload, completion);
}

// Sends two scatter-gather entries: the header from a send buffer, and the payload from its own MR.
Status Channel::post_zcopy(Bytes header, const gpu::Span& payload,
                           transport::Completion& completion) {
  auto mr_ref = iface_.register_span(main_qp_.rail(), payload, mr::Access::read);
  if (!mr_ref) return fail(FI_EOPNOTSUPP, "{}", mr_ref.error().cause);
  SendBuffer* buffer = main_qp_.has_room() ? take_buffer() : nullptr;
  if (buffer == nullptr) return Failure(Error{FI_EAGAIN, {}});
  std::memcpy(buffer->data(), header.data(), header.size());
  const auto size = static_cast<uint32_t>(payload.size);
  std::array<ibv_sge, 2> parts{{{buffer->memory.addr, sizeof(wire::Header), buffer->memory.lkey},
                                {mr::nic_address(payload), size, (*mr_ref)->lkey}}};
  ZcopyOp new_op;
  new_op.completion = &completion;
  new_op.size = size;
  new_op.gathered = payload;
  new_op.mrs[0] = std::move(*mr_ref);
  ZcopyOp& op = iface_.zcopy_ops().add(std::move(new_op));
  if (post_buffer(*buffer, header.size(), parts, &op)) return {};
  iface_.zcopy_ops().remove(op);
  return Failure(Error{FI_EAGAIN, {}});
}

void Channel::send_control(const ControlPacket& packet) {
  if (loss_) return;
  log_.backlog().push_back({{bytes_of(packet).begin(), bytes_of(packet).end()}});
  request_connection();
  send_waiting();
  using Kind = ControlPacket::Kind;
  if (packet.kind == Kind::rail_offer || packet.kind == Kind::psn_query) wake_peer();
}

// The NIC of a new rail may refuse device memory that the old one gathered from. Such a packet is
// completed from a copy. A copy that fails leaves it for send_waiting() to report.
void Channel::copy_ungatherable_payloads() {
  for (SendLog::Unsent& packet : log_.backlog()) {
    if (packet.completion == nullptr ||
        iface_.register_span(main_qp_.rail(), packet.payload, mr::Access::read)) {
      continue;
    }
    std::vector<std::byte> whole = packet.bytes;
    whole.resize(packet.bytes.size() + packet.payload.size);
    const gpu::Span into = gpu::host_span(&whole[packet.bytes.size()], packet.payload.size);
    if (!gpu::start_copy(into, packet.payload).and_then([](const auto& copy) {
          return copy->wait();
        })) {
      continue;
    }
    packet.bytes = std::move(whole);
    packet.payload = {};
    std::exchange(packet.completion, nullptr)->finished({});
  }
}

// Posts the credits that are due, and then the backlog, as far as there is room.
void Channel::send_waiting() {
  if (!is_established()) return;
  if (const CreditPacket due = receive_queue_.credits_due()) {
    if (post_packet(bytes_of(due), {}, {})) receive_queue_.on_credits_sent();
  }
  for (auto& backlog = log_.backlog(); !backlog.empty() && is_established() && credits_ != 0U;
       backlog.pop_front()) {
    const SendLog::Unsent& packet = backlog.front();
    if (packet.completion == nullptr) {
      if (post_packet(packet.bytes, {}, {})) continue;
      break;
    }
    const Status posted = post_zcopy(packet.bytes, packet.payload, *packet.completion);
    if (posted) continue;
    if (posted.error().code != FI_EAGAIN) begin_close(posted.error());
    break;
  }
  update_fast_path();
}

// Returns null unless the pool grants this channel a buffer.
SendBuffer* Channel::take_buffer() {
  SendBuffer* buffer = main_qp_.rail().packets().send_pool.take(buffers_held_);
  if (buffer != nullptr) ++buffers_held_;
  return buffer;
}

void Channel::release(SendBuffer* buffer) {
  --buffers_held_;
  main_qp_.rail().packets().send_pool.release(buffer);
}

// Gives the QP up after ibv_post_send has failed. It returns false, for senders to pass on.
[[gnu::cold, gnu::noinline]] bool Channel::post_failed(int result) {
  Error why = check_verb("ibv_post_send", result).error();
  // A NIC that is failing can refuse work before it has raised its event.
  if (why.code != EIO && main_qp_.rail().is_up()) {
    begin_close(std::move(why));
  } else {
    on_path_failed(why);
  }
  return false;
}

}  // namespace xe::ib
