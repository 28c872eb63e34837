/* Stream fences put transfers in the order of the user's CUDA stream. The stream writes one pinned
 * word when it reaches the fence, and the member transfers then start. It may also wait for a
 * second word, which the host writes when the last member has left. A fence is reused with the next
 * value. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>

/* How long a cancelled transfer may take to end by itself, so that its message is not lost. */
#define GRACE (5 * FCX_MS)
/* A value of `give_up_at`: the period starts at the next progress, before which nothing can end. */
#define GRACE_PENDING 0

static struct fcx_stream_fence *fence_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_stream_fence, link);
}

static int ensure_table(struct fcx_staging *staging)
{
    if (staging->fence_table)
        return 0;
    staging->fence_table = calloc(FABCTX_STREAM_CALLS, sizeof(struct fcx_stream_fence));
    if (!staging->fence_table)
        return fcx_fail_memory("the state of stream order");
    fcx_list_init(&staging->idle_fences);
    for (size_t i = 0; i < FABCTX_STREAM_CALLS; i++) {
        staging->fence_table[i].words = &staging->pinned.words->fences[i];
        fcx_list_append(&staging->idle_fences, &staging->fence_table[i].link);
    }
    return 0;
}

/* The driver blocks the caller when a stream's queue is full. If that stream waits at a fence, the
 * caller could never make the progress that releases it. */
static int check_room(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold)
{
    size_t depth = 0;
    if (hold && staging->fence_count >= FABCTX_STREAM_DEPTH)
        FCX_FOR_EACH (link, &staging->fences)
            depth += fence_at(link)->holding && fence_at(link)->stream.handle == stream->handle;
    if (depth >= FABCTX_STREAM_DEPTH)
        return fcx_fail(-ENOBUFS,
                        "the stream waits for %d receives and exchanges already, which is the "
                        "limit; make progress until one completes",
                        FABCTX_STREAM_DEPTH);
    if (staging->fence_count == FABCTX_STREAM_CALLS)
        return fcx_fail(-ENOBUFS,
                        "%d calls in stream order are waiting already, which is the limit; make "
                        "progress until one completes",
                        FABCTX_STREAM_CALLS);
    return 0;
}

int fcx_fence_create(struct fcx_staging *staging, const struct fcx_stream *stream, bool hold,
                     struct fcx_stream_fence **created)
{
    const struct fcx_device *device = staging->device;
    int gpu = staging->pinned.words ? staging->pinned.gpu : device->default_gpu();
    int status = fcx_pinned_ensure(&staging->pinned, fcx_ep_attrs(staging->ep)->domain, gpu);
    if (!status)
        status = ensure_table(staging);
    if (!status)
        status = check_room(staging, stream, hold);
    if (status)
        return status;

    struct fcx_stream_fence *fence = fence_at(staging->idle_fences.prev);
    status = device->write_word(stream, (uint32_t *)&fence->words->reached, ++fence->value);
    if (status)
        return status;
    if (hold)
        status = device->await_word(stream, (uint32_t *)&fence->words->released, fence->value);
    else
        atomic_store_explicit(&fence->words->released, fence->value, memory_order_relaxed);
    fence->stream = *stream;
    fence->reached = false;
    fence->holding = hold && !status;
    fence->give_up_at = FCX_NEVER;
    fcx_list_init(&fence->members);
    fcx_list_remove(&fence->link);
    fcx_list_append(&staging->fences, &fence->link);
    staging->fence_count++;
    *created = fence;
    return status;
}

void fcx_fence_join(struct fcx_stream_fence *fence, struct fcx_transfer *transfer)
{
    transfer->fence = fence;
    transfer->in_stream = fence->holding;
    fcx_list_append(&fence->members, &transfer->member);
}

void fcx_fence_leave(struct fcx_transfer *transfer)
{
    struct fcx_stream_fence *fence = transfer->fence;
    if (!fence)
        return;
    transfer->fence = NULL;
    fcx_list_remove(&transfer->member);
    if (fence->holding && fcx_list_empty(&fence->members)) {
        atomic_store_explicit(&fence->words->released, fence->value, memory_order_release);
        fence->holding = false;
    }
}

void fcx_fence_start_grace_period(struct fcx_transfer *transfer)
{
    if (transfer->fence && transfer->fence->holding)
        transfer->fence->give_up_at = GRACE_PENDING;
}

static void give_up(struct fcx_stream_fence *fence)
{
    fence->give_up_at = FCX_NEVER;
    FCX_FOR_EACH (link, &fence->members) {
        struct fcx_transfer *transfer = FCX_TRANSFER_AT(link, member);
        /* A message that has arrived waits only for the GPU, and one that has left needs the buffer
         * no more. */
        if (!transfer->cancelling || transfer->stage == FCX_RECV_SHORT ||
            transfer->stage == FCX_TRANSFER_DONE)
            continue;
        if (transfer->receives ? transfer->stage != FCX_RECV_ANSWERING
                               : fcx_send_withdraw(transfer))
            fcx_transfer_fail(transfer, -ECANCELED);
        else
            fcx_fence_leave(transfer);
    }
}

void fcx_fences_poll(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->fences) {
        struct fcx_stream_fence *fence = fence_at(link);
        if (!fence->reached &&
            atomic_load_explicit(&fence->words->reached, memory_order_acquire) == fence->value) {
            fence->reached = true;
            FCX_FOR_EACH (member, &fence->members)
                fcx_transfer_wake(FCX_TRANSFER_AT(member, member));
        }
        if (fence->give_up_at == GRACE_PENDING)
            fence->give_up_at = fcx_now() + GRACE;
        else if (fence->give_up_at != FCX_NEVER && fcx_now() > fence->give_up_at)
            give_up(fence);
        /* The words cannot be reused while the stream has yet to write one. */
        if (fence->reached && fcx_list_empty(&fence->members)) {
            fcx_list_remove(link);
            fcx_list_append(&staging->idle_fences, link);
            staging->fence_count--;
        }
    }
}

static void fail_members(struct fcx_stream_fence *fence, int status)
{
    FCX_FOR_EACH (link, &fence->members)
        fcx_transfer_fail(FCX_TRANSFER_AT(link, member), status);
}

void fcx_fences_cancel(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->fences)
        fail_members(fence_at(link), -ECANCELED);
}

/* Finds out whether the stream's context has faulted, without queueing anything on the stream. */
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

void fcx_fences_check_health(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->fences) {
        struct fcx_stream_fence *fence = fence_at(link);
        int status = fence->reached ? 0 : check_context(staging->device, &fence->stream);
        if (status) {
            fail_members(fence, status);
            fence->reached = true;
        }
    }
}
