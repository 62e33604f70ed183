// Measures how much memory one endpoint needs for each peer. Rank 0 is measured, and rank 1 holds
// the peers.
#include <sched.h>

#include <fstream>

#include "benchmarks/benchmarks.hpp"
#include "harness/report.hpp"
#include "harness/team.hpp"
#include "ports/fabric.hpp"
#include "wire/address.hpp"

namespace xe::bench {
namespace {

constexpr size_t kMessage = 4 * kKiB;

// Private pages, the NIC's mapped queues, and this process's share of what it maps with others.
// Ordinary files are left out: their share moves as unrelated processes come and go.
double resident_bytes() {
  std::ifstream mappings("/proc/self/smaps");
  double total = 0;
  bool counted = false;
  for (std::string line; std::getline(mappings, line);) {
    const bool heading = line.find('-') < line.find(' ');
    if (heading) {
      const std::string path = line.substr(std::min(line.find('/'), line.size()));
      counted = path.empty() || path.starts_with("/dev/") || path.starts_with("/memfd:");
    } else if (counted && line.starts_with("Pss:")) {
      total += std::stod(line.substr(line.find(' '))) * kKiB;
    }
  }
  if (total == 0) throw std::runtime_error("cannot read /proc/self/smaps");
  return total;
}

// No process can open this many endpoints, so the addresses are made up. That works only for
// xe_verbs, whose address format is known here.
double grow_by_unconnected(const Domain& domain, uint64_t peers) {
  Endpoint endpoint(domain);
  std::string name = endpoint.address();
  const auto own = wire::parse_address(bytes_at(name.data(), name.size()));
  if (!own)
    throw std::runtime_error("only xe_verbs addresses can be made up: give --unconnected=0");
  wire::Address other = *own;
  const double before = resident_bytes();
  for (uint64_t i = 0; i < peers; ++i) {
    ++other.endpoint;
    std::memcpy(name.data(), &other, sizeof other);
    endpoint.insert(name);
  }
  return resident_bytes() - before;
}

// One message each way.
void converse(Endpoint& endpoint, fi_addr_t peer, size_t size) {
  static std::array<char, kMessage> outgoing;
  static std::array<char, kMessage> incoming;
  std::array<fi_context2, 2> contexts{};
  size_t finished = 0;
  const auto progress = [&] {
    finished += endpoint.poll();
    ::sched_yield();
  };
  while (!accepted(
      fi_trecv(endpoint.get(), incoming.data(), size, nullptr, FI_ADDR_UNSPEC, 0, 0, &contexts[0]),
      "fi_trecv")) {
    progress();
  }
  while (!accepted(fi_tsend(endpoint.get(), outgoing.data(), size, nullptr, peer, 0, &contexts[1]),
                   "fi_tsend")) {
    progress();
  }
  while (finished < contexts.size()) progress();
}

struct Conversation {
  Endpoint* endpoint;
  fi_addr_t peer;
};

void measure(const Options& options, Team& team) {
  std::unique_ptr<Domain> domain;
  double unconnected = 0;
  team.together([&] {
    domain = std::make_unique<Domain>(options, 0, false);
    if (team.rank == 0 && options.unconnected != 0) {
      unconnected = grow_by_unconnected(*domain, options.unconnected);
    }
  });
  Report report(options, team.rank, {word("library", domain->description())});
  const auto add = [&](const char* state, uint64_t peers, double growth) {
    if (peers == 0) return;
    report.add(
        {word("state", state), whole("peers", peers), figure("bytes_per_peer", growth / peers, 0)});
  };
  add("unconnected", options.unconnected, unconnected);

  // The first peer is left out: it pays for whatever all connections share.
  std::vector<Endpoint> endpoints;
  endpoints.reserve(options.connected + 1);
  std::vector<Conversation> conversations;
  conversations.reserve(options.connected + 1);
  const auto talk = [&](const Conversation& with, size_t size, uint64_t messages) {
    for (uint64_t i = 0; i < messages; ++i) converse(*with.endpoint, with.peer, size);
    const WhileWaiting waiting([&] { with.endpoint->poll(); });
    team.barrier();
  };
  const auto connect_another = [&] {
    if (endpoints.empty() || team.rank == 1) endpoints.emplace_back(*domain);
    Endpoint& own = endpoints.back();
    conversations.push_back({&own, own.insert(team.gather(own.address())[1 - team.rank])});
    talk(conversations.back(), 8, 1);
  };
  const uint64_t busy_messages = (options.traffic + kMessage - 1) / kMessage;
  connect_another();
  talk(conversations.front(), kMessage, busy_messages);

  const double before = resident_bytes();
  for (uint64_t i = 0; i < options.connected; ++i) connect_another();
  add("connected", options.connected, resident_bytes() - before);
  for (size_t i = 1; i < conversations.size(); ++i) talk(conversations[i], kMessage, busy_messages);
  add("busy", options.connected, resident_bytes() - before);
  team.barrier();
  report.finish();
}

}  // namespace

int run_footprint(const Options& options) {
  return run_forked_pair(options, [&](Team& team) { measure(options, team); });
}

}  // namespace xe::bench
