// Implements an RDM endpoint's transports, its table of peers, and the slow part of progress.
#include "rdm/endpoint.hpp"

#include <unistd.h>

#include <algorithm>

#include "transport/fallback/open.hpp"
#include "transport/ib/open.hpp"
#include "transport/shm/open.hpp"
#include "util/log.hpp"
#include "util/process.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

RdmEndpoint::RdmEndpoint(DomainResources& resources, EpOptions options) : ep_(resources, options) {
  self_.flags = settings().local ? 0 : wire::kNoSharedMemory;
  self_.process = ::getpid();
  self_.node = node_id() >> (64 - wire::kNodeBits);
  self_.endpoint = random_id();
  self_.token = random_id();
}

RdmEndpoint::~RdmEndpoint() {
  if (table_ != nullptr) table_->remove_observer(*this);
}

// Without either network the endpoint still reaches its own node.
Status RdmEndpoint::open_network(const std::string& nic) {
  WakeupSignal& wakeup = ep_.domain().wakeup();
  auto opened = ib::open_transport(self_, network_acceptor_, wakeup, nic);
  if (!opened && opened.error().code != FI_ENODEV) return fail(opened);
  if (!opened) {
    why_no_verbs_ = opened.error().cause;
    if (!settings().local && !settings().fallback) {
      return fail(FI_ENODEV, "FI_XE_VERBS_LOCAL=0 needs a NIC: {}", why_no_verbs_);
    }
    log_info("no RDMA NIC is used: {}", why_no_verbs_);
    opened = fallback::open_transport(self_, network_acceptor_, wakeup);
  }
  if (opened) {
    network_ = std::move(*opened);
  } else if (!settings().local) {
    return fail(FI_ENODEV, "FI_XE_VERBS_LOCAL=0 needs a NIC or a fallback: {}",
                opened.error().cause);
  } else {
    why_no_fallback_ = opened.error().cause;
    log_info("only this node can be reached: {}", why_no_fallback_);
  }
  return {};
}

Status RdmEndpoint::open(const std::string& nic) {
  WakeupSignal& wakeup = ep_.domain().wakeup();
  if (Status opened = open_network(nic); !opened) return opened;
  if (settings().local) {
    auto opened = shm::open_transport(self_, shm_acceptor_, wakeup);
    if (!opened) return fail(opened);
    shm_transport_ = std::move(*opened);
  }
  constexpr std::chrono::milliseconds kTimerPeriod{1000};
  auto timer = AsyncHandler::every(kTimerPeriod, [this, &wakeup] {
    timer_fired_ = true;
    wakeup.notify();
  });
  if (!timer) return fail(timer);
  timer_ = std::move(*timer);
  return {};
}

void RdmEndpoint::use_addresses(AddressTable& table) {
  table.add_observer(*this);
  table_ = &table;
}

void RdmEndpoint::on_address_changed(fi_addr_t number, uint64_t endpoint) {
  if (number < by_number_.size()) by_number_[number] = nullptr;
  const auto found = peers_.find(endpoint);
  if (ep_.reports_sources() && found != peers_.end()) {
    found->second->set_fi_addr(table_->number_of(endpoint));
  }
}

Peer& RdmEndpoint::peer_for(const wire::Address& address) {
  const auto found = peers_.find(address.endpoint);
  if (found != peers_.end()) return *found->second;
  auto peer = std::make_unique<Peer>(ep_, receiver_, address);
  if (ep_.reports_sources() && table_ != nullptr)
    peer->set_fi_addr(table_->number_of(address.endpoint));
  return *(peers_[address.endpoint] = std::move(peer));
}

Result<Peer*> RdmEndpoint::peer_at(fi_addr_t number) {
  if (Peer* peer = known_peer(number)) return peer;
  const auto address = table_->resolve(number);
  if (!address) return fail(address);
  if (number >= by_number_.size()) {
    by_number_.resize(table_->size());
    numbers_ = by_number_.size();
  }
  return by_number_[number] = &peer_for(*address);
}

transport::ChannelHandler& RdmEndpoint::PeerAcceptor::accept(const wire::Address& address,
                                                             transport::Channel& channel) {
  Peer& peer = endpoint_.peer_for(address);
  peer.attach(channel, local_);
  // A peer that this side failed to connect to stays lost. It is disconnected, or it would wait for
  // ever for replies.
  if (peer.error()) peer.disconnect(*peer.error());
  return peer;
}

Result<transport::Transport*> RdmEndpoint::transport_to(const wire::Address& address) const {
  const bool same_node = address.node == self_.node;
  if (shares_memory_with(address)) return shm_transport_.get();
  const char* where = same_node ? "it takes connections over verbs only" : "it is on another node";
  if (!network_) {
    return fail(FI_EHOSTUNREACH, "{}, and this process has no RDMA NIC ({}) and no fallback ({})",
                where, why_no_verbs_, why_no_fallback_);
  }
  if (uses_fallback() ? bool(address.flags & wire::kFallback) : address.has_nic()) {
    return network_.get();
  }
  if (!uses_fallback() && !(address.flags & wire::kFallback)) {
    return fail(FI_EHOSTUNREACH, "it has no RDMA NIC to be reached by");
  }
  if (!address.has_nic() && uses_fallback()) {
    return fail(FI_EHOSTUNREACH, "{}, and has neither an RDMA NIC nor a fallback", where);
  }
  return fail(FI_EHOSTUNREACH,
              "{}, and only {} has an RDMA NIC: set FI_XE_VERBS_DEVICE=none for every rank", where,
              uses_fallback() ? "it" : "this process");
}

Status RdmEndpoint::connect(Peer& peer) {
  if (peer.channel() == nullptr && !peer.error()) {
    const auto selected = transport_to(peer.address());
    const auto channel = selected.and_then(
        [&](transport::Transport* chosen) { return chosen->connect(peer.address(), peer); });
    if (channel) {
      peer.attach(**channel, *selected == shm_transport_.get());
    } else {
      peer.lost(channel.error());
    }
  }
  if (peer.error()) return Failure(peer.with_peer_name(*peer.error()));
  return {};
}

bool RdmEndpoint::progress_slow() {
  bool worked = ep_.has_pending_peers() && ep_.progress_pending_peers();
  worked |= ep_.requests().run();
  if (ep_.awaits_peers()) wake_late_peers(false);
  if (!timer_fired_.load(std::memory_order_relaxed)) return worked;
  on_timer();
  return true;
}

void RdmEndpoint::wake_late_peers(bool will_sleep) {
  const auto now = Clock::now();
  for (AwaitedPeer& peer : ep_.awaited_peers()) peer.wake_if_late(now, will_sleep);
}

// Frees idle bounce buffers, and connects to each peer that has kept a receive waiting since the
// last time. Only a connection can show that a peer has died.
void RdmEndpoint::on_timer() {
  timer_fired_ = false;
  ep_.domain().bounce_pool().expire(Clock::now());
  const auto is_awaited = [](const Peer& peer) {
    return peer.channel() == nullptr && peer.has_posted_receives();
  };
  for (Peer* peer : std::exchange(awaited_, {})) {
    // A failure needs no handling here, because it has already failed the peer's receives.
    if (is_awaited(*peer)) (void)connect(*peer);
  }
  for (const auto& [endpoint, peer] : peers_) {
    if (is_awaited(*peer)) awaited_.push_back(peer.get());
    peer->report_credit_stall();
  }
}

void RdmEndpoint::arm() {
  if (ep_.awaits_peers()) wake_late_peers(true);
  if (shm_transport_) shm_transport_->arm();
  if (network_) network_->arm();
}

bool RdmEndpoint::cancel(void* context) {
  return receiver_.cancel(nullptr, context) ||
         std::any_of(peers_.begin(), peers_.end(), [&](const auto& entry) {
           return receiver_.cancel(entry.second.get(), context);
         });
}

void RdmEndpoint::on_region_closed(const Region& region) {
  for (const auto& [endpoint, peer] : peers_) {
    peer->for_each_request([&](Request& request) { request.on_region_closed(region); });
  }
}

size_t RdmEndpoint::pending() const {
  return ep_.requests().size() + ep_.small_rma_in_flight() + ep_.small_atomics().size() +
         ep_.pending_ctrl_count();
}

bool RdmEndpoint::is_drained() {
  return ep_.pending_ctrl_count() == 0 && !ep_.has_unsent_injects() &&
         (!network_ || network_->drained());
}

std::vector<AwaitedPeer::Wait> RdmEndpoint::await_notified_peers() {
  std::vector<AwaitedPeer::Wait> waits;
  for (const auto& [endpoint, peer] : peers_) {
    if (peer->has_been_notified()) waits.push_back(peer->awaited().wait());
  }
  return waits;
}

}  // namespace xe::rdm
