/* PSM's close frees its table of active-message handlers and then goes on polling, so a one-sided
 * request or reply that arrives then crashes it. There are two ways to keep those from it.
 *
 * - If all connected local peers are closing too, they first poll in lock-step rounds, until
 *   nothing is left in flight. Each publishes its round in its segment's label.
 * - Otherwise the endpoint's queues are replaced by empty memory. PSM's close then runs into its
 *   time-out, as it does anyway beside a peer that stays open. */
#include "psm/close.h"

#include "core/clock.h"
#include "core/compiler.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

/* Each round moves an operation on by one message. A long put has the most: request, offer,
 * acceptance, data and acknowledgement. */
#define ROUNDS 6
#define ROUNDS_TIMEOUT (500 * FCX_MS)
#define POLL_BATCH 16
/* What one poll finds to send, only the next one sends. */
#define IDLE_POLLS 2

struct stage_check {
    const char *own_path;
    uint32_t stage;
    bool behind;
};

static bool is_own(const struct fcx_segment_mapping *mapping, const char *own_path)
{
    return !mapping->unlinked && strcmp(mapping->path, own_path) == 0;
}

static void check_peer(const struct fcx_segment_mapping *mapping, void *arg)
{
    struct stage_check *check = arg;
    if (check->behind || is_own(mapping, check->own_path) || mapping->label.stage >= check->stage)
        return;
    /* A peer with no label does not use this protocol, and is waited for until it has closed. */
    check->behind = mapping->label.magic ? !fcx_mapping_abandoned(mapping) : !mapping->unlinked;
}

static bool peers_reached(enum fcx_psm_library psm, const struct fcx_segment *own, uint32_t stage)
{
    struct stage_check check = {.own_path = own->path, .stage = stage};
    return fcx_visit_mappings(psm, check_peer, &check) && !check.behind;
}

static void poll_until_idle(struct fcx_transport *transport)
{
    struct fcx_completion discarded[POLL_BATCH];
    for (int idle = 0; idle < IDLE_POLLS;) {
        int result = transport->ops.poll(transport, discarded, FCX_COUNT(discarded));
        idle = result > 0 || (result < 0 && discarded->req) ? 0 : idle + 1;
    }
}

static bool close_together(enum fcx_psm_library psm, struct fcx_segment *own,
                           struct fcx_transport *transport)
{
    int64_t deadline = fcx_now() + ROUNDS_TIMEOUT;
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        own->label->stage = round;
        while (!peers_reached(psm, own, round)) {
            if (fcx_now() > deadline)
                return false;
            poll_until_idle(transport);
            sched_yield();
        }
        poll_until_idle(transport);
    }
    return true;
}

/* Maps zeros over our view of our own queues. Peers keep their mappings of the file, and can go on
 * writing to it. */
static void hide_queues(const struct fcx_segment_mapping *mapping, void *arg)
{
    const struct fcx_segment *own = arg;
    if (is_own(mapping, own->path))
        (void)!mmap(mapping->base + FCX_SEGMENT_HEADER, mapping->size - FCX_SEGMENT_HEADER,
                    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void fcx_psm_quiesce(enum fcx_psm_library psm, struct fcx_segment *own,
                     struct fcx_transport *transport)
{
    if (!own->label)
        return;
    if (!close_together(psm, own, transport))
        fcx_visit_mappings(psm, hide_queues, own);
    own->label->stage = FCX_STAGE_QUIET;
}
