# Fails unless the first file, docs/settings.md, names each setting of the other files, and gives an
# option the same numeric default as its header does.
#
# A setting is a field of a public options struct, or an environment variable. A string that is
# exactly a FABCTX_* name, and no constant of the headers, is taken for a variable. So is the first
# argument of getenv and setenv.

function found(setting, what)
{
    in_code[setting] = 1
    if (!(setting in listed) && !(setting in wanted))
        wanted[setting] = FILENAME ":" FNR ": the " what " " setting " is not in " page
}

function option(field,    figure)
{
    gsub(/\)\(.*|;/, "", field)
    sub(/.*[ *]/, "", field)
    found(field, "option")
    if (match(comment, /or else [0-9][0-9,]*( [KMG]iB)?/)) {
        figure = substr(comment, RSTART + length("or else "), RLENGTH - length("or else "))
        if (!index(rows["`" field "`"], "| " figure " "))
            wanted[field] = FILENAME ":" FNR ": " page " does not give " field " the default " figure
    }
    comment = ""
}

FNR == NR {
    page = FILENAME
    rows[$2] = rows[$2] $0
    for (line = $0; match(line, /`[A-Za-z0-9_]+/); line = substr(line, RSTART + RLENGTH))
        listed[substr(line, RSTART + 1, RLENGTH - 1)] = 1
    next
}

FILENAME ~ /include\// {
    if (match($0, /^(    |#define )FABCTX_[A-Z0-9_]+/))
        constant[$1 == "#define" ? $2 : substr($0, 5, RLENGTH - 4)] = 1
    if (/^struct fabctx_[a-z_]*opts \{/ || /^\}/)
        in_options = /^struct/
    else if (in_options && sub(/^ *\/?\*+/, ""))
        comment = comment $0
    else if (in_options)
        option($0)
    next
}

{
    for (line = $0; match(line, /"FABCTX_[A-Z0-9_]+"|[gs]etenv\("[A-Z0-9_]+"|(\$\{?|export )FABCTX_[A-Z0-9_]+/);) {
        variable = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
        gsub(/^[^A-Z]*|"$/, "", variable)
        found(variable, "variable")
    }
}

END {
    for (setting in listed)
        if (setting ~ /^FABCTX_.*[^_]$/ && !(setting in in_code) && !(setting in constant))
            wanted[setting] = page ": nothing reads " setting
    for (setting in wanted) {
        if (!(setting in constant)) {
            print wanted[setting] > "/dev/stderr"
            failed = 1
        }
    }
    exit failed
}
