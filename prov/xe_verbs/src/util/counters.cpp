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

constexpr std::array kNames{
    "rdma_bytes",    "ipc_bytes",     "eager_bytes",  "device_bounce_bytes", "staged_bytes",
    "registrations", "cma_bytes",     "stream_bytes", "device_rdma_bytes",   "exports",
    "imports",       "device_copies", "connections"};
static_assert(kNames.size() == static_cast<size_t>(Counter::connections) + 1);

constinit std::array<std::atomic<uint64_t>, kNames.size()> totals{};

struct Ledger {
  std::mutex mutex;
  std::vector<const CounterShare*> shares;
  std::map<std::string, uint64_t, std::less<>> staged_by_reason;
};

Ledger& ledger() {
  static Ledger& only = *new Ledger;  // Outlives static destructors.
  return only;
}

}  // namespace

void count(Counter counter, uint64_t amount) {
  totals[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
}

uint64_t read_counter(Counter counter) {
  const std::lock_guard lock(ledger().mutex);
  uint64_t total = totals[static_cast<size_t>(counter)];
  for (const CounterShare* share : ledger().shares) {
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
    const auto refusal =
        fail(FI_EPERM, "FI_XE_VERBS_STAGING=never forbids staging through the host: {}", reason);
    tell_user(refusal.value().cause);
    return refusal;
  }
  count(Counter::staged_bytes, bytes);
  const std::lock_guard lock(ledger().mutex);
  const auto [entry, first] = ledger().staged_by_reason.emplace(reason, 0);
  if (first) log_warn("staging device data through the host: {}", reason);
  entry->second += bytes;
  return {};
}

std::string counter_report() {
  std::string report = fmt::format("xe_verbs: pid={}", ::getpid());
  for (size_t i = 0; i < kNames.size(); ++i) {
    report += fmt::format(" {}={}", kNames[i], read_counter(static_cast<Counter>(i)));
  }
  report += '\n';
  const std::lock_guard lock(ledger().mutex);
  for (const auto& [reason, bytes] : ledger().staged_by_reason) {
    report += fmt::format("xe_verbs: process {} staged {} bytes: {}\n", ::getpid(), bytes, reason);
  }
  return report;
}

CounterShare::CounterShare(Counter counter) : counter_(counter) {
  const std::lock_guard lock(ledger().mutex);
  ledger().shares.push_back(this);
}

CounterShare::~CounterShare() {
  const std::lock_guard lock(ledger().mutex);
  std::erase(ledger().shares, this);
  count(counter_, value());
}

}  // namespace xe
