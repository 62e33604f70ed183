// The counters' storage, their names and the report.
#include "util/counters.hpp"

#include <unistd.h>

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe {
namespace {

// The names are in the order of enum Counter.
constexpr std::array kNames{"rdma_bytes",        "ipc_bytes",
                            "eager_bytes",       "device_bounce_bytes",
                            "staged_bytes",      "registrations",
                            "cma_bytes",         "stream_bytes",
                            "device_rdma_bytes", "exports",
                            "imports",           "device_copies",
                            "connections",       "device_eager_bytes",
                            "direct_rma_bytes",  "software_rma_bytes",
                            "reconnections"};
static_assert(kNames.size() == static_cast<size_t>(Counter::reconnections) + 1);

constinit std::array<std::atomic<uint64_t>, kNames.size()> totals{};
constinit std::atomic<StagingWatcher> staging_watcher{nullptr};

// The statistics that need a lock.
struct StatsRegistry {
  std::mutex mutex;
  std::vector<const CounterShare*> shares;
  std::map<std::string, uint64_t, std::less<>> staged_by_reason;
  std::map<std::string, uint64_t, std::less<>> software_rma_by_reason;
};

StatsRegistry& registry() {
  // It is never destroyed, because endpoints may be closed after static destructors have run.
  static StatsRegistry& instance = *new StatsRegistry;
  return instance;
}

}  // namespace

void count(Counter counter, uint64_t amount) {
  totals[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

uint64_t read_counter(Counter counter) {
  const std::lock_guard lock(registry().mutex);
  uint64_t total = totals[static_cast<size_t>(counter)];
  for (const CounterShare* share : registry().shares) {
    if (share->counter() == counter) total += share->value();
  }
  return total;
}

std::optional<Counter> counter_named(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (name == kNames[i]) return static_cast<Counter>(i);
  }
  return std::nullopt;
}

Status admit_staging(uint64_t bytes, std::string_view reason) {
  if (settings().staging == Staging::never) {
    const auto forbidden =
        fail(FI_EPERM, "FI_XE_VERBS_STAGING=never forbids staging through the host: {}", reason);
    tell_user(forbidden.value().cause);
    return forbidden;
  }
  count(Counter::staged_bytes, bytes);
  if (const StagingWatcher watcher = staging_watcher) watcher(bytes, reason);
  const std::lock_guard lock(registry().mutex);
  const auto [entry, first] = registry().staged_by_reason.emplace(reason, 0);
  if (first) log_warn("staging device data through the host: {}", reason);
  entry->second += bytes;
  return {};
}

void watch_staging(StagingWatcher watcher) { staging_watcher = watcher; }

void count_software_rma(uint64_t bytes, std::string_view reason) {
  count(Counter::software_rma_bytes, bytes);
  const std::lock_guard lock(registry().mutex);
  auto& totals_by_reason = registry().software_rma_by_reason;
  auto entry = totals_by_reason.find(reason);
  if (entry == totals_by_reason.end()) {
    log_info("RMA needs the target's software: {}", reason);
    entry = totals_by_reason.emplace(reason, 0).first;
  }
  entry->second += bytes;
}

std::string counter_report() {
  std::string report = fmt::format("xe_verbs: pid={}", ::getpid());
  for (size_t i = 0; i < kNames.size(); ++i) {
    report += fmt::format(" {}={}", kNames[i], read_counter(static_cast<Counter>(i)));
  }
  report += '\n';
  const std::lock_guard lock(registry().mutex);
  for (const auto& [reason, bytes] : registry().staged_by_reason) {
    report += fmt::format("xe_verbs: process {} staged {} bytes: {}\n", ::getpid(), bytes, reason);
  }
  for (const auto& [reason, bytes] : registry().software_rma_by_reason) {
    report +=
        fmt::format("xe_verbs: process {} left {} bytes of RMA to its targets' software: {}\n",
                    ::getpid(), bytes, reason);
  }
  return report;
}

CounterShare::CounterShare(Counter counter) : counter_(counter) {
  const std::lock_guard lock(registry().mutex);
  registry().shares.push_back(this);
}

CounterShare::~CounterShare() {
  const std::lock_guard lock(registry().mutex);
  std::erase(registry().shares, this);
  count(counter_, value());
}

}  // namespace xe
