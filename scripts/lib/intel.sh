# shellcheck shell=bash
# For suites that run on Intel's driver (docs/intel-driver.md). Source it after suite.sh.
#
#   intel_check PROFILE NAME COMMAND...
#
# is `check NAME COMMAND...`, once the rig is known to work with PROFILE: intel-battlemage,
# intel-max or intel-flex. COMMAND itself says `xe-run --sim=PROFILE`. Debian unstable moves, so a
# driver that the rig has never met may defeat it. That skips the check, or fails it under --full.

intel_known_versions='^(22\.43\.|26\.27\.39122\.)'

# usage: intel_version PROFILE
intel_version() {
  local prefix
  if [[ $1 == intel-flex ]]; then
    dpkg-query -Wf '${Version}' intel-opencl-icd
  elif [[ ${XE_SIM_DRIVER:-} ]]; then
    cat "$XE_SIM_DRIVER/../version"
  else
    prefix=$(external intel-driver) && cat "$prefix/version"
  fi
}

# usage: intel_probe PROFILE
# Copies, fills, exports memory and runs a kernel, with none of the product. A suite does it once,
# and without the settings of whichever check comes first.
intel_probe() (
  local log=$XE_SCRATCH/.probe-$1 name
  for name in "${!XE_SIM_@}" "${!ZE_@}"; do
    [[ $name == XE_SIM_DRIVER || $name == XE_SIM_CACHE ]] || unset "$name"
  done
  if [[ ! -e $log.status ]]; then
    status=0
    timeout "$((${XE_TIMEOUT:-120} * 3 / 4))" xe-run --sim="$1" --all-devices --no-glue \
      "$XE_BUILD/fabtests/intel/test/probe" >"$log" 2>&1 || status=$?
    echo "$status" >"$log.status"
  fi
  [[ $(<"$log.status") == 0 ]] && return
  cat "$log"
  return 1
)

# usage: intel_run PROFILE COMMAND...
intel_run() {
  local intel_driver
  intel_driver=$(intel_version "$1")
  if ! intel_probe "$1"; then
    echo "the rig does not work with Intel's driver $intel_driver as $1"
    if [[ $intel_driver =~ $intel_known_versions ]] || at_least full; then return 1; fi
    return 77
  fi
  "${@:2}"
}

intel_check() {
  if [[ ${XE_SANITIZER:-} ]]; then
    skip "$2" "Intel's driver uses RTLD_DEEPBIND, which the sanitizers refuse"
  elif [[ ${XE_SIM_BACKING:-} == cuda ]]; then
    skip "$2" "Intel's driver has no CUDA backing"
  else
    check "$2" intel_run "$1" "${@:3}"
  fi
}
