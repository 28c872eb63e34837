# Bar charts as SVG: one panel for each of the comma-separated $measures.
include "figures";

def label_width: 250;
def row_height: 22;
def top: 56;

# The plot brings its own background, so it is readable whatever the page's is.
def style: "<style>
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #ffffff; stroke: #d0d7de }
.bold { font-weight: 600 }
.note { font-size: 11px; fill: #59636e }
.fabctx { fill: #0b6bcb } .raw { fill: #9aa4ae } .mpi { fill: #e08a1e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9da7b3 } .page { fill: #161b22; stroke: #3d444d }
  .fabctx { fill: #4c9aff } .raw { fill: #6e7781 }
}
</style>";

def text($x; $y; $class; $anchor):
    "<text x='\($x)' y='\($y)' class='\($class)' text-anchor='\($anchor)'>\(@html)</text>";

def kind: if contains("fabctx") then "fabctx" elif startswith("raw") then "raw" else "mpi" end;
def weight: if kind == "fabctx" then "bold" else "" end;

# Half a row lies between groups.
def placed_rows:
    [groups | to_entries[] | .key as $group | .value[] | {who: ., $group}]
    | to_entries | map(.value + {y: (top + (.key + .value.group / 2) * row_height)});

def panel($measure; $rows; $x; $width):
    . as $run
    | ($rows | map(.who as $who | . + ($run | best_of($who; $measure)))) as $bars
    | ($bars | map(.value) | max) as $most
    | ($measure.title | text($x; 26; "bold"; "start")),
      ("\($measure.unit), \($measure.better) is better" | text($x; 43; "note"; "start")),
      ($bars[] | .y as $y | (.value / $most * ($width - 62) | round) as $length
       | "<rect x='\($x)' y='\($y)' width='\($length)' height='16' rx='2' class='\(.who | kind)'/>",
         ((.who | weight) as $weight | .value | figure
          | text($x + $length + 5; $y + 13; $weight; "start")));

[measures[] | select(.key | IN($measures | split(",")[]))] as $shown
| placed_rows as $rows
| 860 as $width
| (($width - label_width - 10) / ($shown | length) | floor) as $panel_width
| ($rows[-1].y + 40) as $notes
| "<svg xmlns='http://www.w3.org/2000/svg' width='\($width)' viewBox='0 0 \($width) \($notes + 44)' role='img'>",
  "<title>\($shown | map(.title) | join(", ")) of fabctx, the raw interfaces and MPI</title>",
  style,
  "<rect x='0.5' y='0.5' width='\($width - 1)' height='\($notes + 43)' rx='6' class='page'/>",
  ($rows[] | .y as $y | .who | text(label_width; $y + 13; weight; "end")),
  (range($shown | length) as $i
   | panel($shown[$i]; $rows; label_width + 10 + $i * $panel_width; $panel_width)),
  (method | text(14; $notes; "note"; "start")),
  ("One host, each contender's best call. \(.rows[0] | "\(.provider): \(.medium)")."
   | text(14; $notes + 15; "note"; "start")),
  (libraries + "." | text(14; $notes + 30; "note"; "start")),
  "</svg>"
