# shellcheck shell=bash disable=SC2154,SC2034 # scripts/bench has the other half of the variables.
# Who is measured, and with which settings. Where no one setting is best at every size, each is a
# contender of its own, and the best at a size is the one to beat.

declare -A peer_prefix=() peer_missing=()

# usage: provide_external KEY NAME
provide_external() {
  [[ -z ${peer_prefix[$1]:-} ]] || return 0
  [[ $peers == yes && -z ${peer_missing[$1]:-} ]] || return 1
  peer_prefix[$1]=$(external "$2") && return
  peer_missing[$1]=yes
  echo "Going on without $2" >&2
  return 1
}

provide_ucx() {
  provide_external ucx conda:ucx=1.22 || return
  local ucx=${peer_prefix[ucx]} sources=("$root"/tools/xe-bench/ports/{ucx_port.cpp,port.hpp,rma_port.hpp})
  ucx_plugin=$ucx/xe-bench-$(cat "${sources[@]}" | cksum | cut -d' ' -f1).so
  [[ -e $ucx_plugin ]] || "${CXX:-g++}" -std=c++20 -O2 -shared -fPIC -idirafter "$ucx/include" \
    "${sources[0]}" "$ucx/lib/libucp.so" -o "$ucx_plugin" >&2
}

have_mpich() { [[ $(mpiexec --version 2>&1) == *HYDRA* ]]; }

# Fails if the contender cannot run here.
provide_contender() {
  case $1 in
    ucx*) provide_ucx ;;
    mpich-ucx) have_mpich && provide_ucx ;;
    mpich-* | host-copy) have_mpich ;;
    glue*) type -P mpiexec >/dev/null ;;
    intel-mpi*) provide_external impi impi ;;
    shm-ze) provide_external ze libfabric-2.1 ;;
  esac
}

# usage: describe_contender CONTENDER ARGUMENT...
# Sets `command`. Reads `ranks`, which a row may set.
describe_contender() {
  local launcher=() settings=() wrapper=("$XE_PREFIX/bin/xe-run") options=() mpi=mpiexec
  # The preload takes the place of any older UCX that xe-bench's MPI brings along.
  local ucx=${peer_prefix[ucx]:-}/lib impi=${peer_prefix[impi]:-}
  local with_ucx=("LD_PRELOAD=$ucx/libucp.so.0:$ucx/libucs.so.0" UCX_MEMTYPE_CACHE=n "UCX_TLS=sm,self")
  local on_host=I_MPI_OFFLOAD_COPY_COLL_MAX_SIZE=1073741824
  case $1 in
    xe_verbs | glue | glue-exchange) ;;
    glue-strided) options=(--run=64) ;;
    xe_verbs-host) options=(--memory=host) ;;
    xe_verbs-verbs) settings=(FI_XE_VERBS_LOCAL=0) ;;
    glue-nonblocking | glue-persistent | glue-varying) options=("--form=${1#glue-}") ;;
    glue-tcp) settings=(FI_XE_VERBS_{LOCAL=0,DEVICE=none,FALLBACK=tcp}) ;;
    glue-staged) settings=(FI_XE_VERBS_STAGING=always) ;;

    ucx) settings=("${with_ucx[@]}") ;;
    ucx-eager) settings=("${with_ucx[@]}" UCX_RNDV_THRESH=inf UCX_MM_SEG_SIZE=32k) ;;
    ucx-verbs) settings=("${with_ucx[@]}" "UCX_TLS=rc_v,ud_v:aux") ;;
    shm) settings=(FI_PROVIDER=shm) ;;
    shm-sar) settings=(FI_PROVIDER=shm FI_SHM_DISABLE_CMA=1) ;;
    shm-ze) settings=(FI_PROVIDER=shm "LD_LIBRARY_PATH=${peer_prefix[ze]}/lib") ;;

    mpich-ucx) settings=("${with_ucx[@]}" MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1) ;;
    mpich-tcp) settings=(FI_PROVIDER=tcp MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1) ;;
    mpich-own | host-copy) settings=(FI_PROVIDER=shm MPIR_CVAR_CH4_NETMOD=ofi) ;;
    intel-mpi*)
      mpi=$impi/bin/mpiexec.hydra
      settings=("I_MPI_ROOT=$impi" "LD_LIBRARY_PATH=$impi/lib" "FI_PROVIDER_PATH=$impi/lib"
        FI_PROVIDER=shm I_MPI_FABRICS=shm I_MPI_OFFLOAD=1)
      ;;
    bare-copy | staged-copy) options=("--api=$1" --memory=exportable) ;;
  esac
  case $1 in
    ucx*) options=("--plugin=$ucx_plugin") ;;
    intel-mpi-copying) settings+=("$on_host") ;;
    intel-mpi-no-ipc) settings+=(I_MPI_OFFLOAD_IPC=0 "$on_host") ;; # Its kernels need IPC.
    host-copy) options=(--baseline) ;;
  esac
  case $1 in
    glue* | mpich-* | intel-mpi* | host-copy)
      launcher=("$mpi" -n "${ranks:-2}")
      [[ ! $2 =~ ^(latency|rate|bandwidth)$ ]] || options+=(--api=mpi)
      ;;
  esac
  # A GPU is always present. Every contender gets the same devices: xe-bench gives local rank N the Nth.
  wrapper+=(--all-devices)
  [[ $1 == glue* ]] || wrapper+=(--no-glue)
  [[ $sim == none ]] || wrapper+=("--sim=$sim")
  command=("${launcher[@]}" env -u FI_PROVIDER "${settings[@]}" "${wrapper[@]}"
    "$XE_PREFIX/bin/xe-bench" "${@:2}" "${options[@]}")
}
