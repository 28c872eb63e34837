# Reading fabctx-compare's JSON. Contenders are named "WHO: CALL".

def who: split(": ")[0];
def call: split(": ")[1];

def measures: [
    {key: "latency", title: "8-byte latency", unit: "µs", better: "lower"},
    {key: "rate", title: "8-byte rate", unit: "million/s", better: "higher"},
    {key: "bandwidth", title: "1 MiB bandwidth", unit: "MB/s", better: "higher"}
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
    [.rows[] | {measure, name: .subject, value}, {measure, name: .baseline, value: .baseline_value}]
    | unique_by([.measure, .name]);

# Who is shown, grouped by what carries the bytes.
def groups:
    (contenders | map(.name | who)) as $ran
    | [["fabctx psm2", "raw psm2", "fabctx psm2-native", "raw psm2-native", "Open MPI on psm2"],
       ["fabctx ucx", "raw ucx", "MPICH on UCX", "MPICH by default"],
       ["fabctx shm", "raw shm", "Open MPI shared memory"]]
    | map(map(select(IN($ran[]))) | select(length > 0));

def best_of($contender; $measure):
    contenders | map(select(.measure == $measure and (.name | who) == $contender)) | best(.value);

# fabctx on a provider, against the other's best call.
def against_best($provider; $other; $measure):
    .rows
    | map(select(.measure == $measure and .provider == $provider and (.baseline | who) == $other))
    | best(.baseline_value);

def method: "\(.host). Medians of \(.rows[0].rounds) alternating rounds between two pinned processes.";
def libraries: [(.rows | map(.library) | unique)[], .mpi] | join(", ");
def media: .rows | map("\(.provider): \(.medium)") | unique | join("; ");
