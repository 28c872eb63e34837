# Reads the public headers into tables, for check.awk, reference.awk and pages.awk.
#
# A header is a title comment and then items: declarations, each with the /** comment before it.
# Item i has header_of[i], place[i], kind[i] ("call" or "other"), name[i], code[i], paragraphs[i] of
# text[i, n], and rule[i, "Ownership"], rule[i, "Threads"] and rule[i, "Errors"].

BEGIN {
    rule_count = split("Ownership Threads Errors", rule_names, " ")
}

function joined(left, right)
{
    return left == "" ? right : left " " right
}

function bare(line)
{
    sub(/ *\*\/ *$/, "", line)
    sub(/^ *(\/\*\*?|\*) ?/, "", line)
    return line
}

function begin_item()
{
    header_of[++items] = headers
    kind[items] = "other"
    item_open = 1
    rule_open = paragraph_open = ""
}

function add_comment(line)
{
    if (line == "") {
        rule_open = paragraph_open = ""
    } else if (match(line, /^(Ownership|Threads|Errors):/)) {
        rule_open = substr(line, 1, RLENGTH - 1)
        rule[items, rule_open] = substr(line, RLENGTH + 2)
    } else if (rule_open != "") {
        rule[items, rule_open] = joined(rule[items, rule_open], line)
    } else {
        if (!paragraph_open)
            paragraph_open = ++paragraphs[items]
        text[items, paragraph_open] = joined(text[items, paragraph_open], line)
    }
}

function end_item(    source)
{
    source = code[items]
    if (source !~ /^(typedef|#|enum \{|(struct|enum|union) [A-Za-z_0-9]+( \{|;))/ &&
        match(source, /[A-Za-z_0-9]+\(/)) {
        kind[items] = "call"
        name[items] = substr(source, RSTART, RLENGTH - 1)
        sub(/\n\{.*/, ";", code[items])
    }
    # What inline code needs has nowhere to hide: it is named so, or a kernel's helper.
    if (!paragraphs[items] && (source ~ /^[^\n]*fabctx_private_/ || FILENAME ~ /\.cuh$/))
        code[items--] = ""
    else if (kind[items] == "call")
        call[name[items]] = items
    item_open = 0
}

# FABCTX_API is left out, so the lines that continue its declaration move left too.
function add_code(line)
{
    if (code[items] == "") {
        place[items] = FILENAME ":" FNR
        marked[items] = sub(/^FABCTX_API /, "", line)
    } else if (marked[items] && line ~ /^            /) {
        line = substr(line, 12)
    }
    code[items] = code[items] (code[items] == "" ? "" : "\n") line
    sub(/ *\/\*.*/, "", line)
    if (line ~ /^ *\*/)
        return
    depth += gsub(/\{/, "{", line) - gsub(/\}/, "}", line)
    if (!depth && (line ~ /;$/ || line ~ /^\}/ || (code[items] ~ /^#/ && line !~ /\\$/)))
        end_item()
}

FNR == 1 {
    header[++headers] = FILENAME
    sub(/.*include\//, "", header[headers])
    in_title = 1
}

in_title {
    title[headers] = joined(title[headers], bare($0))
    in_title = $0 !~ /\*\//
    next
}

in_comment || (!depth && /^\/\*/) {
    if (!in_comment && (documents = /^\/\*\*/))
        begin_item()
    if (documents)
        add_comment(bare($0))
    in_comment = $0 !~ /\*\//
    next
}

!depth && (/^$/ || /^#(if|else|endif|include)/ || /^extern "C"/ || /^\}$/) {
    item_open = 0
    next
}

!item_open && (/^#define (FABCTX_API |[A-Z_]*_(CU)?H$)/ || /^struct [a-z_]+;$/) {
    next
}

{
    if (!item_open)
        begin_item()
    add_code($0)
}
