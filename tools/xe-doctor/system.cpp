// Checks the kernel, the resource limits and the FI_XE_VERBS_* variables.
#include <sys/resource.h>
#include <unistd.h>

#include "topo/kernel.hpp"
#include "topo/limits.hpp"
#include "util/settings.hpp"
#include "xe-doctor/checks.hpp"

namespace xe::doctor {
namespace {

const char* state_of(std::optional<bool> option) {
  return !option ? "unknown" : *option ? "on" : "off";
}

// This only reports the kernel's options. The check of each NIC decides whether they matter.
void check_kernel(Report& report, bool network) {
  const topo::Kernel kernel = topo::read_kernel();
  report.ok("kernel", fmt::format("Linux {}; CONFIG_PCI_P2PDMA {}, CONFIG_DMABUF_MOVE_NOTIFY {}",
                                  kernel.release, state_of(kernel.peer_to_peer),
                                  state_of(kernel.move_notify)));
  if (!network) return;
  const std::string module = topo::gpu_module();
  const bool out_of_tree = module == "xe" ? kernel.xe_out_of_tree : kernel.i915_out_of_tree;
  report.judge("module", topo::check_gpu_module(), Verdict::failure,
               fmt::format("{} is loaded{}", module,
                           out_of_tree ? ", built outside the kernel's tree" : ""));
}

void check_descriptors(Report& report) {
  // An export takes two descriptors, the provider's and the driver's, and an import takes one. The
  // rest are for sockets and files.
  const uint64_t wanted = 3 * settings().cache_entries + 128;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  topo::Check problem;
  if (limit.rlim_cur < wanted) {
    problem = {
        fmt::format("a process may open {}, and full caches take about {}", limit.rlim_cur, wanted),
        "raise the limit (ulimit -n), or lower FI_XE_VERBS_CACHE_ENTRIES"};
  }
  report.judge("descriptors", problem, Verdict::warning, std::to_string(limit.rlim_cur));
}

void check_variables(Report& report) {
  std::string given;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("FI_") || text.starts_with("ZE_")) given += ' ' + std::string(text);
  }
  topo::Check problem;
  if (const Status valid = check_settings(); !valid) {
    problem = {valid.error().cause, "correct or unset it; fi_info -e lists the variables"};
  }
  report.judge("settings", problem, Verdict::failure, given.empty() ? "defaults" : given.substr(1));
  for (const std::string& warning : unknown_settings()) {
    report.add(Verdict::warning, "settings",
               {warning, "correct or unset it; fi_info -e lists the variables"});
  }
}

}  // namespace

void check_system(Report& report, bool network) {
  report.begin("System");
  check_kernel(report, network);
  if (network) {
    const uint64_t locked = topo::locked_memory_limit();
    report.judge("locked memory", topo::check_locked_memory(), Verdict::warning,
                 locked == RLIM_INFINITY ? "unlimited" : fmt::format("{} MiB", locked / kMiB));
  }
  check_descriptors(report);
  check_variables(report);
}

}  // namespace xe::doctor
