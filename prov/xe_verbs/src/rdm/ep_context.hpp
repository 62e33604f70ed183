// The per-endpoint state that peers, requests and the receiver share: where completions go, the
// open requests, the peers with pending sends, and traffic counts. It knows no transport, which
// lets the protocol be tested over a fake channel. RdmEndpoint owns it.
#pragma once

#include <vector>

#include "rdm/completion.hpp"
#include "rdm/domain_resources.hpp"
#include "rdm/grantor.hpp"
#include "rdm/request.hpp"
#include "rdm/small_atomics.hpp"
#include "rdm/small_rma.hpp"
#include "util/counters.hpp"
#include "util/pool.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

// What the application asked for when it opened the endpoint.
struct EpOptions {
  bool reports_sources = false;  // Completions name the sender (FI_SOURCE).
  bool orders_rma = false;       // Nothing overtakes RMA or an atomic to the same peer.
  bool orders_reads = true;      // RMA follows messages, and reads follow reads.
  // MPI_Isend must not block, and MPI retries FI_EAGAIN until it succeeds. So sends are queued
  // with no limit for one peer, injects too.
  bool serves_mpi = false;
};

class EpContext {
 public:
  EpContext(DomainResources& domain, EpOptions options) : domain_(domain), options_(options) {}

  DomainResources& domain() const { return domain_; }
  Scheduler& requests() { return requests_; }
  const Scheduler& requests() const { return requests_; }
  bool reports_sources() const { return options_.reports_sources; }
  bool orders_rma() const { return options_.orders_rma; }
  bool serves_mpi() const { return options_.serves_mpi; }
  // Returns how many unfinished operations one peer may have, or zero if there is no limit.
  size_t inflight_limit() const { return serves_mpi() ? 0 : settings().peer_inflight; }
  transport::RmaOrdering rma_ordering() const {
    using enum transport::RmaOrdering;
    return options_.orders_rma ? all : options_.orders_reads ? short_reads : none;
  }
  Grantor& grantor() { return grantor_; }
  AwaitedPeer::PeerList& awaited_peers() { return awaited_peers_; }
  bool awaits_peers() const { return !awaited_peers_.empty(); }

  // After require_p2p(true), staging fails here as it does under FI_XE_VERBS_STAGING=never.
  void require_p2p(bool required) { requires_p2p_ = required; }
  Status admit_staging(uint64_t bytes, std::string_view reason) const;

  const CompletionBindings& bindings() const { return bindings_; }
  // Binds `cq` to the directions in `flags`, FI_TRANSMIT and FI_RECV. Fails, binding nothing, if
  // one of them has a queue already.
  Status bind_cq(CompletionQueue& cq, uint64_t flags);
  // Does the same for a counter and the events in `flags`, from FI_SEND to FI_REMOTE_WRITE.
  Status bind_counter(Cntr& cntr, uint64_t flags);
  // Drops all bindings, so that operations that end while the endpoint closes report nothing.
  void unbind_all();

  // Called by fi_enable, and after each later binding.
  void choose_fast_cqs();
  // These return the CQ if an operation completes by an entry alone, or null if it has a counter.
  CompletionQueue* fast_send_cq() const { return fast_send_cq_; }
  CompletionQueue* fast_receive_cq() const { return fast_receive_cq_; }

  // These count the operations posted here and those that arrived, for query_traffic. Direct RMA
  // of which the target never hears is neither.
  void count_sent() { ++sent_; }
  void count_received() { ++received_; }
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }
  void count_eager_bytes(size_t size) { eager_bytes_.add(size); }
  void count_direct_rma(size_t size) { direct_rma_bytes_.add(size); }

  SmallAtomics& small_atomics() { return small_atomics_; }
  const SmallAtomics& small_atomics() const { return small_atomics_; }
  // The records of the RMA fast path, and how many of them the transports have.
  Pool<SmallRma>& small_rma() { return small_rma_; }
  void small_rma_started() { ++small_rma_in_flight_; }
  void small_rma_ended(size_t accesses = 1) { small_rma_in_flight_ -= accesses; }
  size_t small_rma_in_flight() const { return small_rma_in_flight_; }
  // These track the other injected writes, which the application regards as sent, until they are.
  void inject_queued() { ++unsent_injects_; }
  void inject_sent() { --unsent_injects_; }
  bool has_unsent_injects() const { return unsent_injects_ + small_rma_in_flight_ != 0; }
  // These track injected messages that wait in a peer's queue.
  void injected_message_queued() { ++queued_messages_; }
  void injected_message_ended() { --queued_messages_; }
  bool has_queued_messages() const { return queued_messages_ != 0; }

  // These track the reads and writes that transports have in flight. Only polling ends one, so the
  // endpoint must not sleep meanwhile.
  void transfer_started() { ++transfers_in_flight_; }
  void transfer_ended() { --transfers_in_flight_; }
  bool has_transfers_in_flight() const { return transfers_in_flight_ + small_rma_in_flight_ != 0; }

  // Lists a peer that has packets or operations waiting, so that progress retries them.
  void add_pending_peer(Peer& peer) { pending_peers_.push_back(&peer); }
  bool has_pending_peers() const { return !pending_peers_.empty(); }
  // Retries each listed peer and unlists those that empty. Returns whether anything was sent.
  bool progress_pending_peers();
  // Returns how many control packets wait for room in a channel.
  size_t pending_ctrl_count() const;

  // Joins a packet's two parts for its checksum. The result is valid until the next call.
  Bytes concatenate(Bytes first, Bytes second);

 private:
  DomainResources& domain_;
  CompletionBindings bindings_;
  CompletionQueue* fast_send_cq_ = nullptr;
  CompletionQueue* fast_receive_cq_ = nullptr;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  size_t transfers_in_flight_ = 0;
  size_t small_rma_in_flight_ = 0;
  size_t unsent_injects_ = 0;
  size_t queued_messages_ = 0;
  CounterShare eager_bytes_{Counter::eager_bytes};
  CounterShare direct_rma_bytes_{Counter::direct_rma_bytes};
  EpOptions options_;
  bool requires_p2p_ = false;
  std::vector<Peer*> pending_peers_;
  std::vector<std::byte> concatenated_;
  Pool<SmallRma> small_rma_;
  SmallAtomics small_atomics_;
  AwaitedPeer::PeerList awaited_peers_;
  Grantor grantor_;
  Scheduler requests_;
};

}  // namespace xe::rdm
