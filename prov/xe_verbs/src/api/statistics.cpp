#include "api/statistics.hpp"

#include <cstdio>

#include "base/counters.hpp"
#include "base/process.hpp"
#include "base/settings.hpp"

namespace xe::api {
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

}  // namespace xe::api
