# The runs of bench/compare/hpcc, as Markdown.
include "figures";

def columns: [
    {key: "MPIRandomAccess_GUPs", title: "RandomAccess, million updates/s", scale: 1000},
    {key: "NaturallyOrderedRingLatency_usec", title: "Natural ring, µs", scale: 1},
    {key: "RandomlyOrderedRingLatency_usec", title: "Random ring, µs", scale: 1},
    {key: "NaturallyOrderedRingBandwidth_GBytes", title: "Natural ring, GB/s", scale: 1},
    {key: "RandomlyOrderedRingBandwidth_GBytes", title: "Random ring, GB/s", scale: 1}
];

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

. as $runs
| (reduce .[].name as $name ([]; if any(. == $name) then . else . + [$name] end)) as $names
| "",
  "HPC Challenge on two ranks. Medians of \(length / ($names | length)) alternating runs.",
  "",
  (["Contender", columns[].title] | heading),
  ($names[] as $name
   | [$name, (columns[] as $column
              | [$runs[] | select(.name == $name)[$column.key] * $column.scale] | median | figure)]
   | line)
