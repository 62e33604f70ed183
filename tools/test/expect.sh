# shellcheck shell=bash
# Assertions that the suites of the tools share.

# shellcheck source=scripts/lib/suite.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib/suite.sh"

# usage: prints_exactly EXPECTED COMMAND...
prints_exactly() { diff -u <(printf '%s\n' "$1") <("${@:2}" || echo "exit status $?"); }

# usage: refuses STATUS TEXT COMMAND...    It must say one line, which holds TEXT.
refuses() {
  local status=0 said
  said=$("${@:3}" 2>&1 >/dev/null) || status=$?
  echo "status $status: $said"
  [[ $status == "$1" && $said == *"$2"* && $said != *$'\n'* ]]
}

# usage: json_holds CONDITION COMMAND...    The command's output must satisfy a jq condition.
json_holds() {
  "${@:2}" | tee "$XE_SCRATCH/json"
  jq -en "input | $1" "$XE_SCRATCH/json"
}

# usage: check_with_mpi NAME COMMAND...
check_with_mpi() {
  if [[ -e $XE_PREFIX/lib/libxe_mpi_glue.so ]]; then
    check "$@"
  else
    skip "$1" "built without an MPI"
  fi
}
