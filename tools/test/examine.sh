# shellcheck shell=bash
# For the suites of xe-doctor.

# usage: examine STATUS COMMAND...
# Runs a command that ends in xe-doctor, with --json, and keeps what it finds.
examine() {
  local status=0
  "${@:2}" --json >"$XE_SCRATCH/found.json" || status=$?
  jq -r '.checks[] | "\(.verdict) \(.check): \(.detail) [\(.fix)]"' "$XE_SCRATCH/found.json"
  ((status == $1))
  jq -e --argjson status "$1" '.status == $status and
    all(.checks[]; (.verdict == "ok" or .verdict == "skipped") == (.fix == null))' \
    "$XE_SCRATCH/found.json"
}

# usage: found VERDICT CHECK DETAIL [FIX]
# The last three are regular expressions.
found() {
  echo "expecting: $*"
  jq -e --arg verdict "$1" --arg check "$2" --arg detail "$3" --arg fix "${4:-}" '
    any(.checks[]; .verdict == $verdict and (.check | test($check)) and (.detail | test($detail))
      and (.fix // "" | test($fix)))' "$XE_SCRATCH/found.json"
}
