# shellcheck shell=bash
# Runs a Criterion program on Intel's driver, as one check for each of its tests.

# usage: criterion_test PROFILE PROGRAM TEST
# A test with parameters passes if any of them can run here. The others are listed for the caller.
criterion_test() {
  local results=$XE_SCRATCH/results
  xe-run --sim="$1" --all-devices --no-glue "$2" --jobs 1 --filter "$3" --tap="$results"
  sed -nE 's/^ok - .* # SKIP ?//p' "$results" | grep -v '^test was skipped$' >"$XE_SCRATCH/skipped" || true
  grep -qP '^ok - (?!.*# SKIP)' "$results" && return
  tail -n 1 "$XE_SCRATCH/skipped" | grep .
  : >"$XE_SCRATCH/skipped"
  return 77
}

# usage: check_criterion PROFILE PROGRAM REGEX
# REGEX chooses among the names, such as device/pairs_every_kind_on_max.
check_criterion() {
  local name reason names
  names=$("$2" --list |
    awk '/^[a-z]/ { suite = $1; sub(":", "", suite); next } { print suite "/" $2 }' | grep -E "$3")
  [[ $names ]] || check "$1: $2 has tests that match $3" false
  for name in $names; do
    : >"$XE_SCRATCH/skipped"
    intel_check "$1" "$1: $name" criterion_test "$1" "$2" "$name"
    while IFS= read -r reason; do skip "$1: $name, in part" "$reason"; done <"$XE_SCRATCH/skipped"
  done
}
