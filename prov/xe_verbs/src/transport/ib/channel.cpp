// A channel's life, from its queue pairs' making to their end.
#include "transport/ib/channel.hpp"

#include <algorithm>

#include "util/log.hpp"
#include "util/random.hpp"

namespace xe::ib {
namespace {

// Queues are most of what a peer costs. An endpoint's first few peers, which in most programs are
// its only ones, get deep queues.
constexpr size_t kFavouredPeers = 8;

LaneShape first_lane_shape(const Commons& commons, bool favoured) {
  constexpr uint32_t kMinReceives = 4;
  LaneShape shape{favoured ? 127U : 31U, commons.inline_size, 0, commons.shared_receives.queue()};
  if (shape.shared_receives == nullptr) {
    const uint32_t share = favoured ? commons.counts.receive / kFavouredPeers : 0;
    shape.receives = std::min<uint32_t>(std::max(share, kMinReceives),
                                        commons.rails.front().nic().limits().max_qp_wr);
  }
  return shape;
}

}  // namespace

Channel::Channel(Commons& commons, const wire::Address& peer) : commons_(commons), peer_(peer) {
  payload_limit_ = kPacketSize - sizeof(wire::Header);
}

Result<Offer> Channel::prepare(size_t earlier) {
  Rail& rail = commons_.rails.front();
  const LaneShape shape = first_lane_shape(commons_, earlier < kFavouredPeers);
  Status status = first_.open(rail, 0, shape, *this);
  if (status && shape.receives > 0) {
    status = keep(own_receives_, ReceiveBuffers::allocate(rail.nic(), shape.receives, kPacketSize));
    if (status) status = post_receives(first_.pair(), own_receives_.chain());
  }
  if (!status) {
    first_.close();
    own_receives_ = {};
    return fail(status);
  }
  queue_pair_ = first_.pair()->qp_num;

  Offer offer{.beacon = reinterpret_cast<uintptr_t>(rail.nic().beacon().addr),
              .first_sequence = static_cast<uint32_t>(random_id() & kMax24Bit),
              .rail_count = 1,
              .rails = {first_.offer()}};
  further_.resize(commons_.rails.size() - 1);
  for (Lane& lane : further_) {
    const size_t index = offer.rail_count;
    status = lane.open(commons_.rails[index], index, {.sends = 15}, *this);
    if (!status) {
      drop_rail(lane, status.error());
      break;
    }
    offer.rails[offer.rail_count++] = lane.offer();
  }
  return offer;
}

Status Channel::join(const Offer& own, const Offer& peer) {
  beacon_ = peer.beacon;
  beacon_key_ = peer.rails[0].beacon_key;
  const auto join_lane = [&](Lane& lane) {
    return lane.join(peer.rails[lane.rail_index()], own.first_sequence, peer.first_sequence);
  };
  Status status = join_lane(first_);
  for (Lane& lane : further_) {
    if (!status || !lane.is_open() || lane.rail_index() >= peer.rail_count) {
      lane.close();
    } else if (const Status joined = join_lane(lane); !joined) {
      drop_rail(lane, joined.error());
    }
  }
  return status;
}

void Channel::attach(transport::ChannelHandler& listener) {
  listener_ = &listener;
  if (state_ != State::closed) return;
  commons_.ending.push_back(this);  // To be closed once more, now that someone hears.
  commons_.call_attention();
}

void Channel::open() {
  if (state_ != State::connecting) return;
  state_ = State::open;
  inline_limit_ = first_.inline_size();
  few_limit_ = std::min(inline_limit_, sizeof(wire::Header) + kFewBytes);
}

void Channel::receive_other(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    // A flushed receive only echoes an error that the send queue, probed, will name.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) return break_on(first_, completion.status);
    if (is_open()) tick();
  } else if (completion.byte_len == 0) {
    end(explain_refusal({.refusal = Refusal::closed, .to = {}, .from = {}}), Refusal::none);
  } else if (completion.byte_len < sizeof(wire::Header)) {
    disconnect({FI_EIO, "the peer sent a packet shorter than its header"});
  }
}

void Channel::repost(ReceiveBuffer& buffer) {
  if (state_ > State::open) return;
  buffer.request.next = nullptr;
  if (const Status posted = post_receives(first_.pair(), &buffer.request); !posted) {
    end(posted.error());
  }
}

void Channel::completed(Lane& lane, const Load& load, ibv_wc_status status) {
  if (load.buffer != nullptr) give_back(load.buffer);
  if (status != IBV_WC_SUCCESS && &lane != &first_) {
    unposted_.push_front(load.piece);
    drop_rail(lane, explain_completion(lane, status));
    return post_reads();
  }
  if (status != IBV_WC_SUCCESS) break_on(lane, status);
  if (state_ == State::halted && can_close()) commons_.call_attention();
  if (!unposted_.empty()) post_reads();
  if (load.piece.transfer == nullptr) return;
  load.piece.transfer->unflushed[lane.rail_index()] = true;
  commons_.transfers.settle(load.piece, status == IBV_WC_SUCCESS ? Status() : Failure(why_));
}

void Channel::break_on(const Lane& lane, ibv_wc_status status) {
  if (state_ > State::open) return;
  end(explain_completion(lane, status),
      status == IBV_WC_RETRY_EXC_ERR ? Refusal::none : Refusal::gave_up);
}

// What the rail had not finished goes over the others.
void Channel::drop_rail(Lane& lane, const Error& why) {
  log_warn("no longer using {} to reach {}: {}", lane.rail().port().name(), wire::describe(peer_),
           why.cause);
  for (const Load& load : lane.close()) unposted_.push_front(load.piece);
}

// The peer's NIC answers a read by itself, so a process that is only stopped still passes.
int Channel::probe() { return first_.read(first_.rail().nic().sink(), beacon_, beacon_key_, {}); }

void Channel::tick() {
  if (state_ == State::halted) ++ticks_halted_;
  if (!is_open() || !first_.has_room()) return;
  if (first_.outstanding() > 0 && first_.last_is_signalled()) return;
  if (const int result = probe(); result != 0) post_failed(result);
}

bool Channel::drained() {
  if (!is_open() || first_.has_finished(last_packet_)) return true;
  tick();  // The last packets may have asked for no completion.
  return false;
}

void Channel::disconnect(Error why) {
  abandoned_ = true;
  end(std::move(why));
}

void Channel::end(Error why, Refusal notice) {
  if (state_ > State::open) return;
  commons_.ending.push_back(this);
  state_ = State::ending;
  inline_limit_ = few_limit_ = 0;
  why_ = std::move(why);
  notice_ = notice;
  commons_.call_attention();
}

void Channel::halt() {
  state_ = State::halted;
  const bool marked = first_.is_joined() && first_.halt() && probe() == 0;
  if (!marked) ticks_halted_ = 2;
}

// Not every driver completes a request posted after the failure, so the wait has an end.
bool Channel::can_close() const {
  return state_ == State::closed || first_.outstanding() == 0 || ticks_halted_ >= 2;
}

void Channel::close() {
  state_ = State::closed;
  std::vector<Load> loads = first_.close();
  own_receives_ = {};
  for (Lane& lane : further_) {
    for (const Load& load : lane.close()) loads.push_back(load);
  }
  for (const Piece& piece : std::exchange(unposted_, {})) loads.push_back({nullptr, piece});
  for (const Load& load : loads) {
    if (load.buffer != nullptr) give_back(load.buffer);
    if (load.piece.transfer != nullptr) commons_.transfers.settle(load.piece, Failure(why_));
  }
  if (listener_ != nullptr) listener_->lost(why_);
}

void Channel::say_goodbye() {
  if (is_open()) first_.send({}, {});
}

// A goodbye needs a receive buffer, which a peer that is not polling may not have.
Refusal Channel::unsaid_goodbye() const {
  if (is_connecting()) return Refusal::closed;
  if (!is_open()) return notice_;
  if (heard_goodbye_ || first_.outstanding() == 0) return Refusal::none;
  return first_.has_finished(last_packet_) ? Refusal::closed : Refusal::gave_up;
}

}  // namespace xe::ib
