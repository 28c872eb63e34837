/* Racing fabctx against the provider's own interface. */
#ifndef BENCH_SPEED_H
#define BENCH_SPEED_H

#include "harness/figure.h"

/* The raw contenders of a race. `inject` is NULL where the message is too long for it. */
struct baselines {
    struct contender *send, *inject;
};

/* Enters the raw calls that carry out `order`, on a crew of the site's raw driver. */
struct baselines add_baselines(struct comparison *comparison, const struct fabric_info *fabric,
                               struct rank_group *raw, struct task task);

#endif
