# Writes the Markdown of the man pages into `folder`: NAME.3.md for each call, and fabctx.7.md.

function summary(i,    line)
{
    line = first_sentence(text[i, 1])
    gsub(/`/, "", line)
    return tolower(substr(line, 1, 1)) substr(line, 2)
}

# The types and constants that the page of call `i` names.
function types_of(i, prose,    k, out, words, count, w, source)
{
    count = split(code[i] " " prose, words, /[^A-Za-z0-9_]+/)
    for (k = 1; k <= items; k++) {
        if (kind[k] != "other" || header[header_of[k]] == "fabctx/base.h" ||
            code[k] ~ /^struct fabctx_req /)
            continue
        source = code[k]
        for (w = 1; w <= count; w++) {
            if (words[w] ~ /^(fabctx|FABCTX)_/ && source ~ ("^(struct|enum|#define) " words[w] \
                "[ (]|^typedef [a-z]+ " words[w] "\\(|\n    " words[w] "( =|,)")) {
                out = out other_item(k)
                break
            }
        }
    }
    return out
}

function write_call(i,    page, home, body, r, types, related, count, n)
{
    page = folder "/" name[i] ".3.md"
    home = header[header_of[i]]
    mentioned = ""
    body = description(i)
    for (r = 1; r <= rule_count; r++)
        body = body "## " rule_names[r] "\n\n" \
            marked_up(capitalised(rule[i, rule_names[r]]), name[i]) "\n\n"
    count = split(mentioned, related, " ")
    types = types_of(i, body)

    print "# " name[i] " - " summary(i) "\n\n## Synopsis\n" > page
    printf "%s", fenced("#include <" (home ~ /pmix|cuh/ ? home : "fabctx.h") ">\n\n" code[i]) > page
    print "Build with `pkg-config --cflags --libs fabctx" (home ~ /pmix/ ? "-pmix" : "") "`.\n" > page
    printf "## Description\n\n%s%s", body, (types == "" ? "" : "## Types\n\n" types) > page
    printf "## See also\n\n" > page
    for (n = 1; n <= count; n++)
        printf "`%s`(3), ", related[n] > page
    print "`fabctx`(7)" > page
    close(page)
}

function capitalised(prose)
{
    return prose ~ /^(fabctx|fi)_/ ? prose : toupper(substr(prose, 1, 1)) substr(prose, 2)
}

END {
    overview = folder "/fabctx.7.md"
    print "# fabctx - completion records, dispatch and a portable endpoint for HPC fabrics\n" > overview
    print "## Description\n\nEach call has a page in section 3. One that returns `int` gives a" > overview
    print "negative errno on failure, and `fabctx_last_error`(3) then has the cause.\n" > overview
    for (i = 1; i <= items; i++) {
        if (header_of[i] != header_of[i - 1])
            print "## " first_sentence(title[header_of[i]]) "\n" > overview
        if (kind[i] == "call") {
            write_call(i)
            print "- `" name[i] "`(3): " summary(i) "\n" > overview
        } else {
            printf "%s", other_item(i) > overview
        }
    }
    print "## See also\n\n`fabctx-bench`(1), `fabctx-psm2-shm`(1), `fabctx-strict`(1)" > overview
}
