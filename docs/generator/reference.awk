# Prints docs/reference.md.

END {
    linking = 1
    print "# Reference\n"
    print "`make reference` writes this page from the comments in the headers, so edit those."
    print "`<fabctx.h>` includes every C header but `fabctx/pmix.h`. A call that returns `int` gives"
    print "a negative errno on failure. For C++, see [cxx.md](cxx.md).\n"
    print "| Header | Calls |\n|---|---|"
    for (h = 1; h <= headers; h++) {
        calls = ""
        for (i = 1; i <= items; i++)
            if (header_of[i] == h && kind[i] == "call")
                calls = calls (calls == "" ? "" : ", ") marked_up(name[i])
        anchor = header[h]
        gsub(/[\/.]/, "", anchor)
        print "| [" header[h] "](#" anchor ") | " calls " |"
    }
    for (i = 1; i <= items; i++) {
        h = header_of[i]
        if (h != header_of[i - 1])
            out = out "## " header[h] "\n\n" marked_up(title[h]) "\n\n"
        if (kind[i] == "other") {
            if (kind[i - 1] == "call" && header_of[i - 1] == h)
                out = out "---\n\n"
            out = out other_item(i)
            continue
        }
        out = out "### " name[i] "\n\n" fenced(code[i]) description(i)
        for (r = 1; r <= rule_count; r++)
            out = out "- **" rule_names[r] ":** " marked_up(rule[i, rule_names[r]], name[i]) "\n"
        out = out "\n"
    }
    printf "\n%s", substr(out, 1, length(out) - 1)
}
