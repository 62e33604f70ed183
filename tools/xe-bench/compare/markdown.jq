# results.json as two tables: every series, then the targets.

def rounded:
  if . >= 100 or . <= 0 then round
  else pow(10; 2 - (log10 | floor)) as $scale | (. * $scale | round) / $scale end;

def size:
  if . >= 1048576 and . % 1048576 == 0 then "\(. / 1048576) MiB"
  elif . >= 1024 and . % 1024 == 0 then "\(. / 1024) KiB"
  else "\(.) B" end;

def unit: {
  latency_us: " µs", time_us: " µs", match_ns: " ns", million_per_s: " M/s", gb_per_s: " GB/s",
  bus_gb_per_s: " GB/s", bytes_per_peer: " B", ratio: " ×"
}[.] // "";

def reading($figure):
  "\(.median | rounded)\($figure | unit)"
  + if .rounds > 1 and .spread > 0 then " ±\(.spread * 50 | round)% of \(.rounds)" else "" end;

def case_name: [
  (.form | values), (.operation | values),
  (.ranks | values | select(. != 2) | "\(.) ranks"), (.bytes | values | size),
  (.state | values), (.peers | values | "\(.) peers"),
  (.depth | values), (.waiting | values), (.order | values | "\(.) order"),
  (.placement | values)
] | map(tostring) | join(", ");

def table($heads):
  ([$heads] + .) as $lines
  | ($lines | transpose | map(map(length) | max)) as $widths
  | $lines[0], ($widths | map("-" * .)), $lines[1:][]
  | "| " + ([., $widths] | transpose | map(.[0] + (" " * (.[1] - (.[0] | length)) // "")) | join(" | ")) + " |";

(.series | map(. as $series | [
    .row + (if .row | test("collectives|forms|strided|^one-sided") then ": \(.case.benchmark)" else "" end),
    (.case | case_name), .contender, (.figures[.main_figure] | reading($series.main_figure)),
    ([.figures["driver_calls", "driver_queries", "driver_copies"] | values | .median | rounded | tostring]
     | join(" / ")),
    .library])
  | table(["Row", "Case", "Contender", "Median", "Driver calls / queries / copies", "Library"])),
"",
(.targets | map([
    .measure + (if .cases > 1 then " (worst: \(if .row | test("collectives|forms") then "\(.ours.case.benchmark), " else "" end)\(.ours.case | case_name))"
                elif .ours.case.placement then " (\(.ours.case.placement))"
                elif .ours.case.peers then " (\(.ours.case.peers) peers)" else "" end),
    (.ours | if . then reading(.figure) else "" end),
    (.peer | if . then "\(.contender) \(reading(.figure))" else "" end),
    (.ratio | if . then rounded | tostring else "" end),
    (if .at_least then "≥ \(.at_least)" else "≤ \(.at_most)" end) + (if .relative then " ×" else "" end),
    .verdict, .ours.on // "", "`\(.row)`"])
  | table(["Measure", "xe_verbs", "Best peer", "Ratio", "Target", "Result", "On", "Row"]))
