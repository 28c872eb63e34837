/* The loops on fabctx's active messages. */
#include "drivers/am_loops.h"
#include "drivers/link.h"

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
    must(fabctx_am_send(fabric.ep, source, ID_DATA, payload, len));
}

FCX_INLINE void am_poll(void)
{
    must(fabctx_progress(fabric.ep));
}

FCX_INLINE void send_to_handler(uint32_t to, unsigned id, const void *buf, size_t len)
{
    int status;
    for (unsigned turns = 0;
         fcx_unlikely((status = fabctx_am_send(fabric.ep, to, id, buf, len)) == -EAGAIN);
         spin(&turns))
        am_poll();
    must(status);
}

FCX_INLINE void am_post(uint32_t to, const void *buf, size_t len)
{
    send_to_handler(to, ID_DATA, buf, len);
}

/* Partners send each other `count` requests, all answered, and poll only when they are refused.
 * The values are the bytes of buffers held now and at most, and the process's peak resident bytes.
 */
static void flood(const struct order *order, struct result *result)
{
    for (uint64_t i = 0; i < order->count; i++)
        send_to_handler(partner(), ID_REQUEST, buffers.out, order->size);
    am_await(2 * order->count);
    if (order->count)
        worker_barrier();

    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    struct rusage usage;
    must(fabctx_ep_am_counters(fabric.ep, &counters));
    getrusage(RUSAGE_SELF, &usage);
    result->operations = (double)counters.handled;
    result->values[0] = (double)counters.memory;
    result->values[1] = (double)counters.peak_memory;
    result->values[2] = (double)usage.ru_maxrss * 1024;
}

static void run(const struct order *order, struct result *result)
{
    if (order->test == TEST_FLOOD)
        flood(order, result);
    else
        am_run(order, result);
}

static void open_link(void)
{
    link_open();
    must(fabctx_am_handle(fabric.ep, ID_DATA, on_data, NULL));
    must(fabctx_am_handle(fabric.ep, ID_REQUEST, on_request, NULL));
}

const struct driver am_driver = {.name = "fabctx-am",
                                 .open = open_link,
                                 .run = run,
                                 .progress = link_progress,
                                 .close = link_close};
