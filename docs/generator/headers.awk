# Reads the public C headers into tables, for check.awk, reference.awk and pages.awk.
#
# A header is a title comment and then items, which are declarations with a /** comment before each.
# The members of a struct or an enum have such comments too. A comment is Markdown, except that the
# lines of a list are indented, after a colon, and that "Ownership:", "Threads:" and "Errors:" begin
# sections.
#
# Item i has header_of[i], place[i], name[i], code[i], doc[i], and a list of members[i]. Its kind[i]
# is "call", "type" or "constants"; the first two are found by name in item[].

function prose(line)
{
    sub(/ *\*\/$/, "", line)
    sub(/^ *(\/\*\*?|\*) ?/, "", line)
    sub(/^(Ownership|Threads|Errors):/, "\n&", line)
    if (line ~ /^  [^ ]/)
        line = (comment ~ /:\n$/ ? "\n- " : "- ") substr(line, 3)
    sub(/^ +/, "  ", line)
    return line "\n"
}

function take_comment(    text)
{
    text = comment
    comment = ""
    gsub(/\n\n+/, "\n\n", text)
    gsub(/^\n+|\n+$/, "", text)
    return text
}

# The name that a line declares: the last one before its parameters, its value or its end.
function declared(line)
{
    sub(/^#define +/, "", line)
    sub(/\(\*/, "", line)
    sub(line ~ /^FABCTX_[A-Z0-9_]* [(0-9]/ ? " .*" : " *[[(){=,;].*", "", line)
    sub(/.*[ *]/, "", line)
    return line
}

function begin_item(line)
{
    header_of[++items] = headers
    place[items] = FILENAME ":" FNR
    doc[items] = take_comment()
    marked[items] = sub(/^FABCTX_API /, "", line)
    code[items] = line
    name[items] = declared(line)
    if (line ~ /^(enum \{|#define FABCTX_)/)
        kind[items] = "constants"
    else
        kind[items] = line ~ /^(typedef|#define) / || line !~ /\(/ ? "type" : "call"
    if (kind[items] != "constants")
        item[name[items]] = items
    else if (line ~ /^#/)
        add_constant(name[items], "- `" substr(line, length("#define ") + 1) "`: " doc[items] "\n")
}

function add_constant(constant, entry)
{
    constant_name[++constants] = constant
    constant_entry[constants] = entry
}

function add_member(line,    member, entry)
{
    member = declared(line)
    if (comment == "")
        undocumented[FILENAME ":" FNR] = member
    entry = take_comment()
    gsub(/\n/, "\n  ", entry)
    entry = "- `" member "`: " entry "\n"
    members[items] = members[items] entry
    if (kind[items] == "constants") {
        add_constant(member, entry)
        name[items] = (name[items] == "enum" ? "" : name[items] ", ") member
    }
}

# Puts C names into code font. With `linking`, those of other items and of pages become links.
function marked_up(text, self,    out, word)
{
    while (match(text, /`[^`]*`|-E[A-Z]+|(FABCTX|FI|PSM2)_[A-Z0-9_]*\*?|(fabctx|fid?)_[a-z0-9_]*\*?|[a-z][-a-z0-9]*\.md/)) {
        word = substr(text, RSTART, RLENGTH)
        out = out substr(text, 1, RSTART - 1)
        text = substr(text, RSTART + RLENGTH)
        if (word !~ /^`/ && out ~ /[A-Za-z0-9_]$/) # only the end of a word, as in ofi_rxm
            out = out word
        else if (linking && word ~ /\.md$/)
            out = out "[" word "](" word ")"
        else if (linking && word in item && word != self)
            out = out "[`" word "`](#" word ")"
        else
            out = out (word ~ /^`/ ? word : "`" word "`")
    }
    return out text
}

function description(i)
{
    return marked_up(doc[i] "\n\n" (members[i] == "" ? "" : members[i] "\n"), name[i])
}

function fenced(source)
{
    return "```c\n" source "\n```\n\n"
}

FNR == 1 {
    header[++headers] = substr(FILENAME, length("include/") + 1)
}

in_comment || /^ *\/\*/ {
    if (!in_comment)
        wanted = FNR == 1 || /\/\*\*/
    if (wanted)
        comment = comment prose($0)
    in_comment = !/\*\//
    next
}

!(headers in title) {
    title[headers] = take_comment()
}

in_item {
    if (code[items] ~ /\{/ && !/^\}/)
        add_member($0)
    # FABCTX_API is left out, so the lines that continue its declaration move left too.
    code[items] = code[items] "\n" substr($0, marked[items] ? length("FABCTX_API ") + 1 : 1)
}

# The patterns find what is public but lacks its comment, so that check.awk can say so.
!in_item && (comment != "" || /^(FABCTX_API|typedef|enum|int) |^struct fabctx_.*\{|^#define FABCTX_[A-Z0-9_]* [(0-9]/) {
    begin_item($0)
    in_item = 1
}

in_item {
    in_item = code[items] ~ /\{/ ? !/^\}/ : !/^#|[;)]$/
}
