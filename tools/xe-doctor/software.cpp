// Checks libfabric, the MPI on PATH and the glue.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <unistd.h>

#include <sstream>

#include "common/glue_settings.hpp"
#include "common/mpi_variables.hpp"
#include "common/values.hpp"
#include "support/environment.hpp"
#include "support/installation.hpp"
#include "topo/sysfs.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"
#include "xe-doctor/checks.hpp"
#include "xe-doctor/program.hpp"

namespace xe::doctor {
namespace {

enum class Mpi { unusable, mpich, open_mpi, intel };

bool libfabric_offers_provider() {
  fi_info* all = nullptr;
  if (fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &all) != 0) {
    return false;
  }
  bool found = false;
  for (const fi_info* info = all; info != nullptr; info = info->next) {
    found = found || info->fabric_attr->prov_name == std::string_view(kProviderName);
  }
  fi_freeinfo(all);
  return found;
}

bool check_provider(Report& report, const tools::Installation& installation) {
  const std::string libfabric =
      fmt::format("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
  const auto obstacle = provider_obstacle();
  if (obstacle) {
    report.add(Verdict::failure, "provider", {obstacle->text(), obstacle->fix});
  } else if (libfabric_offers_provider()) {
    report.ok("provider", libfabric + " finds xe_verbs");
    return true;
  }
  if (::dlopen(installation.provider.c_str(), RTLD_NOW) == nullptr) {
    report.add(Verdict::failure, "provider",
               {fmt::format("it does not load: {}", ::dlerror()),
                "install xe_verbs again, and the libraries that it needs"});
    return false;
  }
  if (!obstacle) {
    report.add(Verdict::warning, "provider",
               {libfabric + " does not find xe_verbs by itself",
                "use xe-run, or export FI_PROVIDER_PATH=" + installation.provider_directory});
  }
  return true;
}

// Empty if PATH has no such program.
std::string find_on_path(const char* program) {
  std::istringstream path(tools::variable("PATH"));
  for (std::string folder; std::getline(path, folder, ':');) {
    std::string candidate = fmt::format("{}/{}", folder.empty() ? "." : folder, program);
    if (::access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return {};
}

// The glue is not preloaded here, because it may have been built for another MPI.
Outcome ask(std::vector<std::string> command) {
  command.insert(command.begin(), {"-u", "LD_PRELOAD"});
  return run_program(command);
}

std::string field(const Outcome& answer, const std::string& label) {
  const std::string line = answer.line_with(label);
  return line.empty() ? line : normalized(line.substr(line.find(label) + label.size()));
}

Mpi check_mpich(Report& report, const std::string& folder) {
  const Outcome answer = ask({folder + "mpichversion"});
  const std::string device = field(answer, "MPICH Device:");
  const std::string found = fmt::format("MPICH {} in {}", field(answer, "MPICH Version:"), folder);
  if (device.empty()) {
    report.add(Verdict::warning, "MPI",
               {folder + "mpichversion does not tell how this MPICH was built",
                "make sure that it was configured with --with-device=ch4:ofi"});
  } else if (!device.starts_with("ch4") || device.find("ofi") == std::string::npos) {
    report.add(Verdict::failure, "MPI",
               {fmt::format("{}, built as {}, cannot use a libfabric provider", found, device),
                "put an MPICH configured with --with-device=ch4:ofi first on PATH (conda-forge's "
                "is one), or Open MPI with the OFI MTL, and build xe_verbs --with-mpi for it"});
    return Mpi::unusable;
  } else {
    report.ok("MPI", found + ", with ch4:ofi");
  }
  return Mpi::mpich;
}

Mpi check_open_mpi(Report& report, const std::string& folder) {
  const Outcome answer = ask({folder + "ompi_info", "--parsable"});
  const std::string found =
      fmt::format("Open MPI {} in {}", field(answer, "ompi:version:full:"), folder);
  if (answer.status != 0) {
    report.add(Verdict::warning, "MPI",
               {folder + "ompi_info does not tell how this Open MPI was built",
                "make sure that it was configured with --with-ofi"});
    return Mpi::open_mpi;
  }
  if (answer.line_with("mca:mtl:ofi:").empty()) {
    report.add(Verdict::failure, "MPI",
               {found + " lacks the OFI MTL", "use an Open MPI configured with --with-ofi"});
    return Mpi::unusable;
  }
  report.ok("MPI", found + ", with the OFI MTL");
  return Mpi::open_mpi;
}

Mpi check_mpi(Report& report) {
  const std::string mpiexec = find_on_path("mpiexec");
  if (mpiexec.empty()) {
    report.add(Verdict::warning, "MPI",
               {"there is no mpiexec on PATH", "load your MPI's module, if you use MPI"});
    return Mpi::unusable;
  }
  // The MPI's other programs lie beside the launcher itself, not beside a link to it.
  const std::string launcher = topo::resolve(mpiexec);
  const std::string folder = launcher.substr(0, launcher.rfind('/') + 1);
  const Outcome version = ask({mpiexec, "--version"});
  const auto says = [&](const char* text) { return !version.line_with(text).empty(); };
  if (says("Intel(R) MPI")) {
    report.ok("MPI", fmt::format("Intel MPI in {}; it needs I_MPI_FABRICS=ofi I_MPI_OFFLOAD=1 "
                                 "I_MPI_OFFLOAD_RDMA=1, and no glue",
                                 folder));
    return Mpi::intel;
  }
  if (says("Open MPI") || says("OpenRTE")) return check_open_mpi(report, folder);
  return check_mpich(report, folder);
}

void check_glue(Report& report, const tools::Installation& installation, Mpi mpi) {
  if (mpi != Mpi::mpich && mpi != Mpi::open_mpi) return;
  const char* rebuild = "build xe_verbs with --with-mpi for the MPI that you use";
  if (::access(installation.glue.c_str(), R_OK) != 0) {
    return report.add(Verdict::failure, "glue", {installation.glue + " is missing", rebuild});
  }
  const Outcome needs = ask({"ldd", installation.glue});
  const bool for_open_mpi = !needs.line_with("libopen-pal").empty();
  topo::Check problem;
  if (const std::string lacking = needs.line_with("not found"); !lacking.empty()) {
    problem = {"a library is missing: " + normalized(lacking), "add its folder to LD_LIBRARY_PATH"};
  } else if (for_open_mpi != (mpi == Mpi::open_mpi)) {
    problem = {fmt::format("it was built for {}, which is not the MPI on PATH",
                           for_open_mpi ? "Open MPI" : "MPICH"),
               fmt::format("put that MPI first on PATH, or {}", rebuild)};
  }
  report.judge("glue", problem, Verdict::failure, installation.glue);
}

// These are the checks that the glue makes as MPI starts. A job that srun starts may have no
// mpiexec to tell the family by.
void check_glue_variables(Report& report, Mpi mpi) {
  if (mpi == Mpi::intel) return;
  constexpr const char* kCheck = "MPI settings";
  std::vector<topo::Problem> problems;
  for (const MpiFamily family : {MpiFamily::mpich, MpiFamily::open_mpi}) {
    if (mpi == (family == MpiFamily::mpich ? Mpi::open_mpi : Mpi::mpich)) continue;
    for (const auto& obstacles : {network_obstacles(family), copying_obstacles(family)}) {
      for (const Obstacle& obstacle : obstacles)
        problems.push_back({obstacle.text(), obstacle.fix});
    }
  }
  if (const auto settings = glue::read_collective_settings(); !settings) {
    problems.push_back({settings.error().cause, "correct or unset it"});
  }
  for (const topo::Problem& problem : problems) report.add(Verdict::failure, kCheck, problem);
  if (problems.empty()) report.ok(kCheck, "none rules out device buffers");
  for (const std::string& warning : glue::unknown_glue_variables()) {
    report.add(Verdict::warning, kCheck, {warning, "correct or unset it; see man xe_mpi_glue"});
  }
}

}  // namespace

bool check_software(Report& report) {
  report.begin("Software");
  const tools::Installation installation = tools::find_installation();
  const bool loads = check_provider(report, installation);
  const Mpi mpi = check_mpi(report);
  check_glue(report, installation, mpi);
  check_glue_variables(report, mpi);
  return loads && check_settings();
}

}  // namespace xe::doctor
