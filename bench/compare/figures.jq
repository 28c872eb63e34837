# Reading fabctx-compare's JSON. Contenders are named "WHO: CALL".

def who: split(": ")[0];
def call: split(": ")[1];

def measures: [
    {key: "latency", size: 8, title: "8-byte latency", unit: "µs", better: "lower"},
    {key: "rate", size: 8, title: "8-byte rate", unit: "million/s", better: "higher"},
    {key: "bandwidth", size: 1048576, title: "1 MiB bandwidth", unit: "MB/s", better: "higher"}
];

# The best of some rows of one measure, or null.
def best(value): if .[0].measure == "latency" then min_by(value) else max_by(value) end;

def fixed($places):
    (. * pow(10; $places) | round | tostring) as $digits
    | ((("0" * ($places + 1 - ($digits | length))) // "") + $digits)
    | if $places > 0 then .[:-$places] + "." + .[-$places:] else . end;

def figure: fixed(if . >= 100 then 0 elif . >= 1 then 2 else 3 end);

# Every contender's median, once.
def contenders:
    [.rows[] | {measure, size} + ({name: .subject, value}, {name: .baseline, value: .baseline_value})]
    | unique_by([.measure, .size, .name]);

def is_of($measure): .measure == $measure.key and .size == $measure.size;

# Who is shown, grouped by what carries the bytes.
def groups:
    (contenders | map(.name | who)) as $ran
    | def on($provider):
          "fabctx \($provider), MATCH", "fabctx \($provider)", "raw \($provider)",
          "Open MPI on fabctx \($provider)";
      [[on("psm2"), on("psm2-native"), "Open MPI OFI on psm2"],
       [on("ucx"), "MPICH on UCX", "MPICH by default"],
       [on("shm"), "Open MPI shared memory"],
       [on("tcp"), "Open MPI OFI on tcp", "Open MPI's own tcp"]]
    | map(map(select(IN($ran[]))) | select(length > 0));

def best_of($contender; $measure):
    contenders | map(select(is_of($measure) and (.name | who) == $contender)) | best(.value);

# The best call of one of ours against the other's best call.
def against_best($ours; $other; $measure):
    .rows
    | map(select(is_of($measure) and (.subject | who) == $ours and (.baseline | who) == $other))
    | best([.value, .baseline_value]);

# The same, with one call on both sides.
def against_same($ours; $other; $measure; $prefix):
    .rows |= map(select([.subject, .baseline] | all(call | startswith($prefix))))
    | against_best($ours; $other; $measure);

def line: "| " + join(" | ") + " |";
def heading: line, (map("---") | line);

def method: "\(.host). Medians of \(.rows[0].rounds) alternating rounds between two pinned processes.";
def libraries: [(.rows | map(.library) | unique)[], .mpi] | join(", ");
def media: .rows | map("\(.provider): \(.medium)") | unique | join("; ");
