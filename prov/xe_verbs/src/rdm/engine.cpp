#include "rdm/engine.hpp"

#include <unistd.h>

#include <algorithm>

#include "transport/ib/open.hpp"
#include "transport/shm/open.hpp"
#include "util/log.hpp"
#include "util/process.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

Engine::Engine(Commons& commons) : shop_(commons) {
  self_.verbs_only = !settings().local;
  self_.process = ::getpid();
  self_.node = node_id();
  self_.endpoint = random_id();
  self_.token = random_id();
}

Engine::~Engine() {
  if (table_ != nullptr) std::erase(table_->observers, static_cast<Observer*>(this));
}

Status Engine::open() {
  WakeupSignal& wakeup = shop_.commons.wakeup;
  if (auto link = ib::open_transport(self_, verbs_entrance_, wakeup)) {
    verbs_link_ = std::move(*link);
  } else if (link.error().code != FI_ENODEV) {
    return fail(link);
  } else if (!settings().local) {
    return fail(FI_ENODEV, "FI_XE_VERBS_LOCAL=0 needs a NIC: {}", link.error().cause);
  } else {
    why_no_verbs_ = link.error().cause;
    log_info("only this node can be reached: {}", why_no_verbs_);
  }
  if (settings().local) {
    auto link = shm::open_link(self_, local_entrance_, wakeup);
    if (!link) return fail(link);
    local_link_ = std::move(*link);
  }
  constexpr std::chrono::milliseconds kTickPeriod{1000};
  auto ticker = AsyncHandler::every(kTickPeriod, [this, &wakeup] {
    tick_ = true;
    wakeup.notify();
  });
  if (!ticker) return fail(ticker);
  ticker_ = std::move(*ticker);
  return {};
}

void Engine::use_addresses(AddressTable& table) {
  table.observers.push_back(this);
  table_ = &table;
}

void Engine::on_address_changed(fi_addr_t number, uint64_t endpoint) {
  if (number < by_number_.size()) by_number_[number] = nullptr;
  const auto found = peers_.find(endpoint);
  if (shop_.reports_sources && found != peers_.end()) {
    found->second->source = table_->number_of(endpoint);
  }
}

Peer& Engine::peer_for(const wire::Address& address) {
  const auto found = peers_.find(address.endpoint);
  if (found != peers_.end()) return *found->second;
  auto peer = std::make_unique<Peer>(shop_, receiver_, address);
  if (shop_.reports_sources && table_ != nullptr)
    peer->source = table_->number_of(address.endpoint);
  return *(peers_[address.endpoint] = std::move(peer));
}

Result<Peer*> Engine::peer_at(fi_addr_t number) {
  if (Peer* peer = known_peer(number)) return peer;
  const auto address = table_->resolve(number);
  if (!address) return fail(address);
  if (number >= by_number_.size()) by_number_.resize(table_->size());
  return by_number_[number] = &peer_for(*address);
}

transport::ChannelHandler& Engine::Entrance::accept(const wire::Address& address,
                                                    transport::Channel& channel) {
  Peer& peer = engine_.peer_for(address);
  peer.attach(channel, local_);
  // A peer that we failed to call stays lost, and would wait for ever for our answers.
  if (peer.loss()) peer.disconnect(*peer.loss());
  return peer;
}

Result<transport::Transport*> Engine::link_to(const wire::Address& address) const {
  const bool same_node = address.node == self_.node;
  if (shares_memory_with(address)) return local_link_.get();
  const char* where = same_node ? "it takes connections over verbs only" : "it is on another node";
  if (!verbs_link_) {
    return fail(FI_EHOSTUNREACH, "{}, and this process has no RDMA NIC: {}", where, why_no_verbs_);
  }
  if (address.queue_pair == 0) return fail(FI_EHOSTUNREACH, "it has no RDMA NIC to be reached by");
  return verbs_link_.get();
}

Status Engine::connect(Peer& peer) {
  if (peer.channel() == nullptr && !peer.loss()) {
    const auto link = link_to(peer.address());
    const auto channel = link.and_then(
        [&](transport::Transport* chosen) { return chosen->connect(peer.address(), peer); });
    if (channel) {
      peer.attach(**channel, *link == local_link_.get());
    } else {
      peer.lost(channel.error());
    }
  }
  if (peer.loss()) return Failure(peer.blame(*peer.loss()));
  return {};
}

bool Engine::do_chores() {
  bool worked = false;
  std::vector<Peer*>& congested = shop_.congested;
  for (size_t i = 0; i < congested.size();) {
    Peer& peer = *congested[i];
    worked |= peer.flush();
    if (peer.is_congested()) {
      ++i;
      continue;
    }
    peer.is_listed = false;
    congested[i] = congested.back();
    congested.pop_back();
  }
  worked |= shop_.tasks.run();
  if (!tick_.load(std::memory_order_relaxed)) return worked;
  keep_house();
  return true;
}

// Only a connection shows that a peer has died, so one is made to each peer that keeps a receive
// waiting from one tick to the next.
void Engine::keep_house() {
  tick_ = false;
  shop_.commons.bounces.expire(Clock::now());
  const auto is_awaited = [](const Peer& peer) {
    return peer.channel() == nullptr && !(peer.posted[0].empty() && peer.posted[1].empty());
  };
  for (Peer* peer : std::exchange(awaited_, {})) {
    if (is_awaited(*peer)) (void)connect(*peer);  // A failure has failed the receives.
  }
  for (const auto& [endpoint, peer] : peers_) {
    if (is_awaited(*peer)) awaited_.push_back(peer.get());
  }
}

void Engine::arm() {
  if (local_link_) local_link_->arm();
  if (verbs_link_) verbs_link_->arm();
}

bool Engine::cancel(void* context) {
  return receiver_.cancel(nullptr, context) ||
         std::any_of(peers_.begin(), peers_.end(), [&](const auto& entry) {
           return receiver_.cancel(entry.second.get(), context);
         });
}

void Engine::on_closed(const Region& region) {
  for (const auto& [endpoint, peer] : peers_) {
    for (auto next = peer->tasks.begin(); next != peer->tasks.end();) (next++)->on_closed(region);
  }
}

size_t Engine::pending() const {
  size_t count = shop_.tasks.size();
  for (const Peer* peer : shop_.congested) count += peer->waiting_answers();
  return count;
}

bool Engine::is_drained() {
  return pending() == shop_.tasks.size() && (!verbs_link_ || verbs_link_->drained());
}

}  // namespace xe::rdm
