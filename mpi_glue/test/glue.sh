# shellcheck shell=bash
# What the glue's suites share.
# shellcheck source=scripts/lib/suite.sh
. "${XE_SOURCE:-$(dirname "${BASH_SOURCE[0]}")/../..}/scripts/lib/suite.sh"

programs=$XE_BUILD/mpi_glue/test
if [[ ! -x $programs/scenarios ]]; then
  skip "MPI glue" "built without MPI"
  finish
fi
export XE_SIM_VIOLATIONS=abort UCX_TLS=self,sm UCX_LOG_LEVEL=error
# As Debian configures Open MPI 4, it has no windows on a communicator of one rank.
export OMPI_MCA_osc=^ucx OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
# Its windows would reach shared USM through system calls, which cannot fault the pages in.
export OMPI_MCA_btl_vader_single_copy_mechanism=none

is_mpich() { mpiexec --version 2>&1 | grep -q HYDRA; }

# usage: check_on_mpich NAME COMMAND...
check_on_mpich() {
  if is_mpich; then check "$@"; else skip "$1" "needs MPICH"; fi
}

# usage: glued PROFILE ranks=N COMMAND...
# Runs an MPI job with the glue, on the driver that PROFILE names. Each rank sees all the GPUs.
glued() {
  [[ $2 == ranks=* ]] || { echo "expected ranks=N after the profile, not '$2'" && return 2; }
  mpiexec -n "${2#ranks=}" xe-run --sim="$1" --all-devices "${@:3}"
}

# usage: scenario PROFILE ranks=N SCENARIO [NAME=VALUE...]    (one of those in *scenarios.cpp)
scenario() { glued "$1" "$2" "$programs/scenarios" "${@:3}"; }

# usage: collectives PROFILE ranks=N SCENARIO [NAME=VALUE...]    (one of collective/scenarios.cpp)
collectives() { glued "$1" "$2" "$programs/collective/collectives" "${@:3}"; }

unstaged() { with FI_XE_VERBS_STAGING=never "$@"; }
fails() { ! "$@"; }

# usage: differential PROFILE ranks=N seed=N steps=N max_bytes=N
# Random MPI calls must give the same results with the glue as in the reference run. That run is of
# the MPI as it comes, on the heap, with no glue and no provider. A suite makes it only once.
differential() {
  local program=$programs/differential/differential ranks=${2#ranks=} steps=${4#steps=} rank
  local stock=$XE_SCRATCH/stock-$2-$3-$4-$5 ours=$XE_SCRATCH/ours
  if [[ ! -e $stock ]]; then
    env -u FI_PROVIDER -u FI_PROVIDER_PATH \
      mpiexec -n "$ranks" "$program" memory=heap "${@:3}" record="$stock"
    touch "$stock"
  fi
  glued "$1" "$2" "$program" memory=mixed "${@:3}" record="$ours" || {
    tail -n 1 "$ours".*
    return 1
  }
  for ((rank = 0; rank < ranks; rank++)); do
    [[ $(wc -l <"$ours.$rank") == "$steps" ]]
    diff "$stock.$rank" "$ours.$rank"
  done
}
