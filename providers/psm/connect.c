#include "psm/connect.h"

#include "psm/layout.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* No attempt has this phase. */
#define WITHDRAWN UINT32_MAX

/* What this thread is connecting. It holds no pointer, since another thread may close the
 * endpoint. */
static _Thread_local struct {
    uint64_t own, peer;
    bool answered;
} attempt;

void fcx_psm2_begin_connect(struct fcx_segment *own, const void *epid)
{
    if (!own->label)
        return;
    own->label->connecting = true;
    attempt.own = own->epid;
    attempt.answered = false;
    memcpy(&attempt.peer, epid, sizeof(attempt.peer));
}

void fcx_psm2_end_connect(struct fcx_segment *own)
{
    if (own->label)
        own->label->connecting = false;
    attempt.answered = true;
}

static bool is_request_from(const struct packet *packet, uint64_t epid)
{
    return packet->state == PACKET_READY && packet->handler == CONNECTION_HANDLER &&
           packet->operation == CONNECT_REQUEST && packet->epid == epid;
}

static void put_reply(struct channel *replies, const struct packet *request)
{
    struct queue_state *state = &replies->short_state;
    pthread_spin_lock(&state->lock);
    struct packet *reply = &replies->short_slots[state->tail];
    bool has_room = !reply->state;
    if (has_room) {
        reply->state = PACKET_CLAIMED;
        state->tail = (state->tail + 1) % SHORT_SLOTS;
    }
    pthread_spin_unlock(&state->lock);
    if (!has_room)
        return;
    memcpy(&reply->len, &request->len, sizeof(*reply) - offsetof(struct packet, len));
    reply->sender = request->receiver;
    reply->receiver = request->sender;
    reply->operation = CONNECT_REPLY;
    reply->epid = attempt.peer;
    reply->state = PACKET_READY;
}

static void answer(const struct packet *request)
{
    char path[FCX_SEGMENT_PATH_MAX];
    fcx_segment_path(FCX_PSM2, &attempt.own, path);
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return;
    struct segment *own = mmap(NULL, sizeof(*own), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (own == MAP_FAILED)
        return;
    put_reply(&own->replies, request);
    munmap(own, sizeof(*own));
}

/* The answer to a live peer must hold our index there, which we know only if it has connected to
 * us. */
void fcx_psm2_answer_connect(const struct fcx_segment_mapping *mapping)
{
    char path[FCX_SEGMENT_PATH_MAX];
    const struct segment *peer = (const struct segment *)mapping->base;
    fcx_segment_path(FCX_PSM2, &attempt.peer, path);
    if (attempt.answered || mapping->size != sizeof(*peer) || strcmp(mapping->path, path) != 0)
        return;
    bool abandoned = fcx_mapping_abandoned(mapping);
    for (size_t i = 0; i < SHORT_SLOTS; i++) {
        struct packet request;
        /* The peer may go on at any moment, and others may then write to the slot. */
        if (pread(mapping->memory, &request, sizeof(request),
                  (off_t)(uintptr_t)&peer->requests.short_slots[i]) == sizeof(request) &&
            is_request_from(&request, attempt.own) && (abandoned || request.sender != NO_INDEX))
            answer(&request);
    }
}

static void withdraw(const struct fcx_segment_mapping *mapping, void *epid)
{
    if (mapping->size != sizeof(struct segment))
        return;
    struct packet *slots = ((struct segment *)mapping->base)->requests.short_slots;
    for (size_t i = 0; i < SHORT_SLOTS; i++) {
        if (is_request_from(&slots[i], *(const uint64_t *)epid) && slots[i].sender == NO_INDEX) {
            slots[i].phase = WITHDRAWN;
            slots[i].operation = CONNECT_REPLY;
        }
    }
}

void fcx_psm2_withdraw_connects(const struct fcx_segment *own)
{
    if (own->label && own->label->connecting)
        fcx_visit_mappings(FCX_PSM2, withdraw, &(uint64_t){own->epid});
}
