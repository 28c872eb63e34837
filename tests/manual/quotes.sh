#!/bin/sh
# Prints the quotations of docs/troubleshooting.md that no source has, and fails if there is one.
set -eu

# Adjacent string literals are joined, as by the compiler.
find include lib providers -name '*.[ch]' -o -name '*.hpp' | xargs cat | tr -d '\n' |
    sed -e 's/\([^\\]\)"  *"/\1/g' -e 's/\\"/"/g' >build/texts
! sed -n 's/^> //p' docs/troubleshooting.md | sed 's/\.\.\./\n/g' |
    while IFS= read -r piece; do
        grep -q -F -e "$piece" build/texts || echo "$piece"
    done | grep .
