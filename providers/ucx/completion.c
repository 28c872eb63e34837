/* Slots, from the free list to poll. Since UCX's requests lie in our own memory, they cost no call
 * to allocate or to free, and none leaks when a worker is destroyed with operations pending. */
#include "ucx.h"

#include <stdlib.h>
#include <string.h>

#define CACHE_LINE 64
#define SLOTS_PER_CHUNK 64

struct ucx_chunk {
    struct ucx_chunk *next;
    _Alignas(CACHE_LINE) char slots[];
};

int fcx_ucx_reserve(struct ucx_transport *transport)
{
    if (transport->free_slots)
        return 0;
    size_t request_size = transport->fabric->request_size;
    size_t stride =
        (request_size + sizeof(struct ucx_slot) + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    size_t size = sizeof(struct ucx_chunk) + SLOTS_PER_CHUNK * stride;
    struct ucx_chunk *chunk = aligned_alloc(CACHE_LINE, size);
    if (!chunk)
        return transport->fabric->services->fail(-ENOMEM, "out of memory for UCX's requests");
    memset(chunk, 0, size);
    chunk->next = transport->chunks;
    transport->chunks = chunk;
    for (size_t i = SLOTS_PER_CHUNK; i-- > 0;) {
        struct ucx_slot *slot = (struct ucx_slot *)&chunk->slots[i * stride + request_size];
        slot->transport = transport;
        ucx_recycle(transport, slot);
    }
    return 0;
}

void fcx_ucx_free_slots(struct ucx_transport *transport)
{
    while (transport->chunks) {
        struct ucx_chunk *chunk = transport->chunks;
        transport->chunks = chunk->next;
        free(chunk);
    }
}

void fcx_ucx_on_sent(void *request, ucs_status_t status, void *unused)
{
    (void)unused;
    ucx_finish(request, status);
}

/* Poll's result for a slot whose status is not UCS_OK. */
static FCX_OUT_OF_LINE int result_of(const struct ucx_transport *transport,
                                     const struct ucx_slot *slot)
{
    ucs_status_t status = slot->status;
    if (status == UCX_FLUSHED)
        return ucx_peer_of(slot->tag)->failed ? -ECONNRESET : 1;
    /* UCX also cancels what is pending on a connection that is closed by force. */
    if (status == UCS_ERR_CANCELED)
        return transport->fabric->services->is_cancelling(slot->req) ? -ECANCELED : -ECONNRESET;
    if (status == UCS_ERR_REJECTED)
        return -EACCES;
    int result = fcx_ucx_fail(transport->fabric->services, "an operation", status);
    return result == -ECONNRESET ? result : -EIO;
}

FCX_INLINE struct ucx_slot *report(struct ucx_transport *transport, struct ucx_slot *slot,
                                   struct fcx_completion *out)
{
    out->req = slot->req;
    out->len = slot->len;
    out->tag = slot->tag;
    ucx_recycle(transport, slot);
    return slot->next_done;
}

static int take_done(struct ucx_transport *transport, struct fcx_completion *out, int max)
{
    struct ucx_slot *slot = transport->done;
    int count = 0;
    if (fcx_unlikely(slot->status != UCS_OK)) {
        count = result_of(transport, slot);
        slot = report(transport, slot, out);
    } else {
        do
            slot = report(transport, slot, &out[count++]);
        while (slot && count < max && fcx_likely(slot->status == UCS_OK));
    }
    transport->done = slot;
    if (!slot)
        transport->done_end = &transport->done;
    return count;
}

/* Drives UCX, and returns whether it did anything. */
FCX_INLINE bool advance(struct ucx_transport *transport)
{
    bool busy = ucp_worker_progress(transport->worker);
    if (fcx_unlikely(!fcx_list_empty(&transport->waiting)) && (busy || transport->may_match))
        fcx_ucx_match_waiting(transport);
    return busy;
}

int fcx_ucx_poll(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    advance(transport);
    if (transport->done)
        return take_done(transport, out, max);
    if (fcx_likely(fcx_list_empty(&transport->lost_peers)))
        return 0;
    *out = (struct fcx_completion){.tag = fcx_ucx_take_lost_peer(transport)};
    return -ECONNRESET;
}

int fcx_ucx_trywait(struct fcx_transport *base)
{
    struct ucx_transport *transport = ucx_transport_of(base);
    /* A receive that was matched just now may have left UCX work that it does not signal. */
    bool matching = !fcx_list_empty(&transport->waiting) && transport->may_match;
    if (advance(transport) || matching || transport->done ||
        !fcx_list_empty(&transport->lost_peers))
        return -EAGAIN;
    return ucp_worker_arm(transport->worker) == UCS_OK ? 0 : -EAGAIN;
}
