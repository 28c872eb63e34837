#!/bin/sh
# Prints what the manual quotes wrongly or leaves out, and fails if there is anything.
set -eu

# Prints the sources below the given folders as one line, with adjacent string literals joined as by
# the compiler.
sources() {
    find "$@" \( -name '*.[ch]' -o -name '*.[ch]pp' \) -exec cat {} + | tr -d '\n' |
        sed -e 's/\([^\\]\)"  *"/\1/g' -e 's/\\"/"/g'
}

# missing_from FILE COMPLAINT prints each line of its input that the file does not contain.
missing_from() {
    while IFS= read -r text; do
        grep -q -F -e "$text" "$1" || echo "$2: $text"
    done
}

# A quoted line is an error text, with ... for what varies.
check_error_texts() {
    sources include lib providers >build/texts
    sed -n 's/^> //p' docs/troubleshooting.md | sed 's/\.\.\./\n/g' |
        missing_from build/texts 'docs/troubleshooting.md quotes a text that no source has'
}

# A test that skips for want of root, namespaces or room does not depend on the provider.
check_skips() {
    sources tests >build/texts
    grep -o 'job_skip( *"[^"]*"' build/texts | cut -d '"' -f 2 | grep -v -e namespace -e 'too small' |
        missing_from docs/tested.md 'docs/tested.md lacks this reason for a skip'
    # Each name ends with a blank, so that none matches the beginning of another.
    grep -o -E '(Test|TEST)\(\w+, *\w+' build/texts | sed 's/.*(\(.*\), *\(.*\)/\1::\2 /' >build/cases
    grep -o -E '\w+::\w+' docs/tested.md | sed 's/$/ /' |
        missing_from build/cases 'docs/tested.md names a test that does not exist'
}

! { check_error_texts; check_skips; } | grep .
