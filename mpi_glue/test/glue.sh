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
# The stock MPI's UCX probes cross-memory attach with a null vector, which a sanitizer would read.
[[ -z ${XE_SANITIZER:-} ]] || UCX_TLS=self,posix
# As Debian configures Open MPI 4, it has no windows on a communicator of one rank.
export OMPI_MCA_osc=^ucx OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
# Its windows would reach shared USM through system calls, which cannot fault the pages in.
export OMPI_MCA_btl_vader_single_copy_mechanism=none

is_mpich() { [[ $(mpiexec --version 2>&1) == *HYDRA* ]]; }

# usage: check_on_mpich NAME COMMAND...
check_on_mpich() {
  if is_mpich; then check "$@"; else skip "$1" "needs MPICH"; fi
}

# usage: check_with_spawn NAME COMMAND...
check_with_spawn() {
  if [[ ${XE_SANITIZER:-} == tsan ]]; then
    skip "$1" "a spawned process loads the simulator before TSan, which then cannot start"
  else
    check_on_mpich "$@"
  fi
}

# usage: glued PROFILE ranks=N COMMAND...
# Runs an MPI job with the glue, on the driver that PROFILE names. Each rank sees all the GPUs.
# $XE_HOSTS may name the nodes, as mpiexec's -hosts does. Under scripts/lib/two-networks, the ranks
# take turns between its namespaces.
glued() {
  [[ $2 == ranks=* ]] || { echo "expected ranks=N after the profile, not '$2'" && return 2; }
  # shellcheck disable=SC2086 # The variable holds a command and its arguments.
  mpiexec ${XE_HOSTS:+-hosts "$XE_HOSTS"} -n "${2#ranks=}" ${XE_ON_OWN_NODE:-} \
    xe-run --sim="$1" --all-devices "${@:3}"
}

# usage: scenario PROFILE ranks=N SCENARIO [NAME=VALUE...]    (one of those in *scenarios.cpp)
scenario() { glued "$1" "$2" "$programs/scenarios" "${@:3}"; }

# usage: collectives PROFILE ranks=N SCENARIO [NAME=VALUE...]    (one of collective/scenarios.cpp)
collectives() { glued "$1" "$2" "$programs/collective/collectives" "${@:3}"; }

unstaged() { with FI_XE_VERBS_STAGING=never "$@"; }
fails() { ! "$@"; }

# usage: compare_runs PROFILE ranks=N memory=mixed|device steps=N ARGUMENT...
# The differential program must give the same results with the glue as in the reference run. That
# run is of the MPI as it comes, on the heap, with no glue and no provider. A suite makes it only once.
compare_runs() {
  local program=$programs/differential/differential ranks=${2#ranks=} rank
  local stock="$XE_SCRATCH/stock $2 ${*:4}" ours=$XE_SCRATCH/ours
  stock=${stock// /-}
  if [[ ! -e $stock ]]; then
    # On an intercommunicator, the default for MPI_Scatter_init in MPICH 4.3 can give wrong bytes.
    MPIR_CVAR_ISCATTER_INTER_ALGORITHM=sched_linear env -u FI_PROVIDER -u FI_PROVIDER_PATH \
      mpiexec -n "$ranks" "$program" memory=heap "${@:4}" record="$stock"
    touch "$stock"
  fi
  [[ -z ${XE_HOSTS:-} ]] || on-node node1 mkdir -p "$XE_SCRATCH"
  rm -f "$ours".*
  glued "$1" "$2" "$program" "${@:3}" record="$ours" || {
    tail -n 1 "$ours".*
    return 1
  }
  for ((rank = 0; rank < ranks; rank++)); do
    # shellcheck disable=SC2094 # The file is read on the other guest.
    [[ -e $ours.$rank ]] || on-node node1 cat "$ours.$rank" >"$ours.$rank"
    [[ $(wc -l <"$ours.$rank") == "${4#steps=}" ]]
    diff "$stock.$rank" "$ours.$rank"
  done
}

# usage: differential PROFILE ranks=N seed=N steps=N max_bytes=N    (random MPI calls)
differential() { compare_runs "$1" "$2" memory=mixed "$4" "$3" "$5" calls=random; }

# usage: every_form PROFILE ranks=N memory=mixed|device seed=N [rounds=N]
# Each of the 21 collectives in each of its three forms, with staging refused. On device memory the
# blocks are too large to be eager, so the driver must count no payload between device and host.
every_form() {
  local rounds=${5:-rounds=1} sizes=(max_bytes=100000)
  [[ $3 == memory=mixed ]] || sizes+=(min_bytes=70000)
  unstaged compare_runs "$1" "$2" "$3" steps=$((63 * ${rounds#rounds=})) "$4" "${sizes[@]}" calls=collectives
  [[ $(grep -oE ' MPI_\w+ [012] ' "$XE_SCRATCH/ours.0" | sort -u | wc -l) == 63 ]]
}
