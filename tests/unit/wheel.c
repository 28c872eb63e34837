#include "core/wheel.h"
#include "core/clock.h"

#include <criterion/criterion.h>

#include <stdlib.h>

TestSuite(wheel, .timeout = 60);

Test(wheel, timers_fire_once_never_early_and_within_a_step)
{
    enum {
        COUNT = 3000
    };
    static struct fcx_timer timers[COUNT];
    static int64_t deadlines[COUNT];
    struct fcx_wheel wheel;
    unsigned seed = 1, fired = 0;
    int64_t now = 1000 * FCX_SECOND + 123;
    fcx_wheel_init(&wheel);
    cr_assert_eq(fcx_wheel_reserve(&wheel), 0);
    for (int i = 0; i < COUNT; i++) {
        int64_t delay = rand_r(&seed) % 20000 * FCX_MS;
        deadlines[i] = now + delay;
        fcx_list_init(&timers[i].link);
        fcx_wheel_arm(&wheel, &timers[i], now, 5 * FCX_MS);
        fcx_wheel_arm(&wheel, &timers[i], now, delay);
        if (i % 3 == 0)
            fcx_wheel_stop(&wheel, &timers[i]);
    }
    while (wheel.armed) {
        int64_t before = now, next = fcx_wheel_next(&wheel, now + FCX_SECOND);
        /* Now and then, more than a whole turn passes unseen. */
        now += rand_r(&seed) % 3000 ? rand_r(&seed) % (3 * FCX_MS) : 5 * FCX_SECOND;
        for (struct fcx_timer *timer; (timer = fcx_wheel_pop(&wheel, now)); fired++) {
            ptrdiff_t i = timer - timers;
            cr_assert(i % 3 && deadlines[i] <= now && deadlines[i] + FCX_MS > before &&
                      next <= now);
        }
    }
    cr_assert_eq(fired, COUNT - COUNT / 3);
    fcx_wheel_destroy(&wheel);
}
