/* PSM's close frees its table of active-message handlers and then goes on polling, so a one-sided
 * request or reply that arrives then crashes it. If all connected local peers are closing too, they
 * first serve each other in lock step until nothing is left. Otherwise PSM is given empty queues to
 * poll, and its close runs into its time-out, as it does anyway beside a peer that stays open. */
#include "psm/close.h"

#include "core/clock.h"
#include "core/compiler.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

/* Each moves an operation by one message. A long put has the most: request, offer, acceptance,
 * data and acknowledgement. */
#define ROUNDS 6
#define PATIENCE (500 * FCX_MS)

struct roll_call {
    const char *own_path;
    uint32_t stage;
    bool behind;
};

static bool is_own(const struct fcx_mapping *mapping, const char *own_path)
{
    return !mapping->unlinked && strcmp(mapping->path, own_path) == 0;
}

static void call_peer(const struct fcx_mapping *mapping, void *arg)
{
    struct roll_call *call = arg;
    if (call->behind || is_own(mapping, call->own_path) || mapping->label.stage >= call->stage)
        return;
    /* A peer that writes no label shows only that it has closed. */
    call->behind = mapping->label.magic ? !fcx_mapping_abandoned(mapping) : !mapping->unlinked;
}

static bool peers_reached(enum fcx_psm psm, const struct fcx_segment *own, uint32_t stage)
{
    struct roll_call call = {.own_path = own->path, .stage = stage};
    return fcx_visit_mappings(psm, call_peer, &call) && !call.behind;
}

static void serve(struct fcx_transport *transport)
{
    struct fcx_completion discarded[16];
    /* What one poll finds to send, the next one sends. */
    for (int idle = 0; idle < 2;) {
        int result = transport->ops.poll(transport, discarded, FCX_COUNT(discarded));
        idle = result > 0 || (result < 0 && discarded->req) ? 0 : idle + 1;
    }
}

static bool close_together(enum fcx_psm psm, struct fcx_segment *own,
                           struct fcx_transport *transport)
{
    int64_t deadline = fcx_now() + PATIENCE;
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        own->label->stage = round;
        while (!peers_reached(psm, own, round)) {
            if (fcx_now() > deadline)
                return false;
            serve(transport);
            sched_yield();
        }
        serve(transport);
    }
    return true;
}

/* Peers keep their own mappings of the file. */
static void hide_queues(const struct fcx_mapping *mapping, void *arg)
{
    const struct fcx_segment *own = arg;
    if (is_own(mapping, own->path))
        (void)!mmap(mapping->base + FCX_SEGMENT_HEADER, mapping->size - FCX_SEGMENT_HEADER,
                    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void fcx_psm_quiesce(enum fcx_psm psm, struct fcx_segment *own, struct fcx_transport *transport)
{
    if (!own->label)
        return;
    if (!close_together(psm, own, transport))
        fcx_visit_mappings(psm, hide_queues, own);
    own->label->stage = FCX_STAGE_QUIET;
}
