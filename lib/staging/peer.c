/* What the layer keeps for each channel, and the control messages that pass on it. */
#include "staging/staging.h"

#include "core/error.h"

#include <stdlib.h>

/* A peer that is added again is asked for the ring again, since it may have a new channel. */
static void set_peer(struct fcx_mover_peer *peer, uint32_t id)
{
    peer->id = id;
    peer->sharing = FCX_UNSHARED;
    if (id == FCX_NO_PEER)
        return;
    peer->pid = fcx_ep_peer(peer->staging->ep, id)->pid;
    if (peer->ring_to_answer)
        fcx_list_append_once(&peer->staging->owing, &peer->owing);
}

struct fcx_mover_peer *fcx_staging_peer(struct fcx_match_peer *channel)
{
    struct fcx_match_view view = fcx_match_view(channel);
    if (*view.mover)
        return *view.mover;
    struct fcx_mover_peer *peer = malloc(sizeof(*peer));
    if (!peer) {
        (void)fcx_fail_memory("a peer's transfers");
        return NULL;
    }
    *peer = (struct fcx_mover_peer){
        .staging = fcx_staging_of(view.ep), .channel = channel, .ended = view.ended, .users = 1};
    struct fcx_link *lists[] = {&peer->owing,   &peer->outbox,  &peer->sending,
                                &peer->matched, &peer->waiting, &peer->receiving};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    fcx_list_append(&peer->staging->peers, &peer->all);
    set_peer(peer, view.id);
    *view.mover = peer;
    return peer;
}

int fcx_staging_connect(struct fcx_staging *staging, uint32_t id, struct fcx_mover_peer **peer)
{
    struct fcx_match_peer *channel;
    int status = fcx_match_connect(staging->ep, id, &channel);
    if (status)
        return status;
    *peer = fcx_staging_peer(channel);
    return *peer ? 0 : -ENOMEM;
}

void fcx_staging_peer_drop(struct fcx_mover_peer *peer)
{
    if (!--peer->users)
        free(peer);
}

static bool is_busy(const struct fcx_mover_peer *peer)
{
    return !fcx_list_empty(&peer->sending) || !fcx_list_empty(&peer->matched) ||
           !fcx_list_empty(&peer->receiving);
}

static void end(struct fcx_mover_peer *peer)
{
    struct fcx_link *lists[] = {&peer->sending, &peer->matched, &peer->waiting, &peer->receiving};
    peer->ended = true;
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        FCX_FOR_EACH (link, lists[i])
            fcx_transfer_wake(FCX_TRANSFER_AT(link, queue));
}

static void close_peer(struct fcx_mover_peer *peer)
{
    struct fcx_staging *staging = peer->staging;
    bool had_ring = peer->ring;
    *fcx_match_view(peer->channel).mover = NULL;
    peer->channel = NULL;
    peer->ring = NULL;
    fcx_list_remove(&peer->all);
    fcx_list_remove(&peer->owing);
    fcx_staging_peer_drop(peer);
    if (had_ring)
        fcx_mappings_trim(staging, false);
}

void fcx_staging_close_peers(struct fcx_staging *staging)
{
    FCX_FOR_EACH (link, &staging->peers)
        close_peer(fabctx_container_of(link, struct fcx_mover_peer, all));
}

bool fcx_peer_tell(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    uint64_t words[FCX_CTRL_WORDS];
    return !peer->ended && peer->id != FCX_NO_PEER &&
           fcx_match_tell_mover(peer->channel, words, fcx_ctrl_encode(msg, words));
}

bool fcx_transfer_tell(struct fcx_transfer *transfer, struct fcx_ctrl_msg *msg)
{
    msg->fields.id = transfer->id;
    if (fcx_peer_tell(transfer->peer, msg))
        return true;
    fcx_transfer_block(transfer);
    return false;
}

struct fcx_transfer *fcx_transfer_find(struct fcx_link *list, uint64_t id)
{
    FCX_FOR_EACH (link, list)
        if (FCX_TRANSFER_AT(link, queue)->id == id)
            return FCX_TRANSFER_AT(link, queue);
    return NULL;
}

static int dispatch(struct fcx_mover_peer *peer, const struct fcx_ctrl_msg *msg)
{
    /* The send of a SHORT has completed, so it is taken like any short message of a failed peer. */
    if (msg->kind == FCX_CTRL_SHORT)
        return fcx_short_take(peer, msg);
    if (peer->ended)
        return 1;
    if (msg->kind == FCX_CTRL_SHARE)
        return fcx_ring_take_share(peer, msg);
    if (msg->kind == FCX_CTRL_SHARED)
        return fcx_ring_take_shared(peer, msg);
    return (msg->kind < FCX_CTRL_GET ? fcx_receive_take : fcx_send_take)(peer, msg);
}

static int take(struct fabctx_ep *ep, struct fcx_match_peer *channel, const char *bytes, size_t len)
{
    struct fcx_mover_peer *peer = fcx_staging_peer(channel);
    struct fcx_ctrl_msg msg;
    if (!peer)
        return 0;
    /* The channel may offer a refused message again before it ends. */
    if (peer->is_broken)
        return -EBADMSG;
    int result = fcx_ctrl_decode(bytes, len, &msg) ? dispatch(peer, &msg) : -EBADMSG;
    peer->is_broken = result == -EBADMSG;
    fcx_staging_of(ep)->counters.malformed += peer->is_broken;
    return result;
}

static void run(struct fabctx_ep *ep)
{
    fcx_staging_run(fcx_staging_of(ep));
}

const struct fcx_mover fcx_staging_mover = {
    .prepare = fcx_staging_prepare,
    .cancel = fcx_staging_cancel,
    .way = fcx_short_way,
    .committed = fcx_short_committed,
    .fill = fcx_short_fill,
    .fetch = fcx_receive_fetch,
    .take = take,
    .run = run,
    .set_peer = set_peer,
    .is_busy = is_busy,
    .end = end,
    .close = close_peer,
};
