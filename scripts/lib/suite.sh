# shellcheck shell=bash
# Sourced by every *.suite, whose results it prints as TAP; docs/testing.md describes it.
#
#   check NAME COMMAND...   runs a command, or a shell function under errexit and pipefail
#   skip NAME REASON
#   from_level normal|full  the checks that follow are skipped in a shorter run
#   finish                  prints the TAP plan, without which the suite fails, and exits
#   external NAME           the path of a cached download (external.sh)
#
# A check may take $XE_TIMEOUT seconds (`XE_TIMEOUT=300 check ...`), and `XE_NEEDS=full check ...`
# gives it a level of its own. One that exits 77 is skipped, with its last line as the reason.
# A command that fails outside any check fails the suite. $XE_SCRATCH is removed at exit.
# XE_ONLY=REGEX selects checks by name; XE_VERBOSE=1 shows the output of those that pass too.
# If $XE_SKIP_REASON is not empty, every check is skipped for that reason.

XE_SOURCE=${XE_SOURCE:-$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)}
export XE_SOURCE
export XE_BUILD=${XE_BUILD:-$XE_SOURCE/build/obj}
export XE_PREFIX=${XE_PREFIX:-$XE_SOURCE/build}
export XE_LEVEL=${XE_LEVEL:-normal}
export PATH=$XE_PREFIX/bin:$PATH
export FI_PROVIDER_PATH=$XE_PREFIX/lib/libfabric

# shellcheck source=scripts/lib/external.sh
. "$XE_SOURCE/scripts/lib/external.sh"
# shellcheck source=scripts/lib/loopback.sh
. "$XE_SOURCE/scripts/lib/loopback.sh"

XE_SCRATCH=$(mktemp -d)
export XE_SCRATCH
suite_results=0 suite_failed=0
suite_job='' suite_watchdog='' suite_level=quick

# Ends whatever the current check left running. Launchers need TERM to take their ranks along.
suite_stop() {
  [[ $suite_job ]] || return 0
  kill -KILL -- "-$suite_watchdog" 2>/dev/null || true
  kill -TERM -- "-$suite_job" 2>/dev/null || true
  suite_job=''
}
trap 'suite_stop; rm -rf "$XE_SCRATCH"' EXIT

# usage: suite_result ok|'not ok' NAME SUFFIX
# Prints one TAP result. A # in the name is escaped, since it could start a SKIP or TODO directive.
suite_result() {
  suite_results=$((suite_results + 1))
  [[ $1 == ok ]] || suite_failed=$((suite_failed + 1))
  printf '%s %d - %s %s\n' "$1" "$suite_results" "${2//'#'/'\#'}" "$3"
}

# Turns a check's output into TAP comments, so that none of it is taken for a result.
suite_comment() { tr -d '\0' | cut -b -2000 | awk '{ print "# " $0 }'; }

trap 'suite_result "not ok" "a command outside any check" "(status: $?, line $LINENO)"' ERR

# usage: at_least LEVEL
# Whether this run is that long. It may choose a size, but must not hide a check from the totals.
at_least() {
  local -A rank=([quick]=0 [normal]=1 [full]=2)
  ((${rank[$XE_LEVEL]:?is not quick, normal or full} >= ${rank[$1]:?is not quick, normal or full}))
}

from_level() { suite_level=$1; }

# Prints why this run leaves out the next check, or nothing if it does not.
suite_reason_to_skip() {
  local level=${XE_NEEDS:-$suite_level}
  if ! at_least "$level"; then
    if [[ $level == full ]]; then echo "needs --full"; else echo "--quick leaves it out"; fi
  elif [[ ${XE_SKIP_REASON:-} ]]; then
    echo "$XE_SKIP_REASON"
  elif [[ $0 =~ \.(guest|pair)\.suite$ && -z ${XE_GUEST_NODES:-} ]]; then
    echo "needs the guest, which --quick does not boot"
  fi
}

skip() {
  [[ $1 =~ ${XE_ONLY:-} ]] || return 0
  suite_result ok "$1" "# SKIP $2"
}

# Locals carry a prefix because the checked function sees them.
check() {
  [[ $1 =~ ${XE_ONLY:-} ]] || return 0
  local suite_name=$1 suite_limit=${XE_TIMEOUT:-120} suite_start=$SECONDS suite_status=0
  local suite_log=$XE_SCRATCH/.log suite_late=$XE_SCRATCH/.late suite_reason
  shift
  suite_reason=$(suite_reason_to_skip) || exit 2
  if [[ $suite_reason ]]; then
    skip "$suite_name" "$suite_reason"
    return
  fi

  # Job control gives the check and its watchdog a process group each.
  set -m
  (
    set +m -e -o pipefail
    unset XE_NEEDS
    "$@"
  ) >"$suite_log" 2>&1 </dev/null &
  suite_job=$!
  (
    sleep "$suite_limit"
    : >"$suite_late"
    kill -TERM -- "-$suite_job"
    sleep 5
    kill -KILL -- "-$suite_job"
  ) >/dev/null 2>&1 </dev/null &
  suite_watchdog=$!
  disown
  set +m
  wait "$suite_job" 2>/dev/null || suite_status=$?

  if [[ -e $suite_late ]]; then
    sleep 2
    kill -KILL -- "-$suite_job" 2>/dev/null || true
    rm "$suite_late"
    suite_status="no result after $suite_limit s"
  fi
  suite_stop

  case $suite_status in
    0)
      suite_result ok "$suite_name" "($((SECONDS - suite_start)) s)"
      [[ -z ${XE_VERBOSE:-} ]] || suite_comment <"$suite_log"
      ;;
    77) skip "$suite_name" "$(tail -n 1 "$suite_log")" ;;
    *)
      suite_result 'not ok' "$suite_name" "(status: $suite_status)"
      tail -n 200 "$suite_log" | suite_comment
      ;;
  esac
}

finish() {
  echo "1..$suite_results"
  exit $((suite_failed > 0))
}

# usage: with NAME=VALUE... COMMAND...
# Runs a command with these environment variables. Unlike env, it can run a shell function.
with() (
  while [[ $1 == *=* ]]; do
    export "${1?}"
    shift
  done
  "$@"
)

# usage: prints REGEX COMMAND...
# Inside a check: the command must succeed, and a line of its output or its errors must match the
# extended regular expression. All that it printed stays in $XE_SCRATCH/output.
prints() {
  "${@:2}" 2>&1 | tee "$XE_SCRATCH/output"
  grep -qE -- "$1" "$XE_SCRATCH/output"
}

# usage: need VARIABLE NAME
# Inside a check: sets VARIABLE to the prefix of a conda-forge environment. The check is skipped
# if no program can fetch one, and fails if the download does.
need() {
  if ! conda_program >/dev/null; then
    echo "$2 needs micromamba, mamba or conda"
    exit 77
  fi
  printf -v "$1" %s "$(external "$2")"
  [[ ${!1} ]]
}

# usage: use_simulator PROFILE
# The simulated driver without the MPI glue, which `xe-run --sim` would add.
use_simulator() {
  export XE_SIM_PROFILE=$1 ZE_ENABLE_ALT_DRIVERS=$XE_PREFIX/lib/xe_verbs/libze_xe_sim.so
  export LD_PRELOAD=$ZE_ENABLE_ALT_DRIVERS${LD_PRELOAD:+:$LD_PRELOAD}
  [[ ${XE_SANITIZER:-} != tsan ]] || LD_PRELOAD=libtsan.so.2:$LD_PRELOAD # See scripts/test.
}

# usage: await_listener PID
# In a network of the suite's own: returns when a TCP port is open, or the process has gone.
await_listener() {
  while kill -0 "$1" 2>/dev/null && ! grep -qsE '^ *[0-9]+: [^ ]+ [^ ]+ 0A ' /proc/net/tcp{,6}; do
    sleep 0.05
  done
}

# usage: counted KEY FILE
# The sum of one of the counters that FI_XE_VERBS_STATS=1 printed into FILE; fails if none did.
counted() {
  grep -aoE "xe_verbs: pid=.* $1=[0-9]+" "$2" |
    awk -F= '{ sum += $NF } END { if (NR == 0) exit 1; printf "%.0f\n", sum }'
}
