// Runs a trial transfer over each transport, and reads from its counters which path the bytes took.
#include <set>
#include <sstream>

#include "gpu/query_pointer.hpp"
#include "support/environment.hpp"
#include "topo/sysfs.hpp"
#include "util/settings.hpp"
#include "xe-doctor/checks.hpp"
#include "xe-doctor/program.hpp"
#include "xe-doctor/trial.hpp"

namespace xe::doctor {
namespace {

// As run_trial takes them.
struct Route {
  size_t from;
  size_t to;
};

std::string name_of(size_t end) { return end == 0 ? "host" : fmt::format("GPU {}", end - 1); }

// From the provider's lines "xe_verbs: process 1 staged 2 bytes: reason".
std::string staging_reasons(const Outcome& outcome) {
  constexpr std::string_view kLead = " bytes: ";
  std::set<std::string> reasons;
  for (const std::string& line : outcome.lines) {
    const size_t lead = line.find(kLead, line.find(" staged "));
    if (lead != std::string::npos) reasons.insert(line.substr(lead + kLead.size()));
  }
  std::string all;
  for (const std::string& reason : reasons) all += (all.empty() ? "" : "; ") + reason;
  return all;
}

const char* fix_for_staging(const std::string& reasons) {
  if (reasons.find("P2P_DISTANCE") != std::string::npos) {
    return "use a NIC beside the GPU, or set FI_XE_VERBS_P2P_DISTANCE=any and measure";
  }
  if (reasons.find("a trial transfer") != std::string::npos) {
    return "see dmesg; turn ACS redirection off, and put the IOMMU in pass-through mode";
  }
  if (reasons.find("FI_XE_VERBS_") != std::string::npos) return "unset that variable";
  if (reasons.find("the GPUs") != std::string::npos) {
    return "update Intel's driver and the kernel; PCIe peer-to-peer needs both GPUs under one "
           "switch or host bridge, with ACS redirection off";
  }
  return "mend the failures above";
}

void judge_route(Report& report, const std::string& check, const std::string& line,
                 const Outcome& outcome) {
  uint64_t staged = 0;
  uint64_t bounced = 0;
  std::istringstream counts(line.substr(std::strlen(kRouteDone)));
  counts >> staged >> bounced;
  if (staged != 0) {
    const std::string reasons = staging_reasons(outcome);
    return report.add(
        Verdict::failure, check,
        {"verified, but staged through the host: " + reasons, fix_for_staging(reasons)});
  }
  std::pair<uint64_t, const char*> busiest{0, "packets"};
  for (const char* way : {"device copy", "RDMA read", "cross-memory attach", "packets"}) {
    uint64_t bytes = 0;
    if (counts >> bytes && bytes > busiest.first) busiest = {bytes, way};
  }
  report.ok(check, fmt::format("verified, by {}{}", busiest.second,
                               bounced != 0 ? " through a bounce buffer on the GPU" : ""));
}

topo::Problem breakdown(const Outcome& outcome) {
  std::string cause = outcome.line_with(kTrialFailed);
  cause.erase(0, cause.empty() ? 0 : cause.find(kTrialFailed) + std::strlen(kTrialFailed));
  if (cause.empty()) {
    cause = outcome.timed_out() ? fmt::format("nothing arrived within {} s", kPatienceSeconds)
                                : fmt::format("the trial ended with status {}", outcome.status);
  }
  // The provider says on standard error why it refuses.
  for (const std::string& line : outcome.lines) {
    if (!line.starts_with("xe_verbs: ") || line.starts_with("xe_verbs: p")) continue;
    if (cause.find(line.substr(line.find(' ') + 1)) == std::string::npos) cause += "; " + line;
  }
  return {cause,
          "mend the failures above and see dmesg; if there are none, report a bug with the "
          "output of xe-doctor --json"};
}

void try_link(Report& report, const std::string& link, std::vector<std::string> command,
              const std::vector<Route>& routes) {
  std::string ends;
  for (const Route& route : routes) ends += fmt::format(",{},{}", route.from, route.to);
  // A transfer that may not stage would fail as if data had been lost, and the later routes would
  // not be tried.
  if (settings().staging == Staging::never) command.emplace_back("FI_XE_VERBS_STAGING=auto");
  command.insert(command.end(), {"FI_PROVIDER=xe_verbs", "FI_XE_VERBS_STATS=1",
                                 topo::resolve("/proc/self/exe"), "--trial", ends.substr(1)});
  const Outcome outcome = run_program(command);

  const auto check_of = [&](const Route& route) {
    return fmt::format("{}, {} to {}", link, name_of(route.from), name_of(route.to));
  };
  auto route = routes.begin();
  for (const std::string& line : outcome.lines) {
    if (route == routes.end() || !line.starts_with(kRouteDone)) continue;
    judge_route(report, check_of(*route++), line, outcome);
  }
  if (route == routes.end() && outcome.status == 0) return;
  report.add(Verdict::broken, route == routes.end() ? link : check_of(*route++),
             breakdown(outcome));
  for (; route != routes.end(); ++route) report.skip(check_of(*route), "an earlier route broke");
}

}  // namespace

void check_transfers(Report& report, const std::vector<ib::Port>& ports, bool network) {
  report.begin("Transfers");
  if (const Status found = tools::use_provider(tools::find_installation()); !found) {
    return report.add(Verdict::failure, "provider", {found.error().cause, "install it elsewhere"});
  }
  const std::vector<size_t> used = gpus_for_jobs();
  const size_t gpus = used.size();
  const auto end = [&](size_t n) { return used[n % gpus] + 1; };
  std::vector<Route> routes{{0, 0}};
  if (gpus != 0) routes.insert(routes.end(), {{0, end(0)}, {end(0), 0}, {end(0), end(0)}});
  for (size_t n = 0; gpus > 1 && n < gpus; ++n) routes.push_back({end(n), end(n + 1)});
  try_link(report, "within the node", {"FI_XE_VERBS_LOCAL=1", "FI_XE_VERBS_DEVICE=none"}, routes);
  if (gpus == 0) report.skip("device memory", "there is no GPU");

  for (const ib::Port& port : ports) {
    routes = {{0, 0}};
    if (gpus != 0) routes.push_back({nearest_gpu(port) + 1, nearest_gpu(port) + 1});
    try_link(report, "over " + port.name(),
             {"FI_XE_VERBS_LOCAL=0", "FI_XE_VERBS_DEVICE=" + port.device,
              fmt::format("FI_XE_VERBS_PORT={}", port.number)},
             routes);
  }
  if (network && ports.empty()) report.skip("over verbs", "there is no usable NIC");
}

}  // namespace xe::doctor
