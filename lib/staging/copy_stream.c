/* Copy streams: the library's own CUDA streams, one for each GPU and direction. After each copy a
 * stream writes its sequence number to pinned memory, so that progress sees it without calling the
 * driver. */
#include "staging/staging.h"

#include "core/error.h"

#include <sched.h>
#include <stdlib.h>

#define DIRECTIONS (FCX_ON_DEVICE + 1)

struct copy_stream {
    struct fcx_link link;
    struct fcx_link subops;
    int gpu;
    enum fcx_direction direction;
    struct fcx_stream stream;
    _Atomic uint32_t *completed;
    uint32_t last_sequence;
};

static struct copy_stream *copy_stream_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct copy_stream, link);
}

static int get_copy_stream(struct fcx_staging *staging, int gpu, enum fcx_direction direction,
                           struct copy_stream **found)
{
    FCX_FOR_EACH (link, &staging->copy_streams) {
        *found = copy_stream_at(link);
        if ((*found)->gpu == gpu && (*found)->direction == direction)
            return 0;
    }
    if (staging->copy_stream_count == FCX_COPY_STREAMS_MAX)
        return fcx_fail(-EIO, "an endpoint serves at most %d GPUs; open another",
                        FCX_COPY_STREAMS_MAX / DIRECTIONS);
    struct copy_stream *copy_stream = malloc(sizeof(*copy_stream));
    if (!copy_stream)
        return fcx_fail_memory("a stream");
    *copy_stream = (struct copy_stream){.gpu = gpu, .direction = direction};
    int status = staging->device->stream_create(gpu, &copy_stream->stream);
    if (status) {
        free(copy_stream);
        return status;
    }
    copy_stream->completed =
        &staging->pinned.words->copy_streams[staging->copy_stream_count++].completed;
    fcx_list_init(&copy_stream->subops);
    fcx_list_append(&staging->copy_streams, &copy_stream->link);
    *found = copy_stream;
    return 0;
}

static int write_sequence(const struct fcx_staging *staging, struct copy_stream *copy_stream)
{
    return staging->device->write_word(&copy_stream->stream, (uint32_t *)copy_stream->completed,
                                       copy_stream->last_sequence);
}

static bool has_completed(const struct copy_stream *copy_stream, uint32_t sequence)
{
    return (int32_t)(atomic_load_explicit(copy_stream->completed, memory_order_acquire) -
                     sequence) >= 0;
}

void fcx_subop_copy(struct fcx_subop *subop, int gpu, enum fcx_direction direction, void *to,
                    const void *from, bool signal, fcx_subop_callback *callback)
{
    struct fcx_transfer *transfer = subop->transfer;
    struct fcx_staging *staging = transfer->staging;
    const struct fcx_device *device = staging->device;
    struct copy_stream *copy_stream = NULL;
    subop->callback = callback;
    int status = get_copy_stream(staging, gpu, direction, &copy_stream);
    if (status) {
        fcx_subop_finish(subop, status);
        return;
    }

    status = device->copy(&copy_stream->stream, to, from, subop->len, direction);
    if (!status && signal) {
        status = device->write_word(&copy_stream->stream, transfer->signal, transfer->signal_value);
        transfer->signal = NULL;
    }
    if (status)
        fcx_transfer_fail(transfer, status);
    /* Even a failed copy waits for its number, since a part of its work may be queued. If the write
     * of the number cannot be queued, the health check tries again. */
    subop->sequence = ++copy_stream->last_sequence;
    (void)write_sequence(staging, copy_stream);
    subop->uses_user_buffer = true;
    transfer->user_buffer_refs++;
    staging->copies++;
    fcx_list_append(&copy_stream->subops, &subop->link);
}

/* Finishes the copies that have completed, or with an error `status`, all. */
static void retire(struct fcx_staging *staging, struct copy_stream *copy_stream, int status)
{
    while (!fcx_list_empty(&copy_stream->subops)) {
        struct fcx_subop *subop =
            fabctx_container_of(copy_stream->subops.next, struct fcx_subop, link);
        if (!status && !has_completed(copy_stream, subop->sequence))
            return;
        fcx_list_remove(&subop->link);
        staging->copies--;
        fcx_subop_finish(subop, status);
    }
}

void fcx_copy_streams_poll(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->copy_streams)
        retire(staging, copy_stream_at(link), 0);
}

/* After a fault every call on the context fails, so repeating the last write serves as a probe. */
static int check_copy_stream(const struct fcx_staging *staging, struct copy_stream *copy_stream)
{
    return has_completed(copy_stream, copy_stream->last_sequence)
               ? 0
               : write_sequence(staging, copy_stream);
}

void fcx_copy_streams_check_health(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->copy_streams)
        if (!fcx_list_empty(&copy_stream_at(link)->subops))
            retire(staging, copy_stream_at(link), check_copy_stream(staging, copy_stream_at(link)));
}

void fcx_copy_streams_destroy(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->copy_streams) {
        struct copy_stream *copy_stream = copy_stream_at(link);
        for (int64_t next_check = 0; !has_completed(copy_stream, copy_stream->last_sequence);
             sched_yield()) {
            if (fcx_now() < next_check)
                continue;
            if (check_copy_stream(staging, copy_stream))
                break;
            next_check = fcx_now() + FCX_HEALTH_PERIOD;
        }
        FCX_FOR_EACH (subop_link, &copy_stream->subops)
            fcx_subop_destroy(fabctx_container_of(subop_link, struct fcx_subop, link));
        staging->device->stream_destroy(&copy_stream->stream);
        free(copy_stream);
    }
    fcx_list_init(&staging->copy_streams);
    staging->copy_stream_count = 0;
    staging->copies = 0;
}
