# shellcheck shell=bash disable=SC2154,SC2034 # scripts/bench has the other half of the variables.
# What each row runs. judge.jq has the targets that go with them.

declare -A row_sets=(
  [local]="latency rate bandwidth instructions one-sided mpi-pingpong mpi-rate mpi-bandwidth
    mpi-tcp host-collectives halo device-small device-large device-fabric device-pingpong device-allreduce
    host-strided memory matching"
  [verbs]="verbs-memory verbs-instructions verbs-one-sided"
  [gpu]="gpu-pingpong gpu-allreduce gpu-exchange gpu-forms gpu-strided"
)

# usage: scaled FULL SMOKE
scaled() { if [[ $smoke == yes ]]; then echo "$2"; else echo "$1"; fi; }

# usage: timed 'CONTENDER...' TIME ARGUMENT...
timed() {
  local timing=("--time=$2" --samples=3 "--cpus=$cpus")
  [[ $smoke == no ]] || timing=(--iterations=1 --samples=1)
  measure "$rounds" "$1" "${@:3}" "${timing[@]}"
}

# Takes the same arguments. The simulator runs each command at once, and these rows take longer.
timed_on_gpu() {
  rounds=$(((rounds + 1) / 2)) XE_SIM_COMPLETION=${XE_SIM_COMPLETION:-eager} timed "$@"
}

host_sizes() { scaled 8,64,256,1K,4K,16K,64K,256K,1M,4M 8,16K,1M; }
device_sizes() { scaled 8,64,512,4K,32K,256K,2M,16M,64M 8,256K; }

row_latency() { timed 'xe_verbs ucx ucx-eager shm shm-sar' 30ms latency --sizes="$(host_sizes)"; }
row_rate() { timed 'xe_verbs ucx shm' 200ms rate; }
row_bandwidth() { timed 'xe_verbs ucx ucx-eager shm shm-sar' 30ms bandwidth --sizes="$(host_sizes)"; }
row_instructions() { measure 1 'xe_verbs ucx shm' instructions; }
row_one_sided() {
  timed 'xe_verbs ucx shm' 30ms put --sizes="$(scaled 8,4K,1M 8)"
  timed 'xe_verbs ucx shm' 30ms get --sizes="$(scaled 8,4K,1M 8)"
  timed 'xe_verbs ucx shm' 30ms atomic
}
row_mpi_pingpong() { timed 'glue mpich-ucx mpich-own' 30ms latency --sizes="$(host_sizes)"; }
row_mpi_rate() { timed 'glue mpich-ucx' 100ms rate --sizes=8,1K --distinct; }
row_mpi_bandwidth() { timed 'glue mpich-ucx mpich-own' 200ms bandwidth --sizes="$(scaled 1M 4K)" --distinct; }
row_mpi_tcp() { timed 'glue-tcp mpich-tcp' 30ms latency --sizes="$(host_sizes)"; }
row_halo() { timed_on_gpu 'glue intel-mpi' 20ms halo --sizes="$(scaled 512,32K,2M 512)"; }

# usage: forms_of COLLECTIVE    (beside the blocking one)
forms_of() {
  echo nonblocking persistent
  [[ $1 =~ ^(allreduce|reduce|scan|bcast)$ ]] || echo varying
}
collectives() { scaled 'allreduce reduce reduce-scatter scan allgather gather scatter alltoall bcast' 'allreduce gather'; }

row_host_collectives() {
  local operation form
  for operation in $(collectives); do
    for form in blocking $(forms_of "$operation"); do
      timed_on_gpu 'glue mpich-own' 20ms "$operation" --form="$form" --memory=host \
        --counts="$(scaled 2,256,8K,256K,2M 2)"
    done
  done
}

# usage: strided ARGUMENT...
strided() {
  local operation
  for operation in window-put window-get; do
    rounds=$(((rounds + 1) / 2)) timed 'glue-strided glue' 50ms "$operation" "$@"
  done
}
row_host_strided() { strided --memory=host --sizes="$(scaled 64K,1M,16M 64K)"; }

row_device_small() { timed_on_gpu 'xe_verbs xe_verbs-host' 100ms latency --memory=device --sizes=8,256; }
row_device_large() { rounds=1 timed_on_gpu xe_verbs 30ms latency --memory=exportable --sizes=4M; }
row_device_fabric() { timed_on_gpu 'xe_verbs shm-ze' 20ms latency --memory=device --sizes="$(device_sizes)"; }

row_device_pingpong() {
  timed_on_gpu 'glue intel-mpi intel-mpi-no-ipc' 20ms latency --memory=device --sizes="$(device_sizes)"
}

row_device_allreduce() {
  timed_on_gpu 'glue intel-mpi intel-mpi-no-ipc intel-mpi-copying' 20ms allreduce \
    --counts="$(scaled 2,16,128,1K,8K,64K,512K,4M,16M 2,64K)"
}

row_memory() { measure 1 xe_verbs memory --connected="$(scaled 1000 4)"; }

row_matching() {
  measure "$rounds" xe_verbs matching --sources="$(scaled 100 4)" --iterations="$(scaled 200 2)"
}

row_verbs_instructions() {
  measure 1 'xe_verbs-verbs ucx-verbs' instructions --iterations="$(scaled 20 1)"
}

row_verbs_one_sided() {
  local operation
  for operation in put get atomic; do
    measure 1 'xe_verbs-verbs ucx-verbs' instructions --operation=$operation --iterations="$(scaled 20 1)"
  done
}

# The guest cannot hold 1,000 endpoints.
row_verbs_memory() {
  local count=1000
  [[ $in_guest == no ]] || count=100
  measure 1 xe_verbs-verbs memory --unconnected=0 --connected="$(scaled "$count" 4)" --traffic=16K
}

row_gpu_pingpong() {
  timed 'glue bare-copy glue-staged staged-copy' 300ms latency --memory=device \
    --sizes="$(scaled 256M 1M)"
}

row_gpu_allreduce() {
  local ranks
  for ranks in 2 4; do
    rounds=$(((rounds + 1) / 2)) timed 'glue host-copy' 300ms allreduce \
      --datatype=bfloat16 --counts="$(scaled 128M 64K)"
  done
}

# A halo exchange moves twice its size each way.
row_gpu_exchange() {
  timed glue 300ms allreduce --counts="$(scaled 64M 64K)"
  timed glue-exchange 300ms halo --sizes="$(scaled 128M 128K)"
}

# The larger of a rank's buffers has 64 MiB.
row_gpu_forms() {
  local ranks=4 operation count
  for operation in $(collectives); do
    count=4M
    [[ ! $operation =~ ^(allreduce|reduce|scan|bcast)$ ]] || count=16M
    rounds=$(((rounds + 1) / 2)) timed "glue $(forms_of "$operation" | sed -E 's/\w+/glue-&/g')" \
      200ms "$operation" --counts="$(scaled "$count" 4K)"
  done
}

# Ranks that share a GPU take turns on it, which a rank that is its own target does not.
row_gpu_strided() {
  local ranks
  for ranks in 1 2; do strided --memory=exportable --sizes="$(scaled 1M,16M,256M 64K)"; done
}
