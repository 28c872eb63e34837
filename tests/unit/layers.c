/* .ci/layers must pass on the tree, and fail on a copy with each kind of breach. */
#include "core/compiler.h"
#include "support/shell.h"

#include <criterion/criterion.h>

#include <stdio.h>
#include <stdlib.h>

TestSuite(layers, .timeout = 120);

Test(layers, the_tree_keeps_to_them)
{
    exited_with(0, shell(".ci/layers"));
}

static const struct {
    const char *file, *line, *fault;
} breaches[] = {
    {"lib/channel/a.c", "#include \"endpoint/private.h\"",
     "may not include lib/endpoint/private.h"},
    {"lib/rma/a.c", "# include <channel/layer.h>", "may not include lib/channel/layer.h"},
    {"lib/core/a.c", "#include \"../memory/key.h\"", "may not include lib/memory/key.h"},
    {"lib/endpoint/a.c", "#include \"ofi/ofi.h\"", "may not include providers/ofi/ofi.h"},
    {"lib/new/a.c", "#include \"core/list.h\"", "may not include lib/core/list.h"},
    {"lib/channel/layer.h", "#include \"channel/wire.h\"", "may not include lib/channel/wire.h"},
    {"providers/ucx/a.c", "#include \"../ofi/ofi.h\"", "may not include providers/ofi/ofi.h"},
    {"providers/ofi/a.c", "#include \"core/record.h\"", "may not include lib/core/record.h"},
    {"lib/channel/b.c", "void fcx_ep_drain_cq(struct fabctx_ep *ep);", "include the header"},
    {"lib/adopt/a.c", "record->state |= 1;", "only core/record.h"},
    {"lib/rma/b.c", "fcx_ep_core(ep)->needs = 0;", "a layer must use"},
    {"lib/staging/a.c", "(struct fcx_ep_base *)ep;", "a layer must use"},
    {"lib/staging/b.c", "tag >> tags->rank_shift;", "only endpoint/tags.h"},
    {"lib/endpoint/b.c", "    fcx_channel_send_open(ep);", "the endpoint may not name a layer"},
    {"lib/open/a.c", "strcmp(name, \"psm2\");", "knowledge of a provider"},
    {"lib/open/b.c", "strstr(fabric->medium, name);", "use a flag"},
};

Test(layers, each_kind_of_breach_is_named)
{
    char tree[] = "/tmp/fabctx-layers-XXXXXX", expected[256];
    cr_assert(mkdtemp(tree));
    exited_with(0, shell("cp -R lib providers %s && mkdir %s/lib/new", tree, tree));
    for (size_t i = 0; i < FCX_COUNT(breaches); i++)
        exited_with(0, shell("echo '%s' >%s/%s", breaches[i].line, tree, breaches[i].file));
    const struct outcome *outcome = shell("trap 'rm -r %s' EXIT; .ci/layers %s", tree, tree);
    exited_with(1, outcome);
    for (size_t i = 0; i < FCX_COUNT(breaches); i++) {
        snprintf(expected, sizeof(expected), "%s:1: %s", breaches[i].file, breaches[i].fault);
        assert_contains(outcome->err, expected);
    }
}
