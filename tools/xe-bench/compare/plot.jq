# results.json as a gnuplot script, with a panel for each row that ran over several sizes.

def axis: {latency_us: "one-way latency (µs)", time_us: "time (µs)", gb_per_s: "bandwidth (GB/s)"}[.];

def panel:
  group_by(.contender) as $lines
  | "set title \([.[0].row, (map(.on) | max), (.[0].case.placement | values | "\(.) cores")] | join(", ") | @json)",
    "set ylabel \(.[0].main_figure | axis | @json)",
    "plot " + ($lines | map("'-' with yerrorlines linewidth "
                            + (if .[0].contender | IN("xe_verbs", "glue") then "3 linecolor 'black'" else "1" end)
                            + " title \(.[0].contender | @json)") | join(", ")),
    ($lines[] | (.[] | .figures[.main_figure] as $figure
                 | "\(.case.bytes) \($figure.median) \($figure.min) \($figure.max)"), "e");

.series
| map(select(.row | IN("latency", "bandwidth", "mpi-pingpong", "device-fabric", "device-pingpong", "device-allreduce")))
| group_by([(.row | startswith("device")), .row != "latency", .row, .case.placement])
| select(length > 0)
| ((length + 1) / 2 | floor) as $rows
| "set terminal svg size 1200,\(420 * $rows) noenhanced background 'white'",
  "set output 'plot.svg'",
  "set multiplot layout \($rows),2",
  "set logscale x 2; set logscale y; set format y '%g'; set format x '%.0b %BB'; set xtics 1,16",
  "set xlabel 'message size'; set grid; set key top left",
  (.[] | panel)
