# shellcheck shell=bash
# What the client suites share. No client here is given the MPI glue unless it says xe-run.

clients=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
[[ ${XE_GUEST_NODES:-}${XE_OWN_NETWORK:-} ]] || exec "$clients/../../scripts/lib/own-network" "$0"
# shellcheck source=scripts/lib/suite.sh
. "$clients/../../scripts/lib/suite.sh"
export FI_PROVIDER=xe_verbs FI_XE_VERBS_STATS=1
output=$XE_SCRATCH/output

# usage: expect KEY OPERATOR NUMBER
# Compares a counter of the last run's, summed over its processes.
expect() {
  local value
  value=$(counted "$1" "$output")
  echo "$1 is $value, and should be $2 $3"
  test "$value" "$2" "$3"
}

# usage: pingpong PREFIX OPTION...
pingpong() {
  local program=("$1/bin/fi_pingpong" -p xe_verbs -e rdm -c "${@:2}")
  "${program[@]}" &
  await_listener $!
  "${program[@]}" 127.0.0.1 2>&1 | tee "$output"
  wait $!
}

# usage: open_mpi RANKS ARGUMENT...
# Debian's build, with messages on the OFI MTL and windows on the OFI BTL, and no other way out.
open_mpi() {
  mpiexec.openmpi -n "$1" --bind-to none --mca pml cm \
    --mca mtl ofi --mca mtl_ofi_provider_include xe_verbs \
    --mca osc rdma --mca btl ofi --mca btl_ofi_provider_include xe_verbs "${@:2}" 2>&1 | tee "$output"
}

# usage: intel_mpi PROFILE COMMAND...
# Two ranks, with GPU buffers handed to the provider. The IMB programs prefer CUDA wherever they can
# load its runtime, so an empty file shadows it.
intel_mpi() {
  local impi
  need impi impi
  use_simulator "$1"
  : >"$XE_SCRATCH/libcudart.so"
  PATH=$impi/bin:$PATH LD_LIBRARY_PATH=$XE_SCRATCH:$impi/lib I_MPI_ROOT=$impi \
    I_MPI_FABRICS=ofi I_MPI_OFFLOAD=1 I_MPI_OFFLOAD_RDMA=1 \
    mpiexec.hydra -hosts 127.0.0.1 -localhost 127.0.0.1 -n 2 "${@:2}" 2>&1 | tee "$output"
}

# usage: intel_benchmarks COUNTER
# Four benchmarks, two ranks, two rounds, two sizes: COUNTER must have all those bytes.
intel_benchmarks() {
  intel_mpi max IMB-MPI1-GPU PingPong PingPing Sendrecv Exchange -mem_alloc_type device \
    -msglog 17:18 -iter 2 -warm_up off
  grep 'All processes entering MPI_Finalize' "$output"
  expect staged_bytes -eq 0
  expect "$1" -ge $((4 * 2 * 2 * (128 + 256) * 1024))
}

one_sided() {
  mpicc.openmpi -O1 "$clients/one_sided.c" -o "$XE_SCRATCH/one_sided"
  open_mpi 3 "$XE_SCRATCH/one_sided"
  grep -c '^rank . verified' "$output" | grep -x 3
  expect connections -gt 0
}
