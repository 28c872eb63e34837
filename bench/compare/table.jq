# The comparison as Markdown.
include "figures";

def targets: [
    {ours: "fabctx psm2", other: "Open MPI OFI on psm2", measure: "rate", ratio: 1.35},
    {ours: "fabctx psm2", other: "Open MPI OFI on psm2", measure: "latency", ratio: 0.8},
    {ours: "fabctx psm2-native", other: "Open MPI OFI on psm2", measure: "rate", ratio: 1.7},
    {ours: "fabctx ucx", other: "MPICH on UCX", measure: "rate", ratio: 1},
    {ours: "fabctx ucx", other: "MPICH on UCX", measure: "latency", ratio: 1},
    {ours: "fabctx psm2, MATCH", other: "Open MPI shared memory", measure: "rate", ratio: 2},
    ({ours: "Open MPI on fabctx psm2", other: "Open MPI OFI on psm2", ratio: 2.5},
     {ours: "Open MPI on fabctx psm2", other: "Open MPI shared memory", ratio: 1.2},
     {ours: "Open MPI on fabctx tcp", other: "Open MPI's own tcp", ratio: 5}
     | . + {measure: "rate", call: "MPI_Isend"}),
    (("psm2", "tcp") | {ours: "Open MPI on fabctx \(.)", other: "Open MPI OFI on \(.)"}
     | . + ({measure: "latency", ratio: 1}, {measure: "bandwidth", ratio: 0.95}))
];

def ratio: "\(.ratio | fixed(2)) (\(.ratio_low | fixed(2)) to \(.ratio_high | fixed(2)))";

def target_lines:
    . as $run | targets[] | . as $target
    | (measures[] | select(.key == $target.measure)) as $measure
    | $run | against_same($target.ours; $target.other; $measure; $target.call // "")
    | values
    | (if .measure == "latency" then ["at most", .ratio <= $target.ratio]
       else ["at least", .ratio >= $target.ratio] end) as [$bound, $met]
    | [.subject, .baseline, .measure, ratio, "\($bound) \($target.ratio)",
       if $met then "met" else "missed" end]
    | line;

def ratio_lines:
    groups as $groups
    | $groups[] as $group
    | ($group[] | select(contains("fabctx"))) as $ours
    | (($ours | select(startswith("fabctx ")) | "raw \(ltrimstr("fabctx ") | rtrimstr(", MATCH"))"),
       ($group[] | select(contains("MPI") and (contains("fabctx") | not))),
       ("Open MPI shared memory" | select(IN($group[]) or ($ours | contains("tcp")) | not))) as $other
    | [$ours, $other, (against_best($ours; $other; measures[]) | ratio)]
    | line;

def value_lines:
    contenders as $all
    | groups[][] as $who
    | ($all | map(.name | select(who == $who)) | unique[]) as $name
    | [$who, ($name | call),
       (measures[] as $measure
        | first($all[] | select(.name == $name and is_of($measure)) | .value | figure) // "-")]
    | line;

def size_text: if . >= 1048576 then "\(. / 1048576) MiB" elif . >= 1024 then "\(. / 1024) KiB" else "\(.) B" end;

# Each contender's best call, at every size.
def size_lines($key):
    ([.rows[] | select(.measure == $key) | .size] | unique) as $sizes
    | (measures[] | select(.key == $key) | ["Contender: \($key), \(.unit)", ($sizes[] | size_text)] | heading),
      (groups[][] as $who | [$who, (best_of($who; {$key, size: $sizes[]}) | .value | figure)] | line);

"\(method) \(libraries).",
"Media: \(media).",
"",
"Ratios are the value of the contender's best call over that of the other's: the median of the",
"rounds' ratios, and their quartiles.",
"",
(["Contender", "Against", "Measure", "Ratio", "Target", "Result"] | heading), target_lines,
"",
(["Contender", "Against", measures[].title] | heading), ratio_lines,
"",
(["Contender", "Call", (measures[] | "\(.title), \(.unit)")] | heading), value_lines,
"",
size_lines("latency"),
"",
size_lines("bandwidth")
