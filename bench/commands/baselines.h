/* The baselines of a comparison: the provider's own interface, called without fabctx. */
#ifndef BENCH_BASELINES_H
#define BENCH_BASELINES_H

#include "harness/comparison.h"

/* The workload that uses the interface, and the names of its calls; NULL if it lacks one. */
struct raw_interface {
    const char *workload;
    const char *send, *inject;
    const char *put, *put_inject, *get, *fetch_add;
};

const struct raw_interface *raw_interface_of(const struct fabric_info *fabric);
bool uses_libfabric(const struct fabric_info *fabric);

struct baselines {
    struct contender *send;
    struct contender *inject; /* NULL if there is no such call, or the message is too long for it */
};

/* Adds the raw calls that can run `task`. `raw` is a group of the fabric's raw workload. */
struct baselines add_baselines(struct comparison *comparison, const struct fabric_info *fabric,
                               struct rank_group *raw, struct task task);

/* The name of fabctx_send on such a group. */
#define MATCHING_SEND "fabctx_send, FABCTX_MATCH"
/* As rank_group_open, with FABCTX_MATCH added to the features. */
struct rank_group *open_matching_group(struct rank_group_opts opts);

#endif
