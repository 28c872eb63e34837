/* FABCTX_MATCH with very many messages at a time. `window` is how many. */
#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/comm.h"
#include "workloads/stopwatch.h"

#include <stdlib.h>

#define LAST_TAG UINT64_MAX

static struct fabctx_req *requests, last;
static size_t request_count, pending;

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    must(event->status);
    if (req == &last)
        return;
    if (!leads_pair() && event->tag != (uint64_t)(req - requests))
        fatal("a receive has matched the message of another");
    pending--;
}

static const struct fabctx_req_ops ops = {.name = "bench", .complete = completed};

static void provide_requests(size_t count)
{
    if (count <= request_count)
        return;
    free(requests);
    requests = allocate(count, sizeof(*requests));
    request_count = count;
    for (size_t i = 0; i < count; i++)
        fabctx_req_init(&requests[i], &ops);
}

static void await_all(void)
{
    for (unsigned spins = 0; pending || fabctx_req_in_flight(&last); spin(&spins))
        comm_progress();
}

static void send_all(const struct task *task)
{
    for (size_t tag = 0; tag < task->window; tag++, pending++)
        must(fabctx_send(comm.ep, partner(), tag, buffers.out, task->size, NULL, &requests[tag]));
    must(fabctx_send(comm.ep, partner(), LAST_TAG, NULL, 0, NULL, &last));
    await_all();
}

static void receive_in_reverse(const struct task *task)
{
    for (size_t tag = task->window; tag--; pending++)
        must(fabctx_recv(comm.ep, FABCTX_PEER_ANY, tag, 0, buffers.in, task->size, NULL,
                         &requests[tag]));
}

static void await_last(void)
{
    must(fabctx_recv(comm.ep, FABCTX_PEER_ANY, LAST_TAG, 0, NULL, 0, NULL, &last));
    await_all();
}

/* Returns the receiver's time, without that of the barrier. */
static double receive_all(const struct task *task, struct result *result)
{
    int64_t start = fcx_now();
    if (task->test == TEST_POSTED)
        receive_in_reverse(task);
    double seconds = seconds_since(start);
    worker_barrier();
    start = fcx_now();
    await_last();
    struct fabctx_match_counters counters = {.size = sizeof(counters)};
    must(fabctx_ep_match_counters(comm.ep, &counters));
    result->values[UNEXPECTED_PEAK_BYTES] = (double)counters.peak_memory;
    result->values[UNEXPECTED_ANNOUNCEMENTS] = (double)counters.announcements;
    if (task->test == TEST_UNEXPECTED)
        receive_in_reverse(task);
    await_all();
    return seconds + seconds_since(start);
}

static void run(const struct task *task, struct result *result)
{
    provide_requests(task->window);
    for (uint64_t iteration = 0; iteration < task->count; iteration++) {
        if (leads_pair()) {
            worker_barrier();
            send_all(task);
        } else {
            result->seconds += receive_all(task, result);
            result->operations += (double)task->window;
        }
    }
    worker_barrier();
}

static void open_workload(void)
{
    fabctx_req_init(&last, &ops);
    comm_open();
}

static void close_workload(void)
{
    comm_close();
    free(requests);
}

const struct workload matching_workload = {.name = "fabctx-matching",
                                           .open = open_workload,
                                           .run = run,
                                           .progress = comm_progress,
                                           .close = close_workload};
