# From all the readings: each series' medians, and each target's verdict.

# `ours` and `peers` are patterns for contenders. With peers, the limit is on the ratio to the best
# of them; without, on our own figure. Where several series qualify, the worst one is judged.
# A target is not met while one of the peers that it `needs` has no reading beside ours.
def targets: [
  {row: "latency", measure: "Node-local tagged latency, 8 B",
   where: {bytes: 8}, peers: "ucx.*", at_most: 0.9},
  {row: "rate", measure: "Node-local message rate, 8 B", peers: "ucx.*", at_least: 1.25},
  {row: "latency", measure: "Node-local latency, 16 KiB",
   where: {bytes: 16384}, peers: "ucx.*|shm.*", needs: ["ucx", "ucx-eager", "shm"],
   at_most: 0.8},
  {row: "bandwidth", measure: "Node-local bandwidth, 1 MiB",
   where: {bytes: 1048576}, peers: "ucx.*|shm.*", needs: ["ucx", "ucx-eager", "shm"],
   at_least: 1.3},
  {row: "instructions", measure: "Instructions a message, 8 B, node-local",
   peers: "ucx", at_most: 0.7},
  {row: "verbs-instructions", measure: "Instructions a message, 8 B, over verbs",
   peers: "ucx.*", at_most: 0.7},
  {row: "verbs-one-sided", measure: "Instructions a put, 8 B, over verbs",
   where: {operation: "put"}, peers: "ucx.*", at_most: 1},
  {row: "verbs-one-sided", measure: "Instructions a get, 8 B, over verbs",
   where: {operation: "get"}, peers: "ucx.*", at_most: 1},
  {row: "verbs-one-sided", measure: "Instructions an atomic, 8 B, over verbs",
   where: {operation: "atomic"}, peers: "ucx.*", at_most: 1},
  {row: "mpi-pingpong", measure: "MPI ping-pong, glue loaded",
   peers: "mpich.*", needs: ["mpich-ucx"], at_most: 1},
  {row: "mpi-rate", measure: "MPI message rate", peers: "mpich-ucx", at_least: 1.2},
  {row: "mpi-bandwidth", measure: "MPI bandwidth, 64 distinct buffers",
   peers: "mpich.*", needs: ["mpich-ucx"], at_least: 1.2},
  {row: "mpi-tcp", measure: "MPI ping-pong with no RDMA NIC",
   ours: "glue-tcp", peers: "mpich-tcp", at_most: 1.2},
  {row: "halo", measure: "Device halo exchange", peers: "intel-mpi.*", at_most: 1},
  {row: "host-collectives", measure: "Host collectives, glue loaded", peers: "mpich.*", at_most: 1.05},
  {row: "device-small", measure: "Small device message: copy-engine launches",
   figure: "driver_copies", at_most: 0},
  {row: "device-small", measure: "Small device message: driver queries, both sides",
   figure: "driver_queries", at_most: 2},
  {row: "device-small", measure: "Small device message: latency", peers: "xe_verbs-host", at_most: 1.5},
  {row: "device-large", measure: "Large device message: registrations",
   figure: "registrations", at_most: 0},
  {row: "device-large", measure: "Large device message: exports", figure: "driver_exports", at_most: 0},
  {row: "device-large", measure: "Large device message: copies", figure: "driver_copies", at_most: 1},
  {row: "device-fabric", measure: "Device ping-pong on libfabric", peers: "shm-ze", at_most: 1},
  {row: "device-pingpong", measure: "Device ping-pong on MPI", peers: "intel-mpi.*", at_most: 1},
  {row: "device-allreduce", measure: "Device allreduce", peers: "intel-mpi.*", at_most: 1},
  {row: "gpu-pingpong", measure: "MPI device ping-pong, direct",
   figure: "gb_per_s", peers: "bare-copy", at_least: 0.9},
  {row: "gpu-pingpong", measure: "MPI device ping-pong, staged",
   figure: "gb_per_s", ours: "glue-staged", peers: "staged-copy", at_least: 1.5},
  {row: "gpu-allreduce", measure: "bfloat16 allreduce, 2 ranks",
   where: {ranks: 2}, figure: "bus_gb_per_s", peers: "host-copy", at_least: 20},
  {row: "gpu-allreduce", measure: "bfloat16 allreduce, 4 ranks",
   where: {ranks: 4}, figure: "bus_gb_per_s", peers: "host-copy", at_least: 20},
  {row: "gpu-exchange", measure: "Allreduce against an exchange of the same bytes",
   peers: "glue-exchange", at_most: 1.3},
  {row: "gpu-forms", measure: "A collective's other forms against its blocking one",
   ours: "glue-.*", peers: "glue", at_most: 1.15},
  {row: "host-strided", measure: "A strided target against its extent, host memory",
   ours: "glue-strided", peers: "glue", at_most: 3},
  {row: "gpu-strided", measure: "A strided target against its extent, in the rank's own window",
   where: {ranks: 1}, ours: "glue-strided", peers: "glue", at_most: 3},
  {row: "gpu-strided", measure: "A strided target against its extent, in another rank's window",
   where: {ranks: 2}, ours: "glue-strided", peers: "glue", at_most: 3},
  {row: "memory", measure: "Memory, unconnected peer", where: {state: "unconnected"}, at_most: 128},
  {row: "memory", measure: "Memory, connected peer, node-local",
   where: {state: "connected"}, at_most: 32768},
  {row: "memory", measure: "Memory, busy peer, node-local", where: {state: "busy"}, at_most: 32768},
  {row: "verbs-memory", measure: "Memory, connected or busy peer, over verbs", at_most: 32768},
  {row: "matching", measure: "Matching at 10,000 against 100, in posting order",
   where: {order: "posting", depth: 10000}, figure: "ratio", at_most: 2},
  {row: "matching", measure: "Matching at 10,000 against 100, in random order",
   where: {order: "random", depth: 10000}, figure: "ratio", at_most: 2}
];

def main_figure: {
  latency: "latency_us", rate: "million_per_s", bandwidth: "gb_per_s", instructions: "instructions",
  memory: "bytes_per_peer", matching: "match_ns"
}[.benchmark] // "time_us";

# Cores that share a cache pass a line several times faster than others, so times are compared only
# within one placement.
def placement: .line_ns | if . == null then null elif . < 120 then "near" else "far" end;

# The row gpu-exchange compares two benchmarks, whose sizes are counted differently.
def case:
  if .row == "gpu-exchange" then {ranks} else . end
  | {benchmark, ranks, bytes, state, peers, waiting, order, depth, placement: placement,
   operation: (if .row == "verbs-one-sided" then .operation else null end),
   form: (if .row == "host-collectives" then .form else null end)} | del(.[] | nulls);

def statistics:
  sort | ((.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2) as $median
  | {$median, min: .[0], max: .[-1], rounds: length,
     spread: (if $median == 0 then 0 else (.[-1] - .[0]) / $median end)};

def series:
  group_by([.row, case, .contender]) | map(
    . as $readings | .[0]
    | {row, contender, library, smoke, case: case, main_figure: main_figure,
       on: (if .gpu then (if .simulated then "simulator: " else "" end) + .gpu
            else (if .link == "node-local" then "host memory" else .link end)
                 + (.sim | if . == null or . == "none" then "" else ", beside a simulated GPU (\(.))" end)
            end),
       figures: ((keys_unsorted - (case | keys) | map(select($readings[0][.] | numbers))) as $names
                 | reduce $names[] as $name ({}; .[$name] = ($readings | map(.[$name]) | statistics)))})
  | sort_by([.row, .case.benchmark, .case.form, .case.ranks, .case.placement, .case.bytes]);

def judge($all):
  . as $target
  | (if .at_least then -1 else 1 end) as $worse
  | def readings($pattern):
      $all[] | select(.row == $target.row and (.contender | test("^(\($pattern))$")))
      | select(.case + ($target.where // {}) == .case)
      | ($target.figure // .main_figure) as $figure | select(.figures[$figure])
      | {contender, case, on, smoke, $figure} + .figures[$figure];
    [readings(.ours // "xe_verbs|xe_verbs-verbs|glue") as $ours
     | [readings(.peers // .beside // "") | select(.case == $ours.case)] as $peers
     | ($peers | min_by($worse * .median)) as $peer
     | {$ours, $peer, missing: ((.needs // []) - [$peers[].contender]),
        ratio: (if $peer then $ours.median / $peer.median else null end)}
     | . + {judged: (if $target.peers then .ratio else $ours.median end)} | select(.judged)]
  | (if $target.peers then group_by(.ours.case.placement)[] // [] else . end) as $cases
  | $target | ($cases | max_by($worse * .judged)) as $worst
  | {row, measure, at_most, at_least, relative: has("peers"), cases: ($cases | length)} + $worst
  | .verdict = if $worst == null then "not measured"
               elif $worst.ours.smoke == "yes" then "smoke run"
               elif $worse * ($worst.judged - (.at_most // .at_least)) > 1e-9 then "missed"
               elif $worst.missing != [] then "not measured"
               else "met" end;

series as $all
| {targets: [targets[] | select(IN(.row; $all[].row)) | judge($all)], series: $all}
