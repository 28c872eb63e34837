# Turns each file of Markdown into the man page `folder`/manN/NAME.N.
#
# A file NAME.N.md begins with "# NAME - summary". This knows the Markdown that the manual uses:
# headings, paragraphs, lists, tables, code blocks, `code`, **bold**, *emphasis* and links.

function emit(line)
{
    print line > page
}

function replaced(line, from, to,    out, at)
{
    while ((at = index(line, from)) > 0) {
        out = out substr(line, 1, at - 1) to
        line = substr(line, at + length(from))
    }
    return out line
}

function literal(line)
{
    return replaced(replaced(replaced(line, "\\", "\\e"), "-", "\\-"), "'", "\\(aq")
}

function styled(line,    out, span)
{
    while (match(line, /`[^`]+`|\*\*[^*]+\*\*|\*[a-z][^*]*\*|\[[^]]+\]\([^)]+\)/)) {
        span = substr(line, RSTART, RLENGTH)
        out = out replaced(substr(line, 1, RSTART - 1), "\\", "\\e")
        line = substr(line, RSTART + RLENGTH)
        if (span ~ /^`/)
            out = out "\\fB" literal(substr(span, 2, length(span) - 2)) "\\fR"
        else if (span ~ /^\*\*/)
            out = out "\\fB" substr(span, 3, length(span) - 4) "\\fR"
        else
            out = out "\\fI" substr(span, 2, index(substr(span, 2), span ~ /^\[/ ? "]" : "*") - 1) "\\fR"
    }
    return out replaced(line, "\\", "\\e")
}

# A line that begins like this would be a request.
function emit_text(line)
{
    emit((line ~ /^[.']/ ? "\\&" : "") line)
}

function end_block()
{
    if (prose != "")
        emit_text(styled(prose))
    if (block == "code")
        emit(".EE\n.RE")
    prose = block = ""
}

function begin_block(which, request)
{
    end_block()
    if (!has_section)
        section("Description")
    if (!after_heading || request != ".PP")
        emit(request)
    if (which == "code")
        emit(".RS 2\n.EX")
    block = which
    after_heading = 0
}

function section(heading)
{
    emit(".SH \"" toupper(heading) "\"")
    has_section = after_heading = 1
}

# A table becomes a list, which fits any width: the first cell is the term.
function table_row(    count, cells, c)
{
    count = split($0, cells, / *\| */) - 2
    for (c = 1; c <= count; c++)
        cells[c] = cells[c + 1]
    if (block != "table") {
        end_block()
        for (c = 1; c <= count; c++)
            column[c] = cells[c]
        block = "table"
        return
    }
    begin_block("table", ".TP")
    emit_text(styled(cells[1]))
    for (c = 2; c <= count; c++)
        if (cells[c] != "")
            emit_text(styled((c > 2 ? column[c] ": " : "") cells[c] (cells[c] ~ /\.$/ ? "" : ".")))
}

FNR == 1 {
    end_block()
    close(page)
    count = split(FILENAME, parts, /[\/.]/)
    page = folder "/man" parts[count - 1] "/" parts[count - 2] "." parts[count - 1]
    emit(".TH " toupper($2) " " parts[count - 1] " " date " \"fabctx " version "\" \"fabctx manual\"")
    emit(".nr HY 0\n.nh\n.ad l\n.SH NAME")
    emit(replaced(substr($0, 3), " - ", " \\- "))
    has_section = in_fence = 0
    next
}

/^```/ {
    if ((in_fence = !in_fence))
        begin_block("code", ".PP")
    else
        end_block()
    next
}

in_fence {
    emit_text(literal($0))
    next
}

/^    / && block != "item" {
    if (block != "code")
        begin_block("code", ".PP")
    emit_text(literal(substr($0, 5)))
    next
}

/^$/ {
    end_block()
    next
}

/^## / {
    section(substr($0, 4))
    next
}

/^### / {
    emit(".SS \"" substr($0, 5) "\"")
    after_heading = 1
    next
}

/^\|/ {
    if ($0 !~ /^\|-/)
        table_row()
    next
}

{
    if (sub(/^- /, ""))
        begin_block("item", ".IP \\(bu 2")
    else if (block == "")
        begin_block("paragraph", ".PP")
    sub(/^ +/, "")
    prose = prose (prose == "" ? "" : " ") $0
}

END {
    end_block()
}
