#include "transport/ib/datagrams.hpp"

#include <algorithm>
#include <thread>

#include "util/log.hpp"

namespace xe::ib {
namespace {

constexpr uint32_t kQueueKey = 0x78657662;
constexpr size_t kMaxDatagram = 256;
constexpr int kSends = 63;
constexpr int kReceives = 255;

}  // namespace

Status Datagrams::start(const Rail& rail, Receiver receiver) {
  rail_ = &rail;
  receiver_ = std::move(receiver);
  const Nic& nic = rail.nic();
  const int receives = std::min({kReceives, nic.limits().max_qp_wr, nic.limits().max_cqe});
  routes_.resize(std::min(kSends, receives));
  const auto make_queue = [&](Owned<ibv_cq>& queue, size_t size, ibv_comp_channel* channel) {
    return keep(queue, create("ibv_create_cq", [&] {
                  return ibv_create_cq(nic.context(), static_cast<int>(size), nullptr, channel, 0);
                }));
  };
  Status status = notifier_.start(nic, [this] { poll(); });
  if (status) status = keep(outgoing_, nic.allocate(routes_.size() * kMaxDatagram));
  if (status) {
    status =
        keep(incoming_, ReceiveBuffers::allocate(nic, receives, sizeof(ibv_grh) + kMaxDatagram));
  }
  if (status) status = make_queue(send_completions_, routes_.size(), nullptr);
  if (status) status = make_queue(receive_completions_, receives, notifier_.channel());
  if (status) status = open_pair();
  if (status) status = post_receives(pair_.get(), incoming_.chain());
  if (!status) return status;
  return called("ibv_req_notify_cq", ibv_req_notify_cq(receive_completions_.get(), 0));
}

Status Datagrams::open_pair() {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = send_completions_.get();
  wanted.recv_cq = receive_completions_.get();
  wanted.cap = {static_cast<uint32_t>(routes_.size()),
                static_cast<uint32_t>(incoming_.buffers.size()), 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  Status status =
      keep(pair_,
           create("ibv_create_qp", [&] { return ibv_create_qp(rail_->nic().domain(), &wanted); }));
  ibv_qp_attr attributes{};
  attributes.pkey_index = rail_->port().pkey_index;
  attributes.port_num = rail_->port().number;
  attributes.qkey = kQueueKey;
  const auto advance = [&](ibv_qp_state state, int mask) {
    attributes.qp_state = state;
    return called("ibv_modify_qp", ibv_modify_qp(pair_.get(), &attributes, mask | IBV_QP_STATE));
  };
  if (status) status = advance(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  if (status) status = advance(IBV_QPS_RTR, 0);
  return status ? advance(IBV_QPS_RTS, IBV_QP_SQ_PSN) : status;
}

Result<Destination> Datagrams::destination(const Gid& gid, uint16_t lid,
                                           uint32_t queue_pair) const {
  ibv_ah_attr route = route_to(rail_->port(), gid, lid);
  auto handle =
      create("ibv_create_ah", [&] { return ibv_create_ah(rail_->nic().domain(), &route); });
  if (!handle) return fail(handle);
  return Destination{std::move(*handle), queue_pair};
}

Result<Destination> Datagrams::sender_of(const Arrival& arrival) const {
  auto handle = create("ibv_create_ah_from_wc", [&] {
    return ibv_create_ah_from_wc(rail_->nic().domain(), arrival.completion, arrival.routing_header,
                                 rail_->port().number);
  });
  if (!handle) return fail(handle);
  return Destination{std::move(*handle), arrival.completion->src_qp};
}

Status Datagrams::send(const Destination& to, Bytes bytes) {
  reap_sends();
  if (posted_ - finished_ == routes_.size()) return fail(FI_EAGAIN, "the NIC is not sending");
  const size_t slot = posted_ % routes_.size();
  std::memcpy(outgoing_.data() + slot * kMaxDatagram, bytes.data(), bytes.size());
  ibv_sge memory = outgoing_.part(slot * kMaxDatagram, bytes.size());
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.sg_list = &memory;
  request.num_sge = 1;
  request.wr.ud = {to.route.get(), to.queue_pair, kQueueKey};
  ibv_send_wr* refused = nullptr;
  Status status = called("ibv_post_send", ibv_post_send(pair_.get(), &request, &refused));
  if (!status) return status;
  routes_[slot] = to.route;
  ++posted_;
  return {};
}

void Datagrams::reap_sends() {
  ibv_wc completion{};
  while (finished_ != posted_ && ibv_poll_cq(send_completions_.get(), 1, &completion) > 0) {
    routes_[finished_++ % routes_.size()].reset();
    if (completion.status == IBV_WC_SUCCESS) continue;
    // One bad send stops an unreliable queue until it is told to go on.
    log_warn("a greeting was not sent: {}", ibv_wc_status_str(completion.status));
    ibv_qp_attr resumed{};
    resumed.qp_state = IBV_QPS_RTS;
    ibv_modify_qp(pair_.get(), &resumed, IBV_QP_STATE);
  }
}

void Datagrams::poll() {
  // Armed first, so that whatever the loop leaves behind has a notification coming. What fails
  // here is made good by the next call: the connector's clock also polls.
  ibv_req_notify_cq(receive_completions_.get(), 0);
  ibv_wc completion{};
  for (size_t taken = 0; taken < incoming_.buffers.size() &&
                         ibv_poll_cq(receive_completions_.get(), 1, &completion) > 0;
       ++taken) {
    if (completion.status == IBV_WC_WR_FLUSH_ERR) continue;
    ReceiveBuffer& buffer = ReceiveBuffer::of(completion);
    unposted_.push_back(&buffer);
    if (completion.status != IBV_WC_SUCCESS || completion.byte_len < sizeof(ibv_grh)) continue;
    receiver_({Bytes(buffer.data(), completion.byte_len).subspan(sizeof(ibv_grh)), &completion,
               reinterpret_cast<ibv_grh*>(buffer.memory.addr)});
  }
  std::erase_if(unposted_, [&](ReceiveBuffer* buffer) {
    buffer->request.next = nullptr;
    return post_receives(pair_.get(), &buffer->request).has_value();
  });
  reap_sends();
}

void Datagrams::flush() {
  const auto deadline = Clock::now() + std::chrono::milliseconds(200);
  for (reap_sends(); finished_ != posted_ && Clock::now() < deadline; reap_sends()) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace xe::ib
