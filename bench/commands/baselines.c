#include "commands/baselines.h"

#include <fabctx/base.h>

/* psm2_mq_send2 blocks on long messages, so it is used only up to the size at which libfabric's
 * psm2 provider uses it. */
#define PSM2_INJECT_BYTES 64

static const struct raw_interface libfabric = {"libfabric",      "fi_tsend",        "fi_tinject",
                                               "fi_write",       "fi_inject_write", "fi_read",
                                               "fi_fetch_atomic"};
static const struct raw_interface ucp = {.workload = "ucp",
                                         .send = "ucp_tag_send_nbx",
                                         .put = "ucp_put_nbx",
                                         .get = "ucp_get_nbx",
                                         .fetch_add = "ucp_atomic_op_nbx"};
static const struct raw_interface libpsm2 = {
    .workload = "libpsm2", .send = "psm2_mq_isend2", .inject = "psm2_mq_send2"};

const struct raw_interface *raw_interface_of(const struct fabric_info *fabric)
{
    if (strcmp(fabric->provider, "ucx") == 0)
        return &ucp;
    return strcmp(fabric->provider, "psm2-native") == 0 ? &libpsm2 : &libfabric;
}

bool uses_libfabric(const struct fabric_info *fabric)
{
    return raw_interface_of(fabric) == &libfabric;
}

static bool can_inject(const struct fabric_info *fabric, size_t size)
{
    return size <= (uses_libfabric(fabric) ? fabric->max_inject : PSM2_INJECT_BYTES);
}

struct baselines add_baselines(struct comparison *comparison, const struct fabric_info *fabric,
                               struct rank_group *raw, struct task task)
{
    const struct raw_interface *calls = raw_interface_of(fabric);
    const char *send = calls->send, *inject = calls->inject;
    if (is_one_sided(&task)) {
        send = task.test == TEST_PUT   ? calls->put
               : task.test == TEST_GET ? calls->get
                                       : calls->fetch_add;
        inject = task.test == TEST_PUT ? calls->put_inject : NULL;
    }
    task.style = STYLE_SEND;
    struct baselines baselines = {comparison_add(comparison, send, raw, task), NULL};
    task.style = STYLE_INJECT;
    if (inject && can_inject(fabric, task.size))
        baselines.inject = comparison_add(comparison, inject, raw, task);
    return baselines;
}

struct rank_group *open_matching_group(struct rank_group_opts opts)
{
    struct fabric_info fabric = *opts.fabric;
    fabric.features |= FABCTX_MATCH;
    opts.fabric = &fabric;
    return rank_group_open(&opts);
}
