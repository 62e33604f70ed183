# shellcheck shell=bash disable=SC2154 # fabtests/upstream/run sets provider, link and here.
# How each kind of fabtest is started. Each function takes the test's command line.

readonly ENOSYS=38 ENODATA=61

# Another provider may decline a test; for xe_verbs that is a failure.
verdict() {
  if [[ $provider != xe_verbs ]] && (($1 == ENODATA || $1 == ENOSYS)); then
    echo "$provider does not support it"
    return 77
  fi
  return "$1"
}

one_sided() {
  "$@" -p "$provider" || verdict $?
}

# An address that does not resolve must give no provider.
refused() {
  local status=0
  "$@" -p "$provider" || status=$?
  ((status == ENODATA))
}

# shm listens on no port, so gets a second.
await_server() {
  if [[ $provider == shm ]]; then sleep 1; else await_listener "$1"; fi
}

# usage: serve_and_call SERVER... -- CLIENT...
serve_and_call() {
  local server=() server_pid status=0 bounded=(timeout --foreground "${limit:-0}")
  while [[ $1 != -- ]]; do server+=("$1") && shift; done
  "${bounded[@]}" "${server[@]}" &
  server_pid=$!
  await_server $server_pid
  if "${bounded[@]}" "${@:2}"; then
    wait $server_pid || verdict $?
  else
    status=$?
    kill $server_pid 2>/dev/null || true
    wait $server_pid || true
    verdict $status
  fi
}

# Left alone, the programs run these sizes but clear a gigabyte of buffers for larger ones.
# The largest is smaller over verbs, which are emulated.
two_sided() {
  local both=("$@" -p "$provider" -s 127.0.0.1) largest=1048576
  [[ $link == local ]] || largest=131072
  if [[ $1 =~ pingpong|_bw|unmap_mem && $* != *' -S '* ]]; then
    both+=(-S "l:64,256,1024,4096,65536,$largest")
  elif [[ $1 == fi_inject_test ]]; then
    both+=(-S 1024)
  elif [[ $1 == fi_multi_ep ]]; then
    both+=(-S 256)
  fi
  serve_and_call "${both[@]}" -- "${both[@]}" 127.0.0.1
}

# usage: ubertest PROGRAM CONFIGURATION OPTION...
# Its exit status ignores some failures, so its totals are read too.
ubertest() {
  local config=$XE_SCRATCH/config output=$XE_SCRATCH/output
  sed "s/xe_verbs/$provider/" "$here/ubertest/$2" >"$config"
  serve_and_call "$1" "${@:3}" -x -s 127.0.0.1 -- "$1" "${@:3}" -u "$config" 127.0.0.1 | tee "$output"
  awk '/^Success/ { passed += $NF } /^(ENODATA|ENOSYS|EIO|ERROR)/ { failed += $NF }
    END { exit !(passed > 0 && failed == 0) }' "$output"
}

multinode() {
  local rank=("$@" -n 3 -p "$provider" -s 127.0.0.1) pids pid
  "${rank[@]}" &
  pids=($!)
  await_server $!
  for _ in 1 2; do
    "${rank[@]}" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || verdict $?; done
}
