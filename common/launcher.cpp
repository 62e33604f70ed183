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

}  // namespace

// The variables of Hydra, Open MPI, PALS and Slurm, in the order in which they are tried. Slurm's
// come last, because an mpiexec inside an allocation hands every rank the values of its own daemon.

Result<std::optional<uint64_t>> local_rank() {
  return first_number(
      {"MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID"});
}

Result<std::optional<uint64_t>> local_size() {
  return first_number({"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE",
                       "SLURM_NTASKS_PER_NODE"});
}

Result<std::optional<uint64_t>> world_rank() {
  return first_number({"PMI_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "SLURM_PROCID"});
}

}  // namespace xe
