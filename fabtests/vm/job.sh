# shellcheck shell=bash
# A job carries a command into a guest, and its results back, as a folder that both sides see:
# cwd, environment and command (NUL-separated, so nothing is ever quoted), stdout, stderr, status.

# usage: job_write FOLDER [NAME=VALUE...] -- COMMAND...
job_write() {
  local folder=$1 setting settings=()
  shift
  while [[ $1 != -- ]]; do settings+=("$1") && shift; done
  mkdir -p "$folder"
  printf '%s\0' "$PWD" >"$folder/cwd"
  { env -0 && for setting in "${settings[@]}"; do printf '%s\0' "$setting"; done; } >"$folder/environment"
  printf '%s\0' "${@:2}" >"$folder/command"
  : >"$folder/stdout"
  # Streams that share a destination share a file, which keeps their order.
  [[ /dev/stdout -ef /dev/stderr ]] || : >"$folder/stderr"
}

# usage: job_follow FOLDER PID
# Passes the job's output on until the process that runs it has ended. Writes made by another guest
# raise no inotify event.
job_follow() {
  local follow=(tail ---disable-inotify -c +1 -f -s 0.2 --pid "$2") errors=''
  if [[ -e $1/stderr ]]; then
    "${follow[@]}" "$1/stderr" >&2 &
    errors=$!
  fi
  "${follow[@]}" "$1/stdout" &
  wait $! ${errors:+"$errors"}
}

# usage: job_run FOLDER
# The command writes to pipes, since reopening /dev/stderr would truncate a file.
job_run() {
  local cwd environment command out err copiers status=0
  IFS= read -rd '' cwd <"$1/cwd"
  mapfile -d '' environment <"$1/environment"
  mapfile -d '' command <"$1/command"
  exec {out}> >(exec cat >>"$1/stdout")
  copiers=($!)
  if [[ -e $1/stderr ]]; then
    exec {err}> >(exec cat >>"$1/stderr" {out}>&-)
    copiers+=($!)
  else
    exec {err}>&"$out"
  fi
  env -i -C "$cwd" -- "${environment[@]}" /usr/bin/setsid -w -- "${command[@]}" \
    </dev/null 1>&"$out" 2>&"$err" {out}>&- {err}>&- || status=$?
  exec {out}>&- {err}>&-
  # A process left in the background may hold the pipes open for ever.
  for _ in {1..50}; do
    kill -0 "${copiers[@]}" 2>/dev/null || break
    sleep 0.1
  done
  sync
  echo "$status" >"$1/status"
}
