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

# usage: with NAME=VALUE... COMMAND...    (env, for functions too)
with() (
  while [[ $1 == *=* ]]; do
    export "${1?}"
    shift
  done
  "$@"
)

# usage: glued PROFILE RANKS COMMAND...
glued() { mpiexec -n "$2" xe-run --sim="$1" --all-devices "${@:3}"; }

# usage: scenario PROFILE RANKS NAME [ARGUMENT]
scenario() { glued "$1" "$2" "$programs/scenarios" "${@:3}"; }

unstaged() { with FI_XE_VERBS_STAGING=never "$@"; }
fails() { ! "$@"; }

# usage: prints REGEX COMMAND...
prints() {
  "${@:2}" 2>&1 | tee "$XE_SCRATCH/output"
  grep -qE -- "$1" "$XE_SCRATCH/output"
}

# usage: differential PROFILE RANKS SEED STEPS MAX_BYTES
# The reference is the MPI as it comes, on the heap: no glue, no provider.
differential() {
  local program=$programs/differential/differential rank
  local stock=$XE_SCRATCH/stock-$2-$3-$4-$5 ours=$XE_SCRATCH/ours
  if [[ ! -e $stock ]]; then
    env -u FI_PROVIDER -u FI_PROVIDER_PATH \
      mpiexec -n "$2" "$program" heap "${@:3}" "$stock"
    touch "$stock"
  fi
  glued "$1" "$2" "$program" mixed "${@:3}" "$ours" || {
    tail -n 1 "$ours".*
    return 1
  }
  for ((rank = 0; rank < $2; rank++)); do
    [[ $(wc -l <"$ours.$rank") == "$4" ]]
    diff "$stock.$rank" "$ours.$rank"
  done
}
