#include "core/wheel.h"

#include "core/clock.h"
#include "core/error.h"

#include <stdlib.h>

/* A timer further away than one turn is passed over until its own turn comes. */
#define SLOTS 4096

static struct fcx_link *slot_of(const struct fcx_wheel *wheel, int64_t step)
{
    return &wheel->slots[(uint64_t)step % SLOTS];
}

void fcx_wheel_init(struct fcx_wheel *wheel)
{
    *wheel = (struct fcx_wheel){0};
    fcx_list_init(&wheel->due);
}

void fcx_wheel_destroy(struct fcx_wheel *wheel)
{
    free(wheel->slots);
}

int fcx_wheel_reserve(struct fcx_wheel *wheel)
{
    if (wheel->slots)
        return 0;
    wheel->slots = malloc(SLOTS * sizeof(*wheel->slots));
    if (!wheel->slots)
        return fcx_fail_memory("time-outs");
    for (size_t i = 0; i < SLOTS; i++)
        fcx_list_init(&wheel->slots[i]);
    return 0;
}

void fcx_wheel_arm(struct fcx_wheel *wheel, struct fcx_timer *timer, int64_t now, int64_t delay)
{
    fcx_wheel_stop(wheel, timer);
    if (wheel->armed++ == 0)
        wheel->step = now / FCX_MS;
    timer->step = (now + delay) / FCX_MS + 1;
    fcx_list_append(timer->step > wheel->step ? slot_of(wheel, timer->step) : &wheel->due,
                    &timer->link);
}

void fcx_wheel_stop(struct fcx_wheel *wheel, struct fcx_timer *timer)
{
    if (fcx_list_empty(&timer->link))
        return;
    fcx_list_detach(&timer->link);
    wheel->armed--;
}

static void collect(struct fcx_wheel *wheel, int64_t step)
{
    if (step - wheel->step > SLOTS)
        wheel->step = step - SLOTS;
    while (wheel->step < step) {
        struct fcx_link *slot = slot_of(wheel, ++wheel->step);
        FCX_FOR_EACH (link, slot) {
            if (((struct fcx_timer *)link)->step <= step) {
                fcx_list_remove(link);
                fcx_list_append(&wheel->due, link);
            }
        }
    }
}

struct fcx_timer *fcx_wheel_pop(struct fcx_wheel *wheel, int64_t now)
{
    if (!wheel->armed)
        return NULL;
    collect(wheel, now / FCX_MS);
    if (fcx_list_empty(&wheel->due))
        return NULL;
    struct fcx_timer *timer = (struct fcx_timer *)wheel->due.next;
    fcx_wheel_stop(wheel, timer);
    return timer;
}

int64_t fcx_wheel_next(const struct fcx_wheel *wheel, int64_t limit)
{
    if (!wheel->armed)
        return limit;
    if (!fcx_list_empty(&wheel->due))
        return 0;
    for (int64_t step = wheel->step + 1; step * FCX_MS < limit; step++)
        if (!fcx_list_empty(slot_of(wheel, step)))
            return step * FCX_MS;
    return limit;
}
