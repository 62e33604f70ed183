// Creates the connection manager's UD QP, and sends and receives its datagrams.
#include "transport/ib/ud_qp.hpp"

#include <algorithm>
#include <thread>

#include "util/log.hpp"

namespace xe::ib {
namespace {

// The Q_Key of every endpoint's UD QP. It spells "xevb".
constexpr uint32_t kQkey = 0x78657662;
constexpr size_t kMaxDatagram = 256;
constexpr int kSends = 63;
constexpr int kReceives = 255;

}  // namespace

Status UdQp::start(const Rail& rail, ReceiveCallback on_receive) {
  rail_ = &rail;
  on_receive_ = std::move(on_receive);
  const Nic& nic = rail.nic();
  const int receives = std::min({kReceives, nic.limits().max_qp_wr, nic.limits().max_cqe});
  ahs_.resize(std::min(kSends, receives));
  const auto make_cq = [&](Owned<ibv_cq>& cq, size_t size, ibv_comp_channel* channel) {
    return store(cq, create("ibv_create_cq", [&] {
                   return ibv_create_cq(nic.context(), static_cast<int>(size), nullptr, channel, 0);
                 }));
  };
  Status status = completion_channel_.start(nic, [this] { poll(); });
  if (status) status = store(send_slots_, nic.allocate(ahs_.size() * kMaxDatagram));
  if (status) {
    status = store(receive_buffers_,
                   ReceiveBuffers::allocate(nic, receives, sizeof(ibv_grh) + kMaxDatagram));
  }
  if (status) status = make_cq(send_cq_, ahs_.size(), nullptr);
  if (status) status = make_cq(receive_cq_, receives, completion_channel_.handle());
  if (status) status = create_qp();
  if (status) status = move_to_ready();
  if (status) status = post_receives(qp_.get(), receive_buffers_.chain());
  if (!status) return status;
  return check_verb("ibv_req_notify_cq", ibv_req_notify_cq(receive_cq_.get(), 0));
}

Status UdQp::create_qp() {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = send_cq_.get();
  wanted.recv_cq = receive_cq_.get();
  wanted.cap = {static_cast<uint32_t>(ahs_.size()),
                static_cast<uint32_t>(receive_buffers_.buffers.size()), 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  return store(qp_,
               create("ibv_create_qp", [&] { return ibv_create_qp(rail_->nic().pd(), &wanted); }));
}

Status UdQp::move_to_ready() {
  ibv_qp_attr attributes{};
  attributes.pkey_index = rail_->port().pkey_index;
  attributes.port_num = rail_->port().number;
  attributes.qkey = kQkey;
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return check_verb("ibv_modify_qp", ibv_modify_qp(qp_.get(), &attributes, mask | IBV_QP_STATE));
  };
  Status status = move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  if (status) status = move_to(IBV_QPS_RTR, 0);
  return status ? move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN) : status;
}

// A send on a port that is down can fail the whole QP. A reset keeps its number, which peers know.
void UdQp::restart() {
  ibv_qp_attr reset{};
  reset.qp_state = IBV_QPS_RESET;
  if (ibv_modify_qp(qp_.get(), &reset, IBV_QP_STATE) != 0) return;
  for (ibv_cq* cq : {send_cq_.get(), receive_cq_.get()}) {
    for (ibv_wc dropped{}; ibv_poll_cq(cq, 1, &dropped) > 0;) {
    }
  }
  finished_ = posted_;
  std::ranges::fill(ahs_, nullptr);
  unposted_.clear();
  if (!move_to_ready()) return;
  for (ReceiveBuffer& buffer : receive_buffers_.buffers) unposted_.push_back(&buffer);
  has_failed_ = false;
}

// A failure is remembered for a few times as long as it took, so that hosts which do not answer
// cannot take up the async thread.
Result<Destination> UdQp::destination(const RailInfo& peer) {
  const auto start = Clock::now();
  std::erase_if(unresolved_, [&](const auto& entry) { return entry.second.second <= start; });
  if (const auto known = unresolved_.find(peer.gid); known != unresolved_.end()) {
    return Failure(known->second.first);
  }
  ibv_ah_attr ah_attr = make_ah_attr(rail_->port(), peer.gid, peer.lid);
  auto handle = create("ibv_create_ah", [&] { return ibv_create_ah(rail_->nic().pd(), &ah_attr); });
  if (handle) return Destination{std::move(*handle), peer.ud_qp_num};
  unresolved_[peer.gid] = {handle.error(), start + 4 * (Clock::now() - start)};
  return fail(handle);
}

Result<Destination> UdQp::sender_of(const Datagram& datagram) const {
  auto handle = create("ibv_create_ah_from_wc", [&] {
    return ibv_create_ah_from_wc(rail_->nic().pd(), datagram.completion, datagram.grh,
                                 rail_->port().number);
  });
  if (!handle) return fail(handle);
  return Destination{std::move(*handle), datagram.completion->src_qp};
}

Status UdQp::send(const Destination& to, Bytes bytes) {
  reap_sends();
  if (posted_ - finished_ == ahs_.size()) return fail(FI_EAGAIN, "the NIC is not sending");
  const size_t slot = posted_ % ahs_.size();
  std::memcpy(send_slots_.data() + slot * kMaxDatagram, bytes.data(), bytes.size());
  ibv_sge memory = send_slots_.part(slot * kMaxDatagram, bytes.size());
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.sg_list = &memory;
  request.num_sge = 1;
  request.wr.ud = {to.ah.get(), to.qp_num, kQkey};
  ibv_send_wr* bad_wr = nullptr;
  Status status = check_verb("ibv_post_send", ibv_post_send(qp_.get(), &request, &bad_wr));
  if (!status) return status;
  ahs_[slot] = to.ah;
  ++posted_;
  return {};
}

// Frees the send slots and address handles of completed sends.
void UdQp::reap_sends() {
  ibv_wc completion{};
  while (finished_ != posted_ && ibv_poll_cq(send_cq_.get(), 1, &completion) > 0) {
    ahs_[finished_++ % ahs_.size()].reset();
    if (completion.status == IBV_WC_SUCCESS) continue;
    log_warn("a CM message was not sent: {}", ibv_wc_status_str(completion.status));
    has_failed_ = true;
  }
}

void UdQp::poll() {
  // The CQ is armed before it is polled, so that any entry which the loop misses raises a
  // notification. If arming or reposting fails, the next call repeats it: the CM's timers also
  // poll.
  ibv_req_notify_cq(receive_cq_.get(), 0);
  ibv_wc completion{};
  for (size_t taken = 0; taken < receive_buffers_.buffers.size() &&
                         ibv_poll_cq(receive_cq_.get(), 1, &completion) > 0;
       ++taken) {
    has_failed_ |= completion.status == IBV_WC_WR_FLUSH_ERR;
    ReceiveBuffer& buffer = ReceiveBuffer::of(completion);
    unposted_.push_back(&buffer);
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(ibv_grh)) continue;
    on_receive_({Bytes(buffer.data(), completion.byte_len).subspan(sizeof(ibv_grh)), &completion,
                 reinterpret_cast<ibv_grh*>(buffer.memory.addr)});
  }
  reap_sends();
  if (has_failed_) restart();
  if (has_failed_) return;
  std::erase_if(unposted_, [&](ReceiveBuffer* buffer) {
    buffer->request.next = nullptr;
    return post_receives(qp_.get(), &buffer->request).has_value();
  });
}

void UdQp::wait_for_sends() {
  const auto deadline = Clock::now() + std::chrono::milliseconds(200);
  for (reap_sends(); finished_ != posted_ && Clock::now() < deadline; reap_sends()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace xe::ib
