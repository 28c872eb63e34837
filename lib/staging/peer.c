/* What the layer keeps for each peer, and the notes that it exchanges with them. */
#include "staging/staging.h"

#include "am/am.h"
#include "core/error.h"

#include <stdlib.h>

struct fcx_staging_peer *fcx_staging_peer(struct fcx_staging *staging, uint32_t id)
{
    struct fcx_peer_work *work = fcx_peers_work(&staging->ep->peers, id);
    if (!work || work->staging)
        return work ? work->staging : NULL;
    struct fcx_staging_peer *peer = malloc(sizeof(*peer));
    if (!peer) {
        (void)fcx_fail_memory("a peer's transfers");
        return NULL;
    }
    *peer = (struct fcx_staging_peer){.id = id, .users = 1};
    fcx_list_init(&peer->outbox);
    fcx_list_init(&peer->offered);
    fcx_list_init(&peer->marked);
    fcx_list_init(&peer->incoming);
    fcx_list_init(&peer->offers);
    return work->staging = peer;
}

void fcx_staging_peer_drop(struct fcx_staging_peer *peer)
{
    if (!--peer->users)
        free(peer);
}

void fcx_staging_peer_gone(struct fcx_staging *staging, uint32_t id)
{
    struct fcx_peer_work *work = staging->ep->peers.table[id].work;
    struct fcx_staging_peer *peer = work ? work->staging : NULL;
    if (!peer)
        return;
    work->staging = NULL;
    peer->gone = true;
    FCX_FOR_EACH (link, &staging->all)
        if (FCX_TRANSFER_AT(link, all)->peer == peer)
            fcx_transfer_wake(FCX_TRANSFER_AT(link, all));
    FCX_FOR_EACH (link, &peer->offers) {
        fabctx_container_of(link, struct fcx_offer, link)->rank = staging->ep->peers.table[id].rank;
        fcx_list_remove(link);
        fcx_list_append(&staging->void_offers, link);
    }
    fcx_staging_peer_drop(peer);
}

void fcx_transfer_tell(struct fcx_transfer *transfer, struct fcx_note *note)
{
    struct fabctx_ep *ep = transfer->staging->ep;
    uint8_t bytes[FCX_NOTE_MAX];
    if (transfer->peer->gone)
        return;
    note->id = transfer->offer.id;
    if (fcx_am_send_control(ep, transfer->peer->id, FCX_NOTE_HANDLER, bytes,
                            fcx_note_encode(note, bytes)))
        fcx_ep_peer_failed(ep, transfer->peer->id, "a control message could not be sent to it");
    fcx_am_push(ep);
}

static struct fcx_transfer *find(struct fcx_link *list, uint64_t id)
{
    FCX_FOR_EACH (link, list)
        if (FCX_TRANSFER_AT(link, queue)->offer.id == id)
            return FCX_TRANSFER_AT(link, queue);
    return NULL;
}

/* NULL, or why the peer cannot be gone on with. */
static const char *obey(struct fcx_staging *staging, uint32_t id, const struct fcx_note *note)
{
    struct fcx_staging_peer *peer = fcx_staging_peer(staging, id);
    if (!peer || (note->kind == FCX_NOTE_OFFER && fcx_receive_offer(staging, peer, note)))
        return "there was no memory to receive from it";
    if (note->kind == FCX_NOTE_OFFER)
        return NULL;
    bool verdict = note->kind == FCX_NOTE_VERDICT;
    struct fcx_transfer *transfer = find(verdict ? &peer->incoming : &peer->offered, note->id);
    if (transfer && (verdict ? fcx_receive_verdict(transfer, note) : fcx_send_hear(transfer, note)))
        return NULL;
    staging->counters.malformed++;
    return "it sent a control message that fits no transfer";
}

static void hear(void *arg, fabctx_peer source, const void *bytes, size_t len)
{
    struct fcx_staging *staging = arg;
    struct fcx_note note;
    if (staging->shut || staging->ep->peers.table[source].obstacles & FCX_PEER_GONE)
        return;
    const char *trouble = fcx_note_decode(bytes, len, &note);
    staging->counters.malformed += trouble != NULL;
    /* Markers and offers could no longer be paired, and transfers would hang. */
    if (trouble || (trouble = obey(staging, (uint32_t)source, &note)))
        fcx_ep_peer_failed(staging->ep, (uint32_t)source, trouble);
    fcx_staging_run(staging);
}

void fcx_staging_listen(struct fcx_staging *staging)
{
    fcx_am_handle_control(staging->ep, FCX_NOTE_HANDLER, hear, staging);
}
