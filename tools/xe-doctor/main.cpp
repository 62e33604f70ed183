// xe-doctor: says whether the direct path works on this machine and, if not, what to change.
#include "support/command_line.hpp"
#include "xe-doctor/checks.hpp"
#include "xe-doctor/topology.hpp"
#include "xe-doctor/trial.hpp"

namespace xe::doctor {
namespace {

constexpr const char* kTool = "xe-doctor";

struct Request {
  bool json = false;
  bool single_node = false;
  bool no_transfers = false;
  std::vector<uint64_t> trial;
};

std::vector<Leaf> leaves(const std::vector<ib::Port>& ports) {
  std::vector<Leaf> all;
  for (const gpu::Device* device : gpu::devices()) {
    all.push_back({topo::pci_device(device->info().pci_address),
                   fmt::format("GPU {} ({})", all.size(), device->info().name)});
  }
  for (const ib::Port& port : ports) all.push_back({port.pci, "NIC " + port.name()});
  return all;
}

int examine(const Request& request) {
  const bool network = !request.single_node;
  Report report(request.json);
  const bool traceable = others_may_trace();
  check_system(report, network);
  check_gpus(report);
  check_ptrace(report, traceable);
  const std::vector<ib::Port> ports = network ? check_nics(report) : std::vector<ib::Port>();
  report.draw(draw_topology(leaves(ports)));
  const bool provider_loads = check_software(report);
  if (provider_loads && !request.no_transfers) {
    check_transfers(report, ports, network);
  } else {
    report.begin("Transfers");
    report.skip("all", request.no_transfers ? "--no-transfers" : "the provider cannot start");
  }
  return report.finish();
}

int run(int argc, char** argv) {
  Request request;
  const tools::Command command{
      kTool,
      "Checks whether xe_verbs can move GPU memory directly here, and says what to change",
      {tools::flag("--json", request.json, "Print one JSON object, as for a bug report"),
       tools::flag("--single-node", request.single_node, "Leave out what only NICs need"),
       tools::flag("--no-transfers", request.no_transfers, "Inspect, but move no data"),
       tools::amounts("--trial", request.trial, 0, 4096, "Given by xe-doctor to its own child")}};
  if (const auto status = tools::parse(command, argc, argv).exit_status) return *status;
  return request.trial.empty() ? examine(request) : run_trial(request.trial);
}

}  // namespace
}  // namespace xe::doctor

int main(int argc, char** argv) try {
  return xe::doctor::run(argc, argv);
} catch (const std::exception& error) {
  return xe::tools::complain(xe::doctor::kTool, error.what());
}
