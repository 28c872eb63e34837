# Prints docs/reference.md. The first header, fabctx.h, has only its title: the conventions.

END {
    linking = 1
    print "# Reference\n"
    print "This page describes the C interface; [cxx.md](cxx.md) describes the C++ one. `make reference`"
    print "writes it from the comments in the headers, so edit those.\n"
    print "| Header | Types and calls |\n|---|---|"
    for (i = 1; i <= items; i++)
        if (kind[i] != "constants")
            contents[header_of[i]] = contents[header_of[i]] ", " marked_up(name[i])
    for (h = 2; h <= headers; h++) {
        anchor = header[h]
        gsub(/[\/.]/, "", anchor)
        print "| [" header[h] "](#" anchor ") | " substr(contents[h], 3) " |"
    }

    out = "\n## Conventions\n\n" marked_up(title[1]) "\n\n"
    for (i = 1; i <= items; i++) {
        if (header_of[i] != header_of[i - 1])
            out = out "## " header[header_of[i]] "\n\n" marked_up(title[header_of[i]]) "\n\n"
        text = description(i)
        gsub(/\n(Ownership|Threads|Errors):/, "**&**", text)
        gsub(/\n\*\*\n/, "\n\n**", text)
        out = out "### " name[i] "\n\n" fenced(code[i]) text
    }
    printf "%s", substr(out, 1, length(out) - 1)
}
