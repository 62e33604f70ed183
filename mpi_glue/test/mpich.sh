# shellcheck shell=bash
# Runs MPICH's own tests: none may fail under xe-run that passes without it. Each line of its test
# lists is one check, named like "mpich: coll/reduce 5", so XE_ONLY='^mpich: coll/' selects a folder.
# MPITEST_TIMEOUT is the number of seconds that a job may take.
# shellcheck source=scripts/lib/suite.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/suite.sh"

# XE_ONLY is ignored, so that a run of one folder does not end without a word.
give_up() {
  XE_ONLY='' skip "mpich: MPICH's test suite" "$1"
  finish
}

from_level full
reason=$(suite_reason_to_skip)
[[ -z $reason ]] || give_up "$reason"
mpi=$XE_CACHE/mpich-4.3.2
[[ $(ldd "$XE_PREFIX/lib/libxe_mpi_glue.so") == *"$mpi/lib/"* ]] ||
  give_up "needs a glue that is built for conda-forge's MPICH 4.3.2"
tests=$(external mpich-tests) || {
  XE_ONLY='' check "mpich: build MPICH's test suite" false
  finish
}

unset FI_PROVIDER FI_PROVIDER_PATH
export PATH=$PATH:$mpi/bin XE_SIM_VIOLATIONS=abort UCX_TLS=self,sm UCX_LOG_LEVEL=error
# Otherwise dtpools spreads a datatype over as much as 1 GiB.
export MPITEST_MAXBUFFER=$((64 << 20))
limit=${MPITEST_TIMEOUT:-60}
XE_TIMEOUT=$((3 * limit + 30))
xe_run='xe-run --sim=max'
# Hydra and spawn/join listen on every interface. A guest has no outside network to hide from.
enclosure=("$XE_SOURCE/scripts/lib/own-network")
# With fixed addresses an emulator translates each library once, and not again for every process.
[[ -z ${XE_GUEST_NODES:-} ]] || enclosure=(setarch --addr-no-randomize)
memory_option='arg=-(memtype|evenmemtype|oddmemtype|sendmem|recvmem|origmem|targetmem|resultmem)'

# usage: passes SECONDS WRAPPER FOLDER LINE
# Gives one line of a test list to MPICH's driver, which knows what each test should print.
# The result is left in $XE_SCRATCH/tap.
passes() (
  local work=$XE_SCRATCH/runs/$3 tap=$XE_SCRATCH/tap line=$4 seconds
  # Tests write where they run, and checkouts share the cache. Without a makefile, the driver
  # rebuilds nothing.
  mkdir -p "$work"
  cd "$work" || exit
  [[ -e testlist ]] || find "$tests/$3" -maxdepth 1 -type f ! -name Makefile ! -name '*.[cfo]' \
    ! -name '*.f90' -exec ln -st . {} +
  # The lists' own limits reach 10 minutes. Only a shorter one can be part of a test.
  if [[ $line =~ \ timeLimit=([0-9]+) ]] && ((BASH_REMATCH[1] > $1)); then
    line=${line/"${BASH_REMATCH[0]}"/}
  fi
  echo "$line" >one-test
  : >"$tap"
  MPITEST_TIMEOUT=$1 MPITEST_PROGRAM_WRAPPER=$2 "${enclosure[@]}" \
    "$tests/runtests" -tests=one-test -mpiexec="$mpi/bin/mpiexec" -tapfile="$tap" >/dev/null 2>&1
  grep -q '^ok ' "$tap" || exit
  # Where a test should abort, the driver would take a hang for success.
  seconds=$(sed -nE 's/^ok .* time=([0-9]+).*/\1/p' "$tap")
  if ((${seconds:-0} >= $1)) && [[ $line != timeout\ * ]]; then
    echo "## no result after $1 s" >>"$tap"
    exit 1
  fi
)

# The tests' allocator starts Level Zero even for host memory, so the driver stays. The stock MPI
# spins, so it gets longer.
passes_on_stock() (
  use_simulator max
  passes $((2 * limit)) '' "$@"
)

job_output() { sed -n "/^## Test output (expected/d; s/^## //p" "$XE_SCRATCH/tap"; }

# usage: on_host_memory LINE
# Given a list of counts, the reductions use device memory whatever else they are told.
on_host_memory() {
  sed -E "s/arg=-counts=([0-9]+)[0-9,]* (arg=-memtype=all)/arg=-count=\1 \2/
    s/($memory_option)=[a-z_]+/\1=host/g" <<<"$1"
}

# usage: no_worse FOLDER LINE
no_worse() {
  if [[ ! -x $tests/$1/${2%% *} ]]; then
    echo "${2%% *} was not built: see $tests.log"
    return 1
  fi
  if passes "$limit" "$xe_run" "$@"; then
    grep -q '# SKIP' "$XE_SCRATCH/tap" || return 0
    echo "the test finds a feature missing" >"$XE_SCRATCH/ours"
  else
    job_output >"$XE_SCRATCH/ours"
  fi
  head -n 40 "$XE_SCRATCH/ours"
  # These always use device memory, so there is nothing to compare them with.
  [[ $2 != *gpu=yes* && $1/$2 != pt2pt/pipeline\ * ]] || return 1
  if ! passes_on_stock "$1" "$(on_host_memory "$2")"; then
    echo "it fails on the stock MPI too: $(job_output | awk '/[a-z]/ && !found++' | cut -b -160)"
    return 77
  elif grep -q '# SKIP' "$XE_SCRATCH/tap"; then
    echo "it needs a feature that the stock MPI lacks"
    return 77
  fi
  echo "It passes on the stock MPI, with host memory."
  return 1
}

# usage: leave_out FOLDER LIST LINE
# Sets `reason` to why a test is not run, or to nothing. The rules from the third on keep the run
# under an hour on two cores.
declare -A seen
leave_out() {
  local program ranks variant
  read -r program ranks _ <<<"$3"
  variant=${seen[$1/$2/$program]:-0}
  seen[$1/$2/$program]=$((variant + 1))
  reason=''
  if [[ $3 == *xfail=* ]]; then
    reason="MPICH expects it to fail"
  elif [[ $1/$program == @(f08/io/c2f2ciof90|f77/rma/aintf) ]]; then
    reason="it does not compile in this release"
  elif [[ $3 == *\ mem=* ]]; then
    reason="it needs more than 1 GB"
  elif ((ranks > 10)); then
    reason="it needs more than 10 ranks"
  elif [[ ${XE_GUEST_NODES:-} ]] && ((ranks > 4)); then
    reason="under emulation it needs more than 4 ranks"
  elif [[ ${XE_GUEST_NODES:-} && $3 == @(large_acc_flush_local *|rma_contig *-iter=10000) ]]; then
    reason="it moves over 20 GB, which takes too long under emulation"
  elif [[ $2 == testlist.collalgo ]] && ((variant > 0)); then
    reason="only the first of a program's algorithm variants is run"
  elif [[ $2 == testlist.dtp && ${XE_GUEST_NODES:-} ]]; then
    [[ $3 == *'-type=MPI_INT arg=-count=17 '* ]] ||
      reason="under emulation only one short dtpools variant of a program is run"
  elif [[ $2 == testlist.dtp ]] && ((variant % 5 > 0)); then
    # A stride of five meets both types, and both equal and unequal counts.
    reason="only every fifth of a program's dtpools variants is run"
  fi
}

# usage: run_or_skip FOLDER LINE    (as `reason` says)
run_or_skip() {
  local name="mpich: $1/${2//arg=/}"
  if [[ $reason ]]; then skip "$name" "$reason"; else check "$name" no_worse "$@"; fi
}

# usage: one_test FOLDER LIST LINE
# The generator of dtpools variants names no memory, so those that can use a device's get a twin.
one_test() {
  leave_out "$@"
  run_or_skip "$1" "$3"
  case $1/$2 in
    pt2pt/*.dtp | part/*.dtp) run_or_skip "$1" "$3 arg=-sendmem=device arg=-recvmem=device" ;;
    rma/*.dtp) run_or_skip "$1" "$3 arg=-origmem=device arg=-targetmem=device arg=-resultmem=device" ;;
    coll/*.dtp) run_or_skip "$1" "$3 arg=-evenmemtype=device arg=-oddmemtype=device" ;;
  esac
}

# usage: walk FOLDER    (empty for the top)
# A line of a list names a folder, or a program, its ranks and its options.
walk() {
  local list line lines words
  for list in testlist testlist.gpu testlist.dtp testlist.collalgo; do
    [[ -e $tests/$1/$list ]] || continue
    mapfile -t lines <"$tests/$1/$list"
    for line in "${lines[@]}"; do
      read -ra words <<<"${line%%#*}"
      if ((${#words[@]} == 0)); then
        continue
      elif [[ -d $tests/$1/${words[0]} ]]; then
        walk "${1:+$1/}${words[0]}"
      else
        one_test "$1" "$list" "${words[*]}"
      fi
    done
  done
}
