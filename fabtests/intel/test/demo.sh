# shellcheck shell=bash
# xe-bench demo, judged by its own table and by the provider's counters.

# usage: demo_stages_nothing COMMAND...    (which must start xe-bench demo)
demo_stages_nothing() {
  local out=$XE_SCRATCH/demo
  FI_XE_VERBS_STATS=1 "$@" 2>&1 | tee "$out"
  grep -F "SIMULATED (Intel's driver over a fake kernel, no GPU)" "$out"
  grep -E '^ +64 MiB .* 0  verified$' "$out"
  [[ $(grep -c ' verified$' "$out") == "$(grep -c ' 0  verified$' "$out")" ]]
  (($(counted staged_bytes "$out") == 0))
}
