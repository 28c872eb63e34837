/* Stream order. The caller's stream writes one pinned word when it reaches a call, and then waits
 * for another, which the host writes. A pair of words is used again with the next value. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>

/* What a stopped transfer is given to end by itself, so that its message is not lost. */
#define GRACE (5 * FCX_MS)
/* As `give_up_at`: the grace starts at the next progress, without which nothing can end. */
#define GRACE_PENDING 0

static struct fcx_order *order_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_order, link);
}

static int need_table(struct fcx_staging *staging)
{
    if (staging->order_table)
        return 0;
    if (!(staging->order_table = calloc(FABCTX_STREAM_CALLS, sizeof(struct fcx_order))))
        return fcx_fail_memory("the state of stream order");
    fcx_list_init(&staging->idle_orders);
    for (size_t i = 0; i < FABCTX_STREAM_CALLS; i++) {
        staging->order_table[i].words = &staging->pinned.words->orders[i];
        fcx_list_append(&staging->idle_orders, &staging->order_table[i].link);
    }
    return 0;
}

/* The driver blocks a caller whose stream's queue is full, and then nobody would release it. */
static int check_room(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold)
{
    size_t depth = 0;
    if (hold && staging->order_count >= FABCTX_STREAM_DEPTH)
        FCX_FOR_EACH (link, &staging->orders)
            depth += order_at(link)->holding && order_at(link)->stream.handle == stream->handle;
    if (depth >= FABCTX_STREAM_DEPTH)
        return fcx_fail(-ENOBUFS,
                        "the stream waits for %d receives and exchanges already, which is the "
                        "limit; make progress until one completes",
                        FABCTX_STREAM_DEPTH);
    if (staging->order_count == FABCTX_STREAM_CALLS)
        return fcx_fail(-ENOBUFS,
                        "%d calls in stream order are waiting already, which is the limit; make "
                        "progress until one completes",
                        FABCTX_STREAM_CALLS);
    return 0;
}

int fcx_order_create(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold,
                     struct fcx_order **created)
{
    const struct fcx_device *device = staging->device;
    int gpu = staging->pinned.words ? staging->pinned.gpu : device->default_gpu();
    int status = fcx_pinned_need(&staging->pinned, staging->ep->domain, gpu);
    if (status || (status = need_table(staging)) || (status = check_room(staging, stream, hold)))
        return status;

    struct fcx_order *order = order_at(staging->idle_orders.prev);
    if ((status = device->write_word(stream, (uint32_t *)&order->words->reached, ++order->value)))
        return status;
    if (hold)
        status = device->await_word(stream, (uint32_t *)&order->words->released, order->value);
    else
        atomic_store_explicit(&order->words->released, order->value, memory_order_relaxed);
    order->stream = *stream;
    order->open = false;
    order->holding = hold && !status;
    order->give_up_at = FCX_NEVER;
    fcx_list_init(&order->members);
    fcx_list_remove(&order->link);
    fcx_list_append(&staging->orders, &order->link);
    staging->order_count++;
    *created = order;
    return status;
}

void fcx_order_join(struct fcx_order *order, struct fcx_transfer *transfer)
{
    transfer->order = order;
    fcx_list_append(&order->members, &transfer->member);
}

void fcx_order_leave(struct fcx_transfer *transfer)
{
    struct fcx_order *order = transfer->order;
    if (!order)
        return;
    transfer->order = NULL;
    fcx_list_remove(&transfer->member);
    if (order->holding && fcx_list_empty(&order->members)) {
        atomic_store_explicit(&order->words->released, order->value, memory_order_release);
        order->holding = false;
    }
}

void fcx_order_hurry(struct fcx_transfer *transfer)
{
    if (transfer->order && transfer->order->holding)
        transfer->order->give_up_at = GRACE_PENDING;
}

static void give_up(struct fcx_order *order)
{
    order->give_up_at = FCX_NEVER;
    FCX_FOR_EACH (link, &order->members) {
        struct fcx_transfer *transfer = FCX_TRANSFER_AT(link, member);
        /* A whole message that has arrived waits only for the stream itself. */
        if (transfer->stopping && transfer->stage != FCX_RECV_LANDED)
            fcx_transfer_fail(transfer, -ECANCELED);
    }
}

void fcx_orders_poll(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->orders) {
        struct fcx_order *order = order_at(link);
        if (!order->open &&
            atomic_load_explicit(&order->words->reached, memory_order_acquire) == order->value) {
            order->open = true;
            FCX_FOR_EACH (member, &order->members)
                fcx_transfer_wake(FCX_TRANSFER_AT(member, member));
        }
        if (order->give_up_at == GRACE_PENDING)
            order->give_up_at = fcx_now() + GRACE;
        else if (order->give_up_at != FCX_NEVER && fcx_now() > order->give_up_at)
            give_up(order);
        /* Until the stream has written its word, that cannot serve another. */
        if (order->open && fcx_list_empty(&order->members)) {
            fcx_list_remove(link);
            fcx_list_append(&staging->idle_orders, link);
            staging->order_count--;
        }
    }
}

static void fail_members(struct fcx_order *order, int status)
{
    FCX_FOR_EACH (link, &order->members) {
        struct fcx_transfer *transfer = FCX_TRANSFER_AT(link, member);
        fcx_transfer_fail(transfer, status);
        if (!transfer->staging->shut && transfer->stage == FCX_RECV_MATCHING)
            fcx_receive_stop(transfer);
    }
}

void fcx_orders_cancel(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->orders)
        fail_members(order_at(link), -ECANCELED);
}

/* Asks without queueing anything on the caller's stream. */
static int check_context(const struct fcx_device *device, const struct fcx_stream *stream)
{
    struct fcx_event event;
    int status = device->event_create(stream, &event);
    if (status)
        return status;
    status = device->event_poll(&event);
    device->event_destroy(&event);
    return status;
}

void fcx_orders_check_health(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->orders) {
        struct fcx_order *order = order_at(link);
        int status = order->open ? 0 : check_context(staging->device, &order->stream);
        if (status) {
            fail_members(order, status);
            order->open = true;
        }
    }
}
