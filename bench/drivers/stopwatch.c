#include "drivers/stopwatch.h"

#include "drivers/buffers.h"
#include "frame/callgrind.h"
#include "frame/worker.h"

void stopwatch_run(timed_loop *loop, const struct order *order, struct result *result)
{
    if (order->verify) {
        buffers_clear();
        worker_barrier();
    } else {
        struct order warm_up = *order;
        warm_up.count = order->count / 8 + 1;
        loop(&warm_up);
    }
    if (self.counted)
        callgrind_begin();
    int64_t start = fcx_now();
    result->operations = (double)loop(order);
    /* A rank that only answers was waiting before the other began. */
    result->seconds = result->operations > 0 ? seconds_since(start) : 0;
    if (self.counted)
        callgrind_end();
    worker_barrier();
    result->verified = take_verified();
}
