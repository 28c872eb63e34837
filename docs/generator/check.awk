# Fails unless every declaration is documented, and the calls that are declared are those exported.
# `symbols` names a file that lists the exported ones. `unbuilt` is a header with no library here.

function complain(where, problem)
{
    print where ": " problem > "/dev/stderr"
    failed = 1
}

# Whether code font begins or ends in the middle of a word.
function splits_a_word(text)
{
    gsub(/`[^`]*`/, "`", text)
    return text ~ /[A-Za-z0-9_]`|`[A-Za-z0-9_]/
}

END {
    while ((getline symbol < symbols) > 0) {
        exported[symbol] = 1
        if (!(symbol in item))
            complain(symbol, "it is exported, but no public header declares and documents it")
    }
    for (where in undocumented)
        complain(where, "the member " undocumented[where] " has no /** comment before it")
    for (i = 1; i <= items; i++) {
        if (doc[i] == "" || doc[i] ~ /^(Ownership|Threads|Errors):/)
            complain(place[i], name[i] " has no summary; put a /** comment right before it")
        if (splits_a_word(description(i)))
            complain(place[i], "code font splits a word in the comment of " name[i])
        if (kind[i] != "call")
            continue
        if (marked[i] && !(name[i] in exported) && header[header_of[i]] != unbuilt)
            complain(place[i], name[i] " is declared, but no library exports it")
        if (!marked[i] && code[i] !~ /^static .*inline/)
            complain(place[i], name[i] " lacks FABCTX_API")
        if (doc[i] !~ /\nErrors:./)
            complain(place[i], name[i] " lacks \"Errors:\" in its comment")
    }
    exit failed
}
