# Adjusts lowdown's output, mostly where mandoc objects to that of lowdown 1.0. It needs sed -E.

# \fC is no font that mandoc knows, and man pages set names in bold.
s/\\f(C|\(C[RB]|\[C[RB]\])/\\fB/g

# Names and options are neither hyphenated nor given typographic hyphens, so that they can be copied.
/^\.TH / s/$/\n.nr HY 0\n.nh\n.ad l/
/^\./! s/\\?-/\\-/g

# A heading belongs on its macro's line, and needs no paragraph macro after it.
/^\.S[HS]$/ {
    N
    s/\n/ /
}
/^\.S[HS] / {
    N
    s/\n\.[LP]P$//
}

# A table's last column takes the width that the others leave.
s/^(tab\(\|\)) expand/\1/
s/^(l( l)*)\.$/\1x./

# Text outside code blocks is folded at 80 bytes, though not so that a line looks like a macro.
/^\.(nf|EX)$/,/^\.(fi|EE)$/ b
/^[^.].{80}/ s/^(.{1,79}[^ ]) +([^.' ])/\1\n\2/
P
D
