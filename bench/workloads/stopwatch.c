#include "workloads/stopwatch.h"

#include "harness/callgrind.h"
#include "harness/worker.h"
#include "workloads/buffers.h"

#define WARM_UP_DIVISOR 8

void stopwatch_run(timed_loop *loop, const struct task *task, struct result *result)
{
    if (task->verify) {
        buffers_clear();
        worker_barrier();
    } else {
        struct task warm_up = *task;
        warm_up.count = task->count / WARM_UP_DIVISOR + 1;
        loop(&warm_up);
    }
    if (self.counted)
        callgrind_begin();
    int64_t start = fcx_now();
    result->operations = (double)loop(task);
    /* A rank that only receives has waited for its partner to start too, so its time does not
     * count. */
    result->seconds = result->operations > 0 ? seconds_since(start) : 0;
    if (self.counted)
        callgrind_end();
    worker_barrier();
    result->verified = take_verified();
}
