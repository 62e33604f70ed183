# shellcheck shell=bash disable=SC2034 # The suites use the variable.
# What the verbs transport's suites share.
# shellcheck source=scripts/lib/suite.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../../../scripts/lib/suite.sh"

scenarios=$XE_BUILD/prov/xe_verbs/test/ib/scenarios
ulimit -l 8192 # It decides how many buffers an endpoint has.

on_gpu() {
  ZE_ENABLE_ALT_DRIVERS=$XE_PREFIX/lib/xe_verbs/libze_xe_sim.so "$@"
}

# usage: next_line_is FIRST SECOND
# After `prints`: a line that matches SECOND directly follows one that matches FIRST.
next_line_is() { sed -nE "\|$1|{n;p}" "$XE_SCRATCH/output" | grep -E -- "$2"; }

with_two_rails() {
  rdma link add rxe1 type rxe netdev net1
  trap 'rdma link del rxe1' EXIT
  "$@"
}

# Checks that mostly wait do so side by side. Each argument is a command, split at blanks.
together() {
  local status=0 command job jobs=() words
  for command; do
    read -ra words <<<"$command"
    "${words[@]}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  return $status
}
