// Measures what a match costs the receiver while many receives, or many unexpected messages, are
// waiting. Each round matches one entry for every source, and replaces those with new ones.
#include <algorithm>
#include <deque>
#include <random>

#include "benchmarks/benchmarks.hpp"
#include "harness/timing.hpp"
#include "ports/fabric.hpp"

namespace xe::bench {
namespace {

// MPICH always ignores its protocol bits, which rules out hashing whole tags.
constexpr uint64_t kIgnored = uint64_t{1} << 52;
constexpr uint64_t kFence = kIgnored - 1;
constexpr double kPatienceSeconds = 60;
constexpr int kPollsBeforeSendersRun = 256;

// A message and its receive. The tag is also the payload.
struct Entry {
  fi_context2 context{};
  uint64_t tag = 0;
  uint64_t payload = 0;
  size_t source = 0;
};

class Rig {
 public:
  explicit Rig(const Options& options)
      : domain_(options, FI_DIRECTED_RECV, false), receiver_(domain_) {
    for (uint64_t i = 0; i < options.sources; ++i) {
      Endpoint sender(domain_);
      const fi_addr_t receiver = sender.insert(receiver_.address());
      const fi_addr_t name = receiver_.insert(sender.address());
      sources_.push_back({std::move(sender), receiver, name});
    }
    fence();
  }

  std::string description() const { return domain_.description(); }

  void send(const Entry& entry) {
    const Source& source = sources_[entry.source];
    persist([&] {
      return accepted(fi_tinject(source.endpoint.get(), &entry.tag, sizeof entry.tag,
                                 source.receiver, entry.tag),
                      "fi_tinject");
    });
  }

  void post(Entry& entry) {
    persist([&] {
      return accepted(fi_trecv(receiver_.get(), &entry.payload, sizeof entry.payload, nullptr,
                               sources_[entry.source].name, entry.tag, kIgnored, &entry.context),
                      "fi_trecv");
    });
  }

  void await(size_t matches) {
    persist([&] { return completed_ >= matches; });
    completed_ -= matches;
  }

  // Returns once everything sent so far has reached the receiver.
  void fence() {
    std::vector<Entry> markers(sources_.size());
    for (size_t i = 0; i < markers.size(); ++i) {
      markers[i].tag = kFence;
      markers[i].source = i;
      post(markers[i]);
      send(markers[i]);
    }
    await(markers.size());
  }

 private:
  struct Source {
    Endpoint endpoint;
    fi_addr_t receiver;
    fi_addr_t name;  // At the receiver.
  };

  // The senders make progress only when the receiver is stuck, so that their time is not counted as
  // the receiver's.
  void persist(const auto& done) {
    if (done()) return;
    const Stopwatch watch;
    for (int polls = 1; !done(); ++polls) {
      completed_ += receiver_.poll();
      if (polls % kPollsBeforeSendersRun != 0) continue;
      for (Source& source : sources_) source.endpoint.poll();
      if (watch.seconds() > kPatienceSeconds) {
        throw std::runtime_error("no progress: the provider may not hold this many entries");
      }
    }
  }

  Domain domain_;
  Endpoint receiver_;
  std::vector<Source> sources_;
  size_t completed_ = 0;
};

struct Case {
  bool posted;  // Receives wait for messages; otherwise messages wait for receives.
  bool random;
  size_t depth;
};

// Matches `batch`, which is waiting, and returns the receiver's time.
double match(Rig& rig, const Case& test, const std::vector<Entry*>& batch) {
  if (test.posted) {
    for (const Entry* entry : batch) rig.send(*entry);
  }
  const Stopwatch watch;
  if (!test.posted) {
    for (Entry* entry : batch) rig.post(*entry);
  }
  rig.await(batch.size());
  const double seconds = watch.seconds();
  for (const Entry* entry : batch) {
    if (entry->payload != entry->tag) throw std::runtime_error("WRONG DATA: a false match");
  }
  return seconds;
}

double seconds_per_match(const Options& options, Rig& rig, const Case& test) {
  std::vector<Entry> entries(test.depth);
  std::deque<Entry*> waiting;  // Oldest first, where the order matters.
  std::vector<Entry*> batch;
  for (size_t i = 0; i < entries.size(); ++i) {
    entries[i].source = i % options.sources;
    batch.push_back(&entries[i]);
  }
  std::mt19937 generator(1);
  uint64_t last_tag = 0;
  std::vector<double> rounds;
  for (uint64_t round = 0; round < options.iterations || !waiting.empty(); ++round) {
    const bool measured = round < options.iterations;
    if (measured) {
      for (Entry* entry : batch) {
        entry->tag = ++last_tag;
        test.posted ? rig.post(*entry) : rig.send(*entry);
        waiting.push_back(entry);
      }
      if (!test.posted) rig.fence();
    }
    for (batch.clear(); batch.size() < options.sources && !waiting.empty(); waiting.pop_front()) {
      if (test.random) std::swap(waiting.front(), waiting[generator() % waiting.size()]);
      batch.push_back(waiting.front());
    }
    const double seconds = match(rig, test, batch);
    if (measured) rounds.push_back(seconds / batch.size());
  }
  return median(rounds);
}

}  // namespace

int run_matching(const Options& options) {
  Rig rig(options);
  Report report(options, 0,
                {word("library", rig.description()), whole("sources", options.sources)});
  for (const bool posted : {true, false}) {
    for (const bool random : {false, true}) {
      double first = 0;
      for (const uint64_t depth : options.depths) {
        const double seconds = seconds_per_match(options, rig, {posted, random, depth});
        if (first == 0) first = seconds;
        report.add({word("waiting", posted ? "posted" : "unexpected"),
                    word("order", random ? "random" : "posting"), whole("depth", depth),
                    figure("match_ns", seconds * 1e9, 1), figure("ratio", seconds / first, 2)});
      }
    }
  }
  report.finish();
  return 0;
}

}  // namespace xe::bench
