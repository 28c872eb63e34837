# Turns the prose of a header comment into Markdown.

# Names become code, and calls other than `self` become links if `linking` is set.
function marked_up(prose, self,    out, word)
{
    while (match(prose, /`[^`]*`|-E[A-Z]+|(FABCTX|FI|CU)_[A-Z0-9_]*\*?|(fabctx|fi)_[a-z0-9_]*\*?/)) {
        word = substr(prose, RSTART, RLENGTH)
        out = out substr(prose, 1, RSTART - 1)
        prose = substr(prose, RSTART + RLENGTH)
        if (word in call && word != self) {
            out = out (linking ? "[`" word "`](#" word ")" : "`" word "`")
            if (index(mentioned, " " word " ") == 0)
                mentioned = mentioned " " word " "
        } else {
            out = out (word ~ /^`/ ? word : "`" word "`")
        }
    }
    return out prose
}

function description(i,    n, out)
{
    for (n = 1; n <= paragraphs[i]; n++)
        out = out marked_up(text[i, n], name[i]) "\n\n"
    return out
}

function fenced(source)
{
    return "```c\n" source "\n```\n\n"
}

function first_sentence(prose)
{
    sub(/\.( .*)?$/, "", prose)
    return prose
}

# Declarations with no comment of their own join the one before.
function other_item(i,    source)
{
    if (!paragraphs[i] && kind[i - 1] == "other" && header_of[i - 1] == header_of[i])
        return ""
    source = code[i]
    for (following = i + 1; kind[following] == "other" && !paragraphs[following] &&
         header_of[following] == header_of[i]; following++)
        source = source "\n" code[following]
    return description(i) fenced(source)
}
