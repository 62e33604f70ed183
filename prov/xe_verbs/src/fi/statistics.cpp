// Counts open endpoints, so that the statistics are printed once when the last one closes.
#include "fi/statistics.hpp"

#include <cstdio>

#include "util/counters.hpp"
#include "util/process.hpp"
#include "util/settings.hpp"

namespace xe::fi {
namespace {

constinit std::atomic<bool> unreported{false};

}  // namespace

void note_endpoint_opened() {
  ++open_endpoints;
  unreported = true;
}

void note_endpoint_closed() {
  if (--open_endpoints == 0) print_statistics();
}

void print_statistics() {
  if (unreported.exchange(false) && settings().stats) std::fputs(counter_report().c_str(), stderr);
}

}  // namespace xe::fi
