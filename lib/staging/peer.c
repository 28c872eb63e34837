/* What the layer keeps for each peer, and the control messages that it exchanges with them. */
#include "staging/staging.h"

#include "channel/layer.h"
#include "core/error.h"

#include <stdlib.h>

struct fcx_staging_peer *fcx_staging_peer(struct fcx_staging *staging, uint32_t id)
{
    struct fcx_staging_peer *peer = fcx_ep_peer_slot(staging->ep, id, FCX_STAGING_SLOT);
    if (peer)
        return peer;
    peer = fcx_ep_create_peer_slot(staging->ep, id, FCX_STAGING_SLOT, sizeof(*peer),
                                   "a peer's transfers");
    if (!peer)
        return NULL;
    *peer = (struct fcx_staging_peer){.id = id, .users = 1};
    fcx_list_init(&peer->outbox);
    fcx_list_init(&peer->offered);
    fcx_list_init(&peer->marked);
    fcx_list_init(&peer->incoming);
    fcx_list_init(&peer->offers);
    return peer;
}

void fcx_staging_peer_drop(struct fcx_staging_peer *peer)
{
    if (!--peer->users)
        free(peer);
}

void fcx_staging_peer_gone(struct fcx_staging *staging, uint32_t id)
{
    struct fcx_staging_peer *peer = fcx_ep_peer_slot(staging->ep, id, FCX_STAGING_SLOT);
    if (!peer)
        return;
    peer->gone = true;
    FCX_FOR_EACH (link, &staging->all)
        if (FCX_TRANSFER_AT(link, all)->peer == peer)
            fcx_transfer_wake(FCX_TRANSFER_AT(link, all));
    FCX_FOR_EACH (link, &peer->offers) {
        fabctx_container_of(link, struct fcx_offer, link)->rank =
            fcx_ep_peer(staging->ep, id)->rank;
        fcx_list_remove(link);
        fcx_list_append(&staging->stale_offers, link);
    }
    fcx_ep_clear_peer_slot(staging->ep, id, FCX_STAGING_SLOT);
    fcx_staging_peer_drop(peer);
}

void fcx_transfer_send_ctrl(struct fcx_transfer *transfer, struct fcx_ctrl_msg *msg)
{
    struct fabctx_ep *ep = transfer->staging->ep;
    uint8_t bytes[FCX_CTRL_MAX];
    if (transfer->peer->gone)
        return;
    msg->id = transfer->offer.id;
    if (fcx_channel_send_control(ep, transfer->peer->id, FCX_CTRL_HANDLER, bytes,
                                 fcx_ctrl_encode(msg, bytes)))
        fcx_ep_peer_failed(ep, transfer->peer->id, "a control message could not be sent to it");
    fcx_channel_push(ep);
}

static struct fcx_transfer *find(struct fcx_link *list, uint64_t id)
{
    FCX_FOR_EACH (link, list)
        if (FCX_TRANSFER_AT(link, queue)->offer.id == id)
            return FCX_TRANSFER_AT(link, queue);
    return NULL;
}

/* NULL, or the cause for which the peer must fail. */
static const char *apply_ctrl_msg(struct fcx_staging *staging, uint32_t id,
                                  const struct fcx_ctrl_msg *msg)
{
    struct fcx_staging_peer *peer = fcx_staging_peer(staging, id);
    if (!peer || (msg->kind == FCX_CTRL_OFFER && fcx_receive_offer(staging, peer, msg)))
        return "there was no memory to receive from it";
    if (msg->kind == FCX_CTRL_OFFER)
        return NULL;
    bool is_sender_ack = msg->kind == FCX_CTRL_SENDER_ACK;
    struct fcx_transfer *transfer = find(is_sender_ack ? &peer->incoming : &peer->offered, msg->id);
    if (transfer && (is_sender_ack ? fcx_receive_on_sender_ack(transfer, msg)
                                   : fcx_send_on_ctrl_msg(transfer, msg)))
        return NULL;
    staging->counters.malformed++;
    return "it sent a control message that fits no transfer";
}

static void on_ctrl_msg(void *arg, fabctx_peer source, const void *bytes, size_t len)
{
    struct fcx_staging *staging = arg;
    struct fcx_ctrl_msg msg;
    if (staging->closed || fcx_ep_peer(staging->ep, source)->flags & FCX_PEER_GONE)
        return;
    const char *cause = fcx_ctrl_decode(bytes, len, &msg);
    staging->counters.malformed += cause != NULL;
    if (!cause)
        cause = apply_ctrl_msg(staging, (uint32_t)source, &msg);
    /* With one control message lost, markers would pair with wrong offers, or transfers hang. */
    if (cause)
        fcx_ep_peer_failed(staging->ep, (uint32_t)source, cause);
    fcx_staging_run(staging);
}

void fcx_staging_set_ctrl_handler(struct fcx_staging *staging)
{
    fcx_channel_handle_control(staging->ep, FCX_CTRL_HANDLER, on_ctrl_msg, staging);
}
