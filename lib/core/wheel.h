/* A timing wheel with steps of 1 ms: arming and stopping cost the same however many are armed. */
#ifndef FCX_WHEEL_H
#define FCX_WHEEL_H

#include "core/list.h"

#include <stddef.h>
#include <stdint.h>

struct fcx_timer {
    struct fcx_link link; /* points to itself while the timer is stopped */
    int64_t step;         /* the millisecond at which it fires */
};

struct fcx_wheel {
    struct fcx_link *slots; /* allocated by the first reserve */
    struct fcx_link due;    /* timers whose time has come, and that have not been popped */
    int64_t step;           /* all slots up to here have been collected */
    size_t armed;
};

void fcx_wheel_init(struct fcx_wheel *wheel);
void fcx_wheel_destroy(struct fcx_wheel *wheel);
/* Must have succeeded once before a timer is armed. */
int fcx_wheel_reserve(struct fcx_wheel *wheel);
/* Moves the timer if it is armed already. It never fires early. */
void fcx_wheel_arm(struct fcx_wheel *wheel, struct fcx_timer *timer, int64_t now, int64_t delay);
void fcx_wheel_stop(struct fcx_wheel *wheel, struct fcx_timer *timer);
/* Stops and returns one timer whose time has come, or NULL. */
struct fcx_timer *fcx_wheel_pop(struct fcx_wheel *wheel, int64_t now);
/* No timer fires before the result, which is at most `limit`. */
int64_t fcx_wheel_next(const struct fcx_wheel *wheel, int64_t limit);

#endif
