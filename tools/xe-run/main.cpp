// xe-run: prepares one rank's environment, then becomes the program.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <exception>
#include <string>
#include <vector>

#include "common/launcher.hpp"
#include "common/run_variables.hpp"
#include "support/command_line.hpp"
#include "support/environment.hpp"
#include "xe-run/placement.hpp"
#include "xe-run/profiling.hpp"
#include "xe-run/records.hpp"
#include "xe-run/sysman.hpp"
#include "xe-run/watcher.hpp"

namespace xe::run {
namespace {

constexpr const char* kTool = "xe-run";

// These are the exit statuses that env(1) uses.
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

struct Request {
  std::string simulator;
  bool no_glue = false;
  bool all_devices = false;
  bool map = false;
  bool progress = false;
  bool report = false;
  Profiling profiling{.table = false, .trace = {}, .folder = default_records_folder()};
  bool has_program = false;
};

// If a program follows, standard output is left to it.
void show(const Request& request, const std::string& line) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  fmt::print(request.has_program ? stderr : stdout, "{}: {}\n", host.data(), line);
}

Result<std::vector<Tile>> survey_and_warn() {
  auto machine = survey_tiles();
  const auto problem = machine ? mask_problem(*machine) : std::nullopt;
  if (problem) fmt::print(stderr, "{}: {}\n", kTool, *problem);
  return machine;
}

Status place(const Request& request) {
  const auto rank = xe::local_rank();
  if (!rank) return fail(rank);
  const std::optional<uint64_t> local_rank = *rank;
  if (request.all_devices || (!local_rank && request.has_program)) {
    if (request.map) show(request, "every GPU and NIC stays visible");
    if (sysman_is_chosen() && !mask_is_set()) return {};
    // Nothing else needs the survey here, so the program still runs if it fails.
    if (const auto machine = survey_and_warn()) enable_sysman_for(visible_tiles(*machine));
    return {};
  }
  const auto machine = survey_and_warn();
  if (!machine) return fail(machine);
  const Placement placement(*machine);
  if (local_rank) {
    if (request.map) show(request, placement.describe(*local_rank));
    placement.apply(*local_rank);
    enable_sysman_for(visible_tiles(*machine));
    return {};
  }
  for (size_t each = 0; each < std::max<size_t>(placement.tile_count(), 1); ++each) {
    show(request, placement.describe(each));
  }
  return {};
}

// The survey of tiles runs in this process, and Intel's driver finds none without the fake kernel.
// So xe-run starts again with that preloaded.
Status load_fake_kernel(const tools::Installation& installation, char** argv) {
  constexpr const char* kRestarted = "XE_RUN_RESTARTED";
  if (tools::variable(kRestarted).empty()) {
    tools::set_variable(kRestarted, "1");
    ::execv(installation.running_tool.c_str(), argv);
    return fail_call(installation.running_tool.c_str());
  }
  ::unsetenv(kRestarted);
  return {};
}

// The glue starts the processes that this one spawns in the same way.
void record_invocation(const tools::Installation& installation, const Request& request) {
  std::string options = request.simulator.empty() ? "" : "--sim=" + request.simulator;
  if (request.all_devices) options += " --all-devices";
  if (request.no_glue) options += " --no-glue";
  if (request.progress) options += " --progress";
  tools::set_variable(kRunProgramVariable, installation.running_tool);
  tools::set_variable(kRunOptionsVariable, options);
}

Status prepare(const Request& request, char** argv) {
  const tools::Installation installation = tools::find_installation();
  Status status = tools::use_provider(installation);
  if (status && !request.simulator.empty())
    status = tools::use_simulator(installation, request.simulator);
  if (status && request.simulator.starts_with("intel-"))
    status = load_fake_kernel(installation, argv);
  // Without its watcher a rank still prints its statistics, unless it is killed.
  if (status && request.has_program) static_cast<void>(watch_statistics());
  if (status && request.profiling.is_wanted()) {
    status = tools::use_profiler(installation).and_then([&] {
      return start_recording(request.profiling);
    });
  }
  if (status && !request.no_glue) status = tools::use_glue(installation);
  if (request.progress) tools::set_variable("FI_XE_VERBS_PROGRESS", "on");
  record_invocation(installation, request);
  return status ? place(request) : status;
}

int become(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  ::execvp(arguments.front(), arguments.data());
  const Error error = fail_call(arguments.front()).value();
  return tools::complain(kTool, error.cause, error.code == ENOENT ? kNotFound : kCannotRun);
}

int report_only(Request request) {
  if (request.has_program) {
    return tools::complain(kTool, "--report runs no program; name a folder with --records",
                           tools::kUsageStatus);
  }
  request.profiling.table = true;
  const Status reported = report(request.profiling, stdout);
  return reported ? 0 : tools::complain(kTool, reported.error().cause, kOwnFailure);
}

int run(int argc, char** argv) {
  Request request;
  const tools::Command command{
      .name = kTool,
      .description = "Runs one rank of a job on xe_verbs: mpiexec -n 2 xe-run ./app",
      .options = {tools::choice(
                      "--sim", request.simulator,
                      {"max", "battlemage", "intel-max", "intel-battlemage", "intel-flex"},
                      "Use no GPU, but the simulated driver, or Intel's over a fake kernel"),
                  tools::flag("--all-devices", request.all_devices,
                              "Leave every GPU and NIC visible to every rank"),
                  tools::flag("--map", request.map,
                              "Print this rank's tile and NICs; without a program, the node's"),
                  tools::flag("--no-glue", request.no_glue, "Do not preload the MPI glue"),
                  tools::flag("--progress", request.progress,
                              "Move messages and collectives while the program computes"),
                  tools::flag("--profile", request.profiling.table,
                              "End with a table of the job's MPI calls, paths and staging"),
                  tools::text("--trace", request.profiling.trace, "FILE",
                              "Write a timeline of the job's MPI calls, which Perfetto opens"),
                  tools::text("--records", request.profiling.folder, "FOLDER",
                              "Where the ranks record for those two; all hosts must share it"),
                  tools::flag("--report", request.report,
                              "Run nothing, but print the table from the records, and --trace")},
      .operands = "PROGRAM [ARGUMENT...]"};
  tools::Invocation given = tools::parse(command, argc, argv);
  if (given.exit_status) return *given.exit_status;
  request.has_program = !given.operands.empty();
  if (request.report) return report_only(request);
  if (!request.has_program && (!request.map || request.profiling.is_wanted())) {
    return tools::complain(kTool, "name a program to run; see --help", tools::kUsageStatus);
  }
  // Only the glue can take the profiler's wrappers out of the way of another MPI.
  if (request.no_glue && request.profiling.is_wanted()) {
    return tools::complain(kTool, "--profile and --trace need the glue; leave out --no-glue",
                           tools::kUsageStatus);
  }
  if (const Status ready = prepare(request, argv); !ready) {
    return tools::complain(kTool, ready.error().cause, kOwnFailure);
  }
  return request.has_program ? become(given.operands) : 0;
}

}  // namespace
}  // namespace xe::run

int main(int argc, char** argv) try {
  return xe::run::run(argc, argv);
} catch (const std::exception& error) {
  return xe::tools::complain(xe::run::kTool, error.what(), xe::run::kOwnFailure);
}
