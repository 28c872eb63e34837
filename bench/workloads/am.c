/* The loops on fabctx's active messages. */
#include "workloads/am_loops.h"
#include "workloads/comm.h"

#include <errno.h>
#include <sys/resource.h>

enum {
    ID_DATA,
    ID_REQUEST
};

static void on_data(void *unused, fabctx_peer source, const void *payload, size_t len)
{
    (void)unused;
    am_arrived((uint32_t)source, payload, len);
}

static void on_request(void *unused, fabctx_peer source, const void *payload, size_t len)
{
    (void)unused;
    am_handled++;
    must(fabctx_am_send(comm.ep, source, ID_DATA, payload, len));
}

FCX_INLINE void am_poll(void)
{
    must(fabctx_progress(comm.ep));
}

FCX_INLINE void send_to_handler(uint32_t to, unsigned id, const void *buf, size_t len)
{
    int status;
    for (unsigned spins = 0;
         fcx_unlikely((status = fabctx_am_send(comm.ep, to, id, buf, len)) == -EAGAIN);
         spin(&spins))
        am_poll();
    must(status);
}

FCX_INLINE void am_post(uint32_t to, const void *buf, size_t len)
{
    send_to_handler(to, ID_DATA, buf, len);
}

/* Partners send each other `count` requests, each of which draws a reply. They poll only when a
 * send returns -EAGAIN, so that as many messages pile up as the library allows. */
static void flood(const struct task *task, struct result *result)
{
    for (uint64_t i = 0; i < task->count; i++)
        send_to_handler(partner(), ID_REQUEST, buffers.out, task->size);
    am_await(2 * task->count);
    if (task->count)
        worker_barrier();

    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    struct rusage usage;
    must(fabctx_ep_am_counters(comm.ep, &counters));
    getrusage(RUSAGE_SELF, &usage);
    result->operations = (double)counters.handled;
    result->values[FLOOD_BYTES] = (double)counters.memory;
    result->values[FLOOD_PEAK_BYTES] = (double)counters.peak_memory;
    result->values[FLOOD_PEAK_RESIDENT_BYTES] = (double)usage.ru_maxrss * 1024; /* from KiB */
}

static void run(const struct task *task, struct result *result)
{
    if (task->test == TEST_FLOOD)
        flood(task, result);
    else
        am_run(task, result);
}

static void open_workload(void)
{
    comm_open();
    must(fabctx_am_handle(comm.ep, ID_DATA, on_data, NULL));
    must(fabctx_am_handle(comm.ep, ID_REQUEST, on_request, NULL));
}

const struct workload am_workload = {.name = "fabctx-am",
                                     .open = open_workload,
                                     .run = run,
                                     .progress = comm_progress,
                                     .close = comm_close};
