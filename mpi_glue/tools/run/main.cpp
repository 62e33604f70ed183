// xe-run: prepares one rank's environment, then becomes the program.
#include <unistd.h>

#include <exception>
#include <string>
#include <vector>

#include "run/environment.hpp"
#include "support/command_line.hpp"

namespace xe::run {
namespace {

constexpr const char* kTool = "xe-run";

// As env(1) has them.
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

struct Request {
  std::string profile;
  bool no_glue = false;
  bool all_devices = false;
};

Status prepare(const Request& request) {
  const tools::Installation installation = tools::find_installation();
  Status status = use_provider(installation);
  if (status && !request.profile.empty()) status = use_simulator(installation, request.profile);
  if (status && !request.no_glue) status = use_glue(installation);
  return status;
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

int run(int argc, char** argv) {
  Request request;
  const tools::Command command{
      .name = kTool,
      .description = "Runs one rank of a job on xe_verbs: mpiexec -n 2 xe-run ./app",
      .options = {tools::choice("--sim", request.profile, {"max", "battlemage"},
                                "Use the simulated GPU driver with this profile"),
                  tools::flag("--all-devices", request.all_devices,
                              "Leave every GPU and NIC visible to every rank"),
                  tools::flag("--no-glue", request.no_glue, "Do not preload the MPI glue")},
      .operands = "PROGRAM [ARGUMENT...]"};
  tools::Invocation given = tools::parse(command, argc, argv);
  if (given.exit_status) return *given.exit_status;
  if (given.operands.empty()) {
    return tools::complain(kTool, "name a program to run; see --help", tools::kUsageStatus);
  }
  if (const Status ready = prepare(request); !ready) {
    return tools::complain(kTool, ready.error().cause, kOwnFailure);
  }
  return become(given.operands);
}

}  // namespace
}  // namespace xe::run

int main(int argc, char** argv) try {
  return xe::run::run(argc, argv);
} catch (const std::exception& error) {
  return xe::tools::complain(xe::run::kTool, error.what(), xe::run::kOwnFailure);
}
