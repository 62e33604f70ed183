# shellcheck shell=bash
# `external NAME` prints the prefix of something that the project does not contain, and fetches or
# builds it on first use. It fails, saying why on standard error, when that is impossible.
# Every checkout of one user shares the cache.
#
#   mpich-4.3.2 mpich-5.0.2   MPICH with ch4:ofi, libfabric 2.6 and UCX
#   mpich-tests               MPICH's own test suite, built for mpich-4.3.2 with Level Zero
#   debian-openmpi            the installed Open MPI, under its usual command names
#   impi                      Intel MPI and the IMB programs
#   dpcpp                     DPC++ 2025.3, with its OpenCL runtime for CPUs
#   ze-loader                 Level Zero loader 1.33
#   conda:SPEC[,SPEC...]      any other conda-forge environment
#   libfabric-2.1             built with Level Zero, with upstream's shm, tcp, verbs and rxm
#   fabtests                  upstream's, built with Level Zero; they run on any libfabric 2.x
#   guest-kernel              Debian's 6.12 image and modules, unpacked
#   intel-driver              Intel's GPU driver, its compiler and the loader, from Debian unstable

export XE_CACHE=${XE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/xe_verbs}

external_recipes=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/fetch

conda_program() {
  type -P micromamba || type -P mamba || type -P conda
}

external() {
  local prefix=$XE_CACHE/${1//[^A-Za-z0-9._-]/_}
  if [[ ! -e $prefix/.complete ]]; then
    mkdir -p "$XE_CACHE" || return
    flock "$prefix.lock" "$external_recipes" "$1" "$prefix" >&2 || return
  fi
  echo "$prefix"
}
