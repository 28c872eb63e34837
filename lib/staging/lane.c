/* Lanes: our own streams, one for each GPU and direction. After each copy a lane writes a ticket to
 * pinned memory, so that progress learns of it without calling the driver. */
#include "staging/staging.h"

#include "core/error.h"

#include <sched.h>
#include <stdlib.h>

struct lane {
    struct fcx_link link;
    struct fcx_link pieces;
    int gpu;
    enum fcx_direction direction;
    struct fcx_stream stream;
    _Atomic uint32_t *passed;
    uint32_t last_ticket;
};

static struct lane *lane_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct lane, link);
}

static int find_lane(struct fcx_staging *staging, int gpu, enum fcx_direction direction,
                     struct lane **found)
{
    FCX_FOR_EACH (link, &staging->lanes) {
        *found = lane_at(link);
        if ((*found)->gpu == gpu && (*found)->direction == direction)
            return 0;
    }
    if (staging->lane_count == FCX_LANES_MAX)
        return fcx_fail(-EIO, "an endpoint serves at most %d GPUs; open another",
                        FCX_LANES_MAX / 3);
    struct lane *lane = malloc(sizeof(*lane));
    if (!lane)
        return fcx_fail_memory("a stream");
    *lane = (struct lane){.gpu = gpu, .direction = direction};
    int status = staging->device->stream_create(gpu, &lane->stream);
    if (status) {
        free(lane);
        return status;
    }
    lane->passed = &staging->pinned.words->lanes[staging->lane_count++].passed;
    fcx_list_init(&lane->pieces);
    fcx_list_append(&staging->lanes, &lane->link);
    *found = lane;
    return 0;
}

static int write_ticket(const struct fcx_staging *staging, struct lane *lane)
{
    return staging->device->write_word(&lane->stream, (uint32_t *)lane->passed, lane->last_ticket);
}

static bool has_passed(const struct lane *lane, uint32_t ticket)
{
    return (int32_t)(atomic_load_explicit(lane->passed, memory_order_acquire) - ticket) >= 0;
}

void fcx_lane_copy(struct fcx_piece *piece, int gpu, enum fcx_direction direction, void *to,
                   const void *from, bool signal, fcx_piece_then *then)
{
    struct fcx_transfer *transfer = piece->transfer;
    struct fcx_staging *staging = transfer->staging;
    const struct fcx_device *device = staging->device;
    struct lane *lane = NULL;
    piece->then = then;
    int status = find_lane(staging, gpu, direction, &lane);
    if (status) {
        fcx_piece_resume(piece, &(struct fabctx_event){.status = status});
        return;
    }

    status = device->copy(&lane->stream, to, from, piece->len, direction);
    if (!status && signal) {
        status = device->write_word(&lane->stream, transfer->signal, transfer->signal_value);
        transfer->signal = NULL;
    }
    if (status)
        fcx_transfer_fail(transfer, status);
    /* Even a failed piece waits its turn, since a part of its work may be queued. If the ticket
     * cannot be queued, the health check tries again. */
    piece->ticket = ++lane->last_ticket;
    (void)write_ticket(staging, lane);
    piece->borrows = true;
    transfer->borrowers++;
    transfer->copies++;
    staging->copies++;
    fcx_list_append(&lane->pieces, &piece->link);
}

/* With a `status`, it ends all pieces, and else those that have passed. */
static void retire(struct fcx_staging *staging, struct lane *lane, int status)
{
    while (!fcx_list_empty(&lane->pieces)) {
        struct fcx_piece *piece = fabctx_container_of(lane->pieces.next, struct fcx_piece, link);
        if (!status && !has_passed(lane, piece->ticket))
            return;
        fcx_list_remove(&piece->link);
        piece->transfer->copies--;
        staging->copies--;
        fcx_piece_resume(piece, &(struct fabctx_event){.status = status});
    }
}

void fcx_lanes_poll(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->lanes)
        retire(staging, lane_at(link), 0);
}

/* After a fault, every call on the context fails. */
static int check_lane(const struct fcx_staging *staging, struct lane *lane)
{
    return has_passed(lane, lane->last_ticket) ? 0 : write_ticket(staging, lane);
}

void fcx_lanes_check_health(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->lanes)
        if (!fcx_list_empty(&lane_at(link)->pieces))
            retire(staging, lane_at(link), check_lane(staging, lane_at(link)));
}

void fcx_lanes_destroy(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->lanes) {
        struct lane *lane = lane_at(link);
        for (int64_t next_check = 0; !has_passed(lane, lane->last_ticket); sched_yield()) {
            if (fcx_now() < next_check)
                continue;
            if (check_lane(staging, lane))
                break;
            next_check = fcx_now() + FCX_HEALTH_PERIOD;
        }
        staging->device->stream_destroy(&lane->stream);
        free(lane);
    }
    fcx_list_init(&staging->lanes);
    staging->lane_count = 0;
    staging->copies = 0;
}
