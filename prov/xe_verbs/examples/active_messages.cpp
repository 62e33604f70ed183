// A task runtime's network layer in miniature. Each rank binds a host segment, and a device segment
// if it has a GPU, and throws a ball to its neighbour. Whoever catches a ball writes a payload into
// the next rank's segments and throws it on, until it has made its hops. Nobody knows when the last
// one lands, so the ranks end by seeing that the network is quiet.
//
//   active_messages RANK RANKS NODE SERVICE      NODE and SERVICE are where rank 0 listens
#include <rdma/fi_ext_xe_verbs.h>
#include <rdma/fi_rma.h>

#include <cstdio>

#include "network.hpp"

namespace {

constexpr size_t kSegmentSize = 1 << 20;
constexpr uint64_t kHops = 20;

struct Segment {
  uint64_t rank;
  uint64_t key;
};

template <class Ops>
const Ops& extension(fid* object, const char* name) {
  void* ops = nullptr;
  check(fi_open_ops(object, name, 0, &ops, nullptr));
  return *static_cast<Ops*>(ops);
}

class Runtime {
 public:
  explicit Runtime(Bootstrap& bootstrap)
      : bootstrap_(bootstrap), next_((bootstrap.rank + 1) % bootstrap.ranks) {
    net_.insert(bootstrap.allgatherv<Name>({net_.name()}));
    std::vector<Segment> mine{bind(nullptr)};
    if (process_.device_count() > 0) mine.push_back(bind(process_.device_at(0)));
    segments_ = bootstrap.allgatherv(mine);

    // The second half of each segment takes what others write; the first is what we send.
    fi_xe_verbs_peer peer{};
    check(runtime_.query_peer(net_.ep.get(), next_, FI_XE_VERBS_DEVICE, &peer));
    payload_size_ = peer.same_node ? kSegmentSize / 2 : peer.recommended_payload;
    post_inbox();
    bootstrap.while_waiting = [this] { poll(); };
    bootstrap.barrier();
  }

  // The header goes to the receive buffer; the payloads go straight to their addresses.
  void throw_ball(uint64_t hops) {
    for (const Segment& segment : segments_) {
      if (segment.rank != next_) continue;
      retry([&] {
        return fi_writedata(net_.ep.get(), memory_.back().get(), payload_size_, nullptr, hops,
                            next_, kSegmentSize / 2, segment.key, nullptr);
      });
    }
    retry([&] { return fi_inject(net_.ep.get(), &hops, sizeof hops, next_); });
  }

  // Counts that balance may have been taken at different moments; the same counts twice cannot.
  void await_quiet() {
    for (uint64_t sent_before = UINT64_MAX;;) {
      poll();
      fi_xe_verbs_traffic mine{};
      check(runtime_.query_traffic(net_.ep.get(), &mine));
      fi_xe_verbs_traffic all{};
      for (const auto& one : bootstrap_.allgatherv<fi_xe_verbs_traffic>({mine})) {
        all = {all.sent + one.sent, all.received + one.received, all.pending + one.pending};
      }
      const bool balanced = all.pending == 0 && all.sent == all.received;
      if (balanced && all.sent == sent_before) return;
      sent_before = balanced ? all.sent : UINT64_MAX;
    }
  }

  void report() {
    if (notices_ != caught_ * memory_.size()) throw std::runtime_error("a payload did not land");
    uint64_t caught = 0;
    for (const uint64_t one : bootstrap_.gather<uint64_t>({caught_})) caught += one;
    if (bootstrap_.rank != 0) return;
    std::printf("quiet: %zu ranks with %zu segments each handled %lu active messages\n",
                bootstrap_.ranks, memory_.size(), caught);
  }

 private:
  Segment bind(fi_xe_verbs_device* device) {
    void* address = nullptr;
    check(process_.allocate(device, kSegmentSize, &address));
    memory_.emplace_back(address, process_.free);
    fid_mr* region = nullptr;
    check(fi_mr_reg(net_.domain.get(), address, kSegmentSize, FI_REMOTE_WRITE, 0, 0, 0, &region,
                    nullptr));
    return {bootstrap_.rank, fi_mr_key(regions_.emplace_back(region).get())};
  }

  void post_inbox() {
    const iovec range{inbox_.data(), sizeof inbox_};
    const fi_msg message{&range, nullptr, 1, FI_ADDR_UNSPEC, nullptr, 0};
    check(fi_recvmsg(net_.ep.get(), &message, FI_MULTI_RECV));
  }

  void poll() {
    for (fi_cq_data_entry entry{}; net_.poll(entry);) {
      notices_ += (entry.flags & FI_REMOTE_WRITE) != 0;
      if (!(entry.flags & FI_RECV)) continue;
      const uint64_t hops = *static_cast<uint64_t*>(entry.buf);
      ++caught_;
      if (entry.flags & FI_MULTI_RECV) post_inbox();
      if (hops > 1) throw_ball(hops - 1);
    }
  }

  Bootstrap& bootstrap_;
  fi_addr_t next_;
  std::array<uint64_t, 16> inbox_{};
  std::vector<std::unique_ptr<void, int (*)(void*)>> memory_;
  Endpoint net_;
  const fi_xe_verbs_ep_ops& runtime_ =
      extension<fi_xe_verbs_ep_ops>(&net_.ep->fid, FI_XE_VERBS_EP_OPS);
  const fi_xe_verbs_process_ops& process_ =
      extension<fi_xe_verbs_process_ops>(&net_.domain->fid, FI_XE_VERBS_PROCESS_OPS);
  std::vector<Owned<fid_mr>> regions_;
  std::vector<Segment> segments_;
  size_t payload_size_ = 0;
  uint64_t caught_ = 0;
  uint64_t notices_ = 0;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count != 5) throw std::runtime_error("give RANK RANKS NODE SERVICE");
  Bootstrap bootstrap(std::stoul(arguments[1]), std::stoul(arguments[2]), arguments[3],
                      arguments[4]);
  Runtime runtime(bootstrap);
  runtime.throw_ball(kHops);
  runtime.await_quiet();
  runtime.report();
} catch (const std::exception& error) {
  std::fprintf(stderr, "active_messages: %s\n", error.what());
  return 1;
}
