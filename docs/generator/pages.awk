# Writes the Markdown of the man pages into `folder`: NAME.3.md for each call and type, and
# fabctx.7.md, which has the conventions and lists the other pages.

function summary(i,    line)
{
    line = doc[i]
    gsub(/\n/, " ", line)
    gsub(/`|\.( .*)?$/, "", line)
    return tolower(substr(line, 1, 1)) substr(line, 2)
}

function mentions(text, word)
{
    return (text " ") ~ ("[^A-Za-z0-9_]" word "[^A-Za-z0-9_]")
}

function with_headings(text,    label)
{
    while (match(text, /\n(Ownership|Threads|Errors):[ \n]/)) {
        label = toupper(substr(text, RSTART + 1, RLENGTH - 3))
        text = substr(text, 1, RSTART) "# " label "\n\n" substr(text, RSTART + RLENGTH)
    }
    return text
}

function constants_in(text,    c, out)
{
    for (c = 1; c <= constants; c++)
        if (mentions(text, constant_name[c]))
            out = out constant_entry[c]
    return out == "" ? "" : "# CONSTANTS\n\n" marked_up(out) "\n"
}

# The pages that item i mentions in `text`, and for a type, those whose declarations use it.
function related(i, text,    k, out)
{
    for (k = 1; k <= items; k++)
        if (k != i && kind[k] != "constants" &&
            (mentions(text, name[k]) || (kind[i] == "type" && mentions(code[k], name[i]))))
            out = out "`" name[k] "`(3),\n"
    return out
}

function write_page(i,    page, home, text)
{
    page = folder "/" name[i] ".3.md"
    home = header[header_of[i]]
    text = description(i)
    print "# NAME\n\n" name[i] " - " summary(i) "\n\n# SYNOPSIS\n" > page
    printf "%s", fenced("#include <" (home ~ /pmix|cuh/ ? home : "fabctx.h") ">\n\n" code[i]) > page
    print "Build with `pkg-config --cflags --libs fabctx" (home ~ /pmix/ ? "-pmix" : "") "`." > page
    print "`fabctx`(7) has the rules for threads, callbacks and errors that apply unless\n" \
        "this page says otherwise.\n" > page
    printf "# DESCRIPTION\n\n%s%s", with_headings(text), constants_in(text) > page
    print "# SEE ALSO\n\n" related(i, code[i] " " text) "`fabctx`(7)" > page
    close(page)
}

END {
    overview = folder "/fabctx.7.md"
    print "# NAME\n\nfabctx - requests, completion dispatch and a portable endpoint for HPC fabrics\n" > overview
    print "# DESCRIPTION\n\n" marked_up(title[1]) > overview
    for (i = 1; i <= items; i++) {
        if (header_of[i] != header_of[i - 1])
            print "\n## " header[header_of[i]] "\n\n" marked_up(title[header_of[i]]) "\n" > overview
        if (kind[i] == "constants")
            continue
        write_page(i)
        print "- `" name[i] "`(3): " summary(i) > overview
    }
    for (c = 1; c <= constants; c++)
        every_constant = every_constant " " constant_name[c]
    print "\n" constants_in(every_constant) "# SEE ALSO\n" > overview
    print "`fabctx-bench`(1), `fabctx-psm2-shm`(1), `fabctx-strict`(1)" > overview
}
