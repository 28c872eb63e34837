# The comparison as Markdown.
include "figures";

def targets: [
    {provider: "psm2", other: "Open MPI on psm2", measure: "rate", ratio: 1.35},
    {provider: "psm2", other: "Open MPI on psm2", measure: "latency", ratio: 0.8},
    {provider: "psm2-native", other: "Open MPI on psm2", measure: "rate", ratio: 1.7},
    {provider: "ucx", other: "MPICH on UCX", measure: "rate", ratio: 1},
    {provider: "ucx", other: "MPICH on UCX", measure: "latency", ratio: 1}
];

def line: "| " + join(" | ") + " |";
def heading: line, (map("---") | line);
def ratio: "\(.ratio | fixed(2)) (\(.ratio_low | fixed(2)) to \(.ratio_high | fixed(2)))";

def target_lines:
    . as $run | targets[] | . as $target
    | $run | against_best($target.provider; $target.other; $target.measure) | values
    | (if .measure == "latency" then ["at most", .ratio <= $target.ratio]
       else ["at least", .ratio >= $target.ratio] end) as [$bound, $met]
    | [.provider, .baseline, .measure, ratio, "\($bound) \($target.ratio)",
       if $met then "met" else "missed" end]
    | line;

def ratio_lines:
    groups as $groups
    | $groups[] as $group
    | ($group[] | select(startswith("fabctx ")) | ltrimstr("fabctx ")) as $provider
    | ("raw \($provider)", ($group[] | select(test("MPI"))),
       ("Open MPI shared memory" | select(IN($group[]) | not))) as $other
    | [$provider, $other, (against_best($provider; $other; measures[].key) | ratio)]
    | line;

def value_lines:
    contenders as $all
    | groups[][] as $who
    | ($all | map(.name | select(who == $who)) | unique[]) as $name
    | [$who, ($name | call),
       (measures[].key as $key
        | first($all[] | select(.name == $name and .measure == $key) | .value | figure) // "-")]
    | line;

"\(method) \(libraries).",
"Media: \(media).",
"",
"Ratios are fabctx's value over that of the other's best call: the median of the rounds' ratios, and",
"their quartiles.",
"",
(["Provider", "Against", "Measure", "Ratio", "Target", "Result"] | heading), target_lines,
"",
(["Provider", "Against", measures[].title] | heading), ratio_lines,
"",
(["Contender", "Call", (measures[] | "\(.title), \(.unit)")] | heading), value_lines
