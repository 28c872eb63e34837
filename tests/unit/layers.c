/* .ci/layers must pass on the tree, and fail on a copy with any one kind of breach. */
#include "core/compiler.h"
#include "support/shell.h"

#include <criterion/criterion.h>

TestSuite(layers, .timeout = 120);

Test(layers, the_tree_keeps_to_them)
{
    exited_with(0, shell(".ci/layers"));
}

Test(layers, each_kind_of_breach_is_named)
{
    static const struct {
        const char *file, *line, *fault;
    } breaches[] = {
        {"lib/am/new.c", "#include \"endpoint/private.h\"",
         "may not include lib/endpoint/private.h"},
        {"lib/rma/new.c", "# include <am/am.h>", "may not include lib/am/am.h"},
        {"lib/core/new.c", "#include \"../memory/key.h\"", "may not include lib/memory/key.h"},
        {"lib/endpoint/new.c", "#include \"ofi/ofi.h\"", "may not include providers/ofi/ofi.h"},
        {"lib/fresh/new.c", "#include \"core/list.h\"", "may not include lib/core/list.h"},
        {"providers/ucx/new.c", "#include \"../ofi/ofi.h\"", "may not include providers/ofi/ofi.h"},
        {"providers/ofi/new.c", "#include \"core/record.h\"", "may not include lib/core/record.h"},
        {"lib/am/layer.h", "#include \"am/wire.h\"", "may not include lib/am/wire.h"},
        {"lib/am/new.c", "void fcx_ep_drain_cq(struct fabctx_ep *ep);", "include the header"},
        {"lib/rma/new.c", "fcx_ep_core(ep)->needs = 0;", "endpoint/layer.h"},
        {"lib/open/new.c", "strstr(fabric->medium, name);", "use a flag"},
        {"lib/adopt/new.c", "record->state |= 1;", "only core/record.h"},
        {"lib/staging/new.c", "(struct fcx_ep_base *)ep;", "endpoint/layer.h"},
        {"lib/staging/new.c", "tag >> tags->rank_shift;", "only endpoint/tags.h"},
        {"lib/endpoint/new.c", "fcx_am_push(ep);", "may not name a layer"},
        {"lib/open/new.c", "strcmp(name, \"psm2\");", "belongs in providers/"},
    };
    for (size_t i = 0; i < FCX_COUNT(breaches); i++) {
        const struct outcome *outcome = shell(
            "tree=$(mktemp -d) && trap 'rm -r \"$tree\"' EXIT && "
            "cp -Rs \"$PWD/lib\" \"$PWD/providers\" \"$tree\" && mkdir \"$tree/lib/fresh\" && "
            "echo '%s' >\"$tree/%s\" && .ci/layers \"$tree\"",
            breaches[i].line, breaches[i].file);
        exited_with(1, outcome);
        assert_contains(outcome->err, breaches[i].file);
        assert_contains(outcome->err, breaches[i].fault);
    }
}
