#include "workloads/stopwatch.h"

#include "harness/callgrind.h"
#include "harness/worker.h"
#include "workloads/buffers.h"

void stopwatch_run(timed_loop *loop, const struct task *task, struct result *result)
{
    if (task->verify) {
        buffers_clear();
        worker_barrier();
    } else {
        struct task warm_up = *task;
        warm_up.count = task->count / 8 + 1;
        loop(&warm_up);
    }
    if (self.counted)
        callgrind_begin();
    int64_t start = fcx_now();
    result->operations = (double)loop(task);
    /* A rank that only answers was waiting before the other began. */
    result->seconds = result->operations > 0 ? seconds_since(start) : 0;
    if (self.counted)
        callgrind_end();
    worker_barrier();
    result->verified = take_verified();
}
