/* The loops on a fabctx endpoint. */
#include "drivers/jacobi_loops.h"
#include "drivers/link.h"
#include "drivers/rma_loops.h"

#include <errno.h>

/* The Jacobi steps that the host queues before the GPU has run them. */
#define STEPS_AHEAD 4

static struct fabctx_req sends[SLOTS], recvs[SLOTS];
static struct fabctx_remote *target;
static struct fabctx_mem *out_mem, *in_mem; /* during STYLE_REGISTERED */

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    must(event->status);
    pending--;
}

FCX_INLINE void reap(enum style style)
{
    (void)style;
    must(fabctx_progress(fabric.ep));
}

FCX_INLINE void posted(int status)
{
    must(status);
    pending++;
}

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    if (style != STYLE_INJECT) {
        struct fabctx_mem *mem = style == STYLE_REGISTERED ? out_mem : NULL;
        posted(fabctx_send(fabric.ep, to, tag, buf, len, mem, &sends[slot]));
        return;
    }
    int status;
    for (unsigned turns = 0; (status = fabctx_inject(fabric.ep, to, tag, buf, len)) == -EAGAIN;
         spin(&turns))
        reap(style);
    must(status);
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    struct fabctx_mem *mem = style == STYLE_REGISTERED ? in_mem : NULL;
    posted(fabctx_recv(fabric.ep, FABCTX_PEER_ANY, tag, 0, buf, len, mem, &recvs[slot]));
}

FCX_INLINE void post_put(enum style style, size_t slot, size_t offset, const void *buf, size_t len)
{
    (void)style;
    posted(fabctx_put(fabric.ep, target, offset, buf, len, NULL, &sends[slot]));
}

FCX_INLINE void post_get(size_t slot, size_t offset, void *buf, size_t len)
{
    posted(fabctx_get(fabric.ep, target, offset, buf, len, NULL, &sends[slot]));
}

FCX_INLINE void post_fetch_add(size_t offset, const uint64_t *operand, uint64_t *old)
{
    posted(fabctx_atomic64(fabric.ep, target, offset, FABCTX_FETCH_ADD, *operand, 0, old, sends));
}

FCX_INLINE void post_flush(void)
{
    posted(fabctx_flush(fabric.ep, partner(), sends));
}

static uint64_t jacobi_in_stream_order(const struct order *order)
{
    jacobi_begin(order);
    for (uint64_t turn = 0; turn < order->count; turn++) {
        for (unsigned turns = 0; pending > 2 * (STEPS_AHEAD - 1); spin(&turns))
            reap(order->style);
        struct halo halo = jacobi_sweep(order, turn);
        struct fabctx_message send = {.peer = partner(),
                                      .tag = TAG_DATA,
                                      .buf = (void *)halo.edge,
                                      .len = order->size,
                                      .req = &sends[turn % SLOTS]};
        struct fabctx_message recv = {.peer = FABCTX_PEER_ANY,
                                      .tag = TAG_DATA,
                                      .buf = halo.ghost,
                                      .len = order->size,
                                      .req = &recvs[turn % SLOTS]};
        must(fabctx_stream_exchange(fabric.ep, cuda_stream(), &send, 1, &recv, 1));
        pending += 2;
    }
    await_all(order->style);
    cuda_synchronize();
    jacobi_check(order);
    return leads_pair() ? order->count : 0;
}

static uint64_t gpu_loop(const struct order *order)
{
    if (order->test != TEST_JACOBI)
        return tagged_loop(STYLE_REGISTERED, order);
    return order->style == STYLE_STREAM_ORDER && buffers.on_gpu ? jacobi_in_stream_order(order)
                                                                : jacobi_synchronised(order);
}

static void run_registered(const struct order *order, struct result *result)
{
    struct fabctx_domain *domain = fabctx_ep_domain(fabric.ep);
    must(fabctx_mem_register(domain, buffers.out, buffers.len, 0, &out_mem));
    must(fabctx_mem_register(domain, buffers.in, buffers.len, 0, &in_mem));
    stopwatch_run(gpu_loop, order, result);
    fabctx_mem_release(out_mem);
    fabctx_mem_release(in_mem);
}

static uint64_t loop(const struct order *order)
{
    if (is_one_sided(order))
        return rma_loop(STYLE_SEND, order);
    return order->style == STYLE_INJECT ? tagged_loop(STYLE_INJECT, order)
                                        : tagged_loop(STYLE_SEND, order);
}

/* Waits `count` ms for a message that does not come, then shows that a wait still takes one. */
static void idle(const struct order *order, struct result *result)
{
    post_recv(STYLE_SEND, 0, TAG_DATA, buffers.in, 0);
    worker_barrier();
    int64_t start = fcx_now(), used = fcx_read_clock(CLOCK_PROCESS_CPUTIME_ID);
    must(fabctx_wait(fabric.ep, (int)order->count));
    used = fcx_read_clock(CLOCK_PROCESS_CPUTIME_ID) - used;
    result->seconds = seconds_since(start);
    result->values[0] = (double)used / FCX_SECOND / result->seconds;
    if (result->seconds < 0.9e-3 * (double)order->count)
        fatal("an idle wait of %d ms ended after %.3f s", (int)order->count, result->seconds);

    worker_barrier();
    post_send(STYLE_SEND, 0, partner(), TAG_DATA, buffers.out, 0);
    while (pending)
        must(fabctx_wait(fabric.ep, -1));
    worker_barrier();
}

static void run(const struct order *order, struct result *result)
{
    if (order->test == TEST_IDLE)
        idle(order, result);
    else if (order->style == STYLE_REGISTERED)
        run_registered(order, result);
    else
        stopwatch_run(order->test == TEST_JACOBI ? gpu_loop : loop, order, result);
}

static void open_link(void)
{
    static const struct fabctx_req_ops ops = {.name = "bench", .complete = completed};
    for (size_t slot = 0; slot < SLOTS; slot++) {
        fabctx_req_init(&sends[slot], &ops);
        fabctx_req_init(&recvs[slot], &ops);
    }
    link_open();
    target = fabric.remotes ? fabric.remotes[partner()] : NULL;
}

const struct driver endpoint_driver = {.name = "fabctx",
                                       .open = open_link,
                                       .run = run,
                                       .progress = link_progress,
                                       .close = link_close};
