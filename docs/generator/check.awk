# Fails unless every call is documented, and the calls that are declared are those exported.
# `symbols` names a file that lists the exported ones. `unbuilt` is a header with no library here.

function complain(where, problem)
{
    print where ": " problem > "/dev/stderr"
    failed = 1
}

END {
    while ((getline symbol < symbols) > 0) {
        exported[symbol] = 1
        if (!(symbol in call))
            complain(symbol, "it is exported, but no public header declares and documents it")
    }
    for (i = 1; i <= items; i++) {
        if (kind[i] != "call")
            continue
        if (marked[i] && !(name[i] in exported) && header[header_of[i]] != unbuilt)
            complain(place[i], name[i] " is declared, but no library exports it")
        if (!marked[i] && code[i] !~ /^static .*inline/)
            complain(place[i], name[i] " lacks FABCTX_API")
        if (!paragraphs[i])
            complain(place[i], name[i] " has no summary; put a /** comment right before it")
        for (r = 1; r <= rule_count; r++)
            if (rule[i, rule_names[r]] == "")
                complain(place[i], name[i] " lacks \"" rule_names[r] ":\" in its comment")
    }
    exit failed
}
