/* Racing fabctx against the provider's own interface. */
#ifndef BENCH_SPEED_H
#define BENCH_SPEED_H

#include "frame/figures.h"

/* The raw contenders of a race. `inject` is NULL where the message is too long for it. */
struct baselines {
    struct contender *send, *inject;
};

/* Enters the raw calls that carry out `order`, on a crew of the site's raw driver. */
struct baselines enter_baselines(struct race *race, const struct site *site, struct crew *raw,
                                 struct order order);

#endif
