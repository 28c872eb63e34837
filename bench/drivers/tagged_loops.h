/* The tagged loops. Every driver compiles these same loops around its own three calls, which are
 * inlined, so that contenders differ in nothing else. */
#ifndef BENCH_TAGGED_LOOPS_H
#define BENCH_TAGGED_LOOPS_H

#include "drivers/buffers.h"
#include "drivers/stopwatch.h"
#include "frame/worker.h"

/* A window, and its acknowledgement. */
#define SLOTS (WINDOW_MAX + 1)

enum {
    TAG_DATA = 1,
    TAG_ACK,
    TAG_SHIFTED /* and those above it */
};

/* A post adds one if it will complete later, and `reap` takes it off again. */
static size_t pending;

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len);
FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len);
FCX_INLINE void reap(enum style style);

FCX_INLINE void await_all(enum style style)
{
    for (unsigned turns = 0; pending; spin(&turns))
        reap(style);
}

FCX_INLINE void send_window(enum style style, const struct order *order, uint32_t to, uint64_t tag,
                            uint64_t turn)
{
    size_t size = order->size, window = order->window, stride = slot_bytes(size);
    const char *buf = buffers.out;
    if (order->verify)
        window_fill(order, turn);
    for (size_t slot = 0; slot < window; slot++, buf += stride)
        post_send(style, slot, to, tag, buf, size);
}

FCX_INLINE void recv_window(enum style style, const struct order *order, uint64_t tag)
{
    size_t size = order->size, window = order->window, stride = slot_bytes(size);
    char *buf = buffers.in;
    for (size_t slot = 0; slot < window; slot++, buf += stride)
        post_recv(style, slot, tag, buf, size);
}

FCX_INLINE void await_window(enum style style, const struct order *order, uint32_t from,
                             uint64_t turn)
{
    await_all(style);
    if (order->verify)
        window_check(order, from, turn);
}

/* Each side posts its receive while its own message travels. */
FCX_INLINE uint64_t ping_pong(enum style style, const struct order *order)
{
    uint32_t peer = partner();
    bool leads = leads_pair();
    for (uint64_t turn = 0; turn < order->count; turn++) {
        if (leads)
            send_window(style, order, peer, TAG_DATA, turn);
        recv_window(style, order, TAG_DATA);
        await_window(style, order, peer, turn);
        if (!leads)
            send_window(style, order, peer, TAG_DATA, turn);
    }
    await_all(style);
    return leads ? order->count : 0;
}

/* The receiver acknowledges when the next window's receives are posted. */
FCX_INLINE uint64_t stream(enum style style, const struct order *order)
{
    uint32_t peer = partner();
    if (leads_pair()) {
        for (uint64_t turn = 0; turn <= order->count; turn++) {
            post_recv(style, order->window, TAG_ACK, buffers.in + buffers.spare, 0);
            if (turn)
                send_window(style, order, peer, TAG_DATA, turn - 1);
            await_all(style);
        }
        return order->count * order->window;
    }
    for (uint64_t turn = 0; turn < order->count; turn++) {
        recv_window(style, order, TAG_DATA);
        post_send(style, order->window, peer, TAG_ACK, buffers.out, 0);
        await_window(style, order, peer, turn);
    }
    post_send(style, order->window, peer, TAG_ACK, buffers.out, 0);
    await_all(style);
    return 0;
}

/* A window to each other rank in turn; a lone rank sends to itself. */
FCX_INLINE uint64_t all_to_all(enum style style, const struct order *order)
{
    uint32_t ranks = self.ranks, shifts = ranks > 1 ? ranks - 1 : 1;
    for (uint64_t turn = 0; turn < order->count; turn++) {
        for (uint32_t shift = 1; shift <= shifts; shift++) {
            recv_window(style, order, TAG_SHIFTED + shift);
            send_window(style, order, (self.rank + shift) % ranks, TAG_SHIFTED + shift, turn);
            await_window(style, order, (self.rank + ranks - shift) % ranks, turn);
        }
    }
    return order->count * shifts * order->window;
}

FCX_INLINE uint64_t tagged_loop(enum style style, const struct order *order)
{
    switch (order->test) {
    case TEST_PING_PONG:
        return ping_pong(style, order);
    case TEST_STREAM:
        return stream(style, order);
    case TEST_ALL_TO_ALL:
        return all_to_all(style, order);
    case TEST_SELF: /* a send and a receive are an operation each */
        return 2 * all_to_all(style, order);
    default:
        fatal("the driver has no test %d", order->test);
    }
}

#endif
