#include "strategy/spawn.hpp"

#include <cstdlib>
#include <deque>
#include <sstream>

#include "common/run_variables.hpp"
#include "runtime/info.hpp"
#include "runtime/nodes.hpp"

namespace xe::glue {
namespace {

// The arguments with which xe-run starts one program.
class Launch {
 public:
  Launch(const char* options, std::string command, char** arguments, MPI_Info info) {
    if (info != MPI_INFO_NULL) require(PMPI_Info_dup(info, &info_));
    // The launcher would look for xe-run there.
    if (const auto folder = info_value(info, "path")) {
      if (!command.starts_with('/')) command = *folder + '/' + command;
      require(PMPI_Info_delete(info_, "path"));
    }
    std::istringstream stream(options);
    for (std::string option; stream >> option;) words_.push_back(option);
    words_.insert(words_.end(), {"--", command});
    for (; arguments != MPI_ARGV_NULL && *arguments != nullptr; ++arguments) {
      words_.emplace_back(*arguments);
    }
    for (std::string& word : words_) pointers_.push_back(word.data());
    pointers_.push_back(nullptr);
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() {
    if (info_ != MPI_INFO_NULL) PMPI_Info_free(&info_);
  }

  char** arguments() { return pointers_.data(); }
  MPI_Info info() const { return info_; }

 private:
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
  MPI_Info info_ = MPI_INFO_NULL;
};

}  // namespace

int spawn(const Site& site, const Programs& programs, int root, MPI_Comm comm, MPI_Comm* made,
          int* errors) {
  const auto library = [&](const Programs& given) {
    return PMPI_Comm_spawn_multiple(given.count, const_cast<char**>(given.commands),
                                    given.arguments, given.processes, given.infos, root, comm, made,
                                    errors);
  };
  const char* tool = std::getenv(kRunProgramVariable);
  const char* options = std::getenv(kRunOptionsVariable);
  if (tool == nullptr || options == nullptr || comm == MPI_COMM_NULL) return library(programs);
  return guarded(site, [&] {
    if (rank_in(comm) != root || programs.commands == nullptr || programs.infos == nullptr) {
      return library(programs);
    }
    std::deque<Launch> launches;
    std::vector<char**> arguments;
    std::vector<MPI_Info> infos;
    for (int i = 0; i < programs.count; ++i) {
      if (programs.commands[i] == nullptr) return library(programs);
      char** own = programs.arguments != MPI_ARGVS_NULL ? programs.arguments[i] : MPI_ARGV_NULL;
      Launch& launch = launches.emplace_back(options, programs.commands[i], own, programs.infos[i]);
      arguments.push_back(launch.arguments());
      infos.push_back(launch.info());
    }
    const std::vector<const char*> commands(launches.size(), tool);
    return library(
        {programs.count, commands.data(), arguments.data(), programs.processes, infos.data()});
  });
}

}  // namespace xe::glue
