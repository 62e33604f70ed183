#include "common/launcher.hpp"

#include <cstdlib>
#include <initializer_list>

#include "common/values.hpp"

namespace xe {
namespace {

Result<std::optional<uint64_t>> first_number(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    if (text == nullptr || *text == '\0') continue;
    if (const auto number = parse_number(text)) return number;
    return fail(FI_EINVAL, "{}='{}' is not a rank", name, text);
  }
  return std::nullopt;
}

bool under_torchrun() { return std::getenv("TORCHELASTIC_RUN_ID") != nullptr; }

}  // namespace

// The variables of Hydra, Open MPI, PALS, Flux and Slurm, in the order in which they are tried.
// Slurm's come last, because a launcher inside an allocation hands every rank the values of its own
// daemon. For the same reason torchrun's come first.

Result<std::optional<uint64_t>> local_rank() {
  if (under_torchrun()) return first_number({"LOCAL_RANK"});
  auto rank = first_number({"MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID",
                            "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"});
  if (!rank || *rank) return rank;
  // Other launchers imitate torchrun, and some scripts set -1 to say that there is no job.
  return first_number({"LOCAL_RANK"}).value_or(std::nullopt);
}

Result<std::optional<uint64_t>> local_size() {
  if (under_torchrun()) return first_number({"LOCAL_WORLD_SIZE"});
  return first_number({"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE",
                       "SLURM_NTASKS_PER_NODE"});
}

Result<std::optional<uint64_t>> world_rank() {
  if (under_torchrun()) return first_number({"RANK"});
  return first_number(
      {"PMI_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "SLURM_PROCID"});
}

bool speaks_for_node() { return local_rank().value_or(std::nullopt).value_or(0) == 0; }

}  // namespace xe
