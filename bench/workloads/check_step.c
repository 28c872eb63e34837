#include "workloads/check_step.h"

#include "harness/worker.h"
#include "workloads/comm.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

struct step step_of(const struct task *task)
{
    uint32_t shift = (uint32_t)task->count;
    return (struct step){.to = (self.rank + shift) % self.ranks,
                         .from = (self.rank + self.ranks - shift) % self.ranks,
                         .tag = (uint64_t)shift << SUBTAG_BITS};
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct operation *operation = fabctx_container_of(req, struct operation, req);
    operation->event = *event;
    SET_TEXT(operation->error, event->status ? fabctx_last_error() : "");
    operation->done = true;
}

struct fabctx_req *begin(struct operation *operation)
{
    static const struct fabctx_req_ops ops = {.name = "check", .complete = completed};
    operation->done = false;
    fabctx_req_init(&operation->req, &ops);
    return &operation->req;
}

void finish_with(struct operation *operation, int status)
{
    while (!operation->done) {
        if (self.fabric.features & FABCTX_SLEEP)
            must(fabctx_wait(comm.ep, -1));
        else if (!must(fabctx_progress(comm.ep)))
            sched_yield();
    }
    if (operation->event.status != status)
        fatal("an operation gave \"%s\", not \"%s\": %s", strerror(-operation->event.status),
              strerror(-status), operation->error);
}

void finish(struct operation *operation)
{
    finish_with(operation, 0);
}

void expect(const char *what, uint64_t got, uint64_t wanted)
{
    if (got != wanted)
        fatal("%s is %" PRIu64 ", not %" PRIu64, what, got, wanted);
}
