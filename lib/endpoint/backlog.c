/* Backlogs: operations that the provider had no room for wait here, and are offered again after
 * each poll. Each peer has one for all that is sent to it, which keeps the order of posting.
 * Receives share one, in which a receive passes another only if no message could match both. */
#include "endpoint/private.h"

#include <errno.h>

/* A receive passes at most this many others, which bounds the search. */
#define OVERTAKING_LIMIT 64

/* A receive passes those of a lower priority, which may be waiting for it. The user's may depend on
 * the library's own for messages that have matched, and those on the packs that bring credit. */
static int priority_of(const struct fcx_op *op)
{
    return op->code == FCX_OP_RECV_UNTAGGED ? 2 : op->urgent;
}

static struct fcx_ep_ext *ext_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_ep_ext, backlog);
}

static int attempt(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    if (fcx_op_is_receive(op))
        return fcx_ep_call_transport(ep, record, op);
    unsigned flags = ep->base.peers.table[record->peer].flags;
    struct fcx_op aliased;
    if (fcx_unlikely(flags) && op->code != FCX_OP_SEND_UNTAGGED) {
        if ((flags & (FCX_PEER_UNACCEPTED | FCX_PEER_GONE)) == FCX_PEER_UNACCEPTED)
            return -EAGAIN;
        /* The alias may have come while the operation waited. */
        aliased = *op;
        aliased.tag = fcx_ep_tag_for(ep, record->peer, op->tag);
        op = &aliased;
    }
    int status = fcx_ep_before_contact(ep, record->peer);
    return status ? status
                  : fcx_ep_after_contact(ep, record->peer, fcx_ep_call_transport(ep, record, op));
}

static void accepted(struct fabctx_ep *ep, struct fcx_record *record, int result)
{
    if (result == FCX_DONE)
        fcx_ep_finish(ep, record, 0);
    else
        fcx_record_move(record, FCX_AT_PROVIDER, NULL);
}

/* Untagged messages pass what waits for the peer to accept us, since they bring that about. */
static struct fcx_link *place_for(const struct fabctx_ep *ep, struct fcx_peer_ext *peer,
                                  const struct fcx_op *op)
{
    if (op->code != FCX_OP_SEND_UNTAGGED ||
        !(fcx_ep_peer(ep, peer->id)->flags & FCX_PEER_UNACCEPTED))
        return &peer->backlog;
    struct fcx_link *before = peer->backlog.next;
    while (before != &peer->backlog && ext_at(before)->op.code == FCX_OP_SEND_UNTAGGED)
        before = before->next;
    return before;
}

void fcx_ep_note_backlog(struct fabctx_ep *ep, const struct fcx_record *record)
{
    ep->base.core.counters.backlogged += !(record->state & FCX_INTERNAL);
    fcx_trace_add(ep->base.core.trace, record, FCX_TRACE_BACKLOG, 0);
}

int fcx_ep_enter_backlog(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    struct fcx_ep_ext *ext = fcx_ep_ext_get(ep, record);
    if (!ext)
        return -ENOMEM;
    if (fcx_op_is_receive(op)) {
        struct fcx_link *before =
            priority_of(op) ? ep->backlog.receives.next : &ep->backlog.receives;
        while (before != &ep->backlog.receives &&
               priority_of(&ext_at(before)->op) >= priority_of(op))
            before = before->next;
        fcx_list_append(before, &ext->backlog);
    } else {
        struct fcx_peer_ext *peer = fcx_peers_ext_get(&ep->base.peers, record->peer);
        if (!peer)
            return -ENOMEM;
        fcx_list_append_once(&ep->backlog.peers, &peer->blocked);
        fcx_list_append(place_for(ep, peer, op), &ext->backlog);
        ep->base.peers.table[record->peer].flags |= FCX_PEER_BACKLOGGED;
    }
    ext->op = *op;
    fcx_record_move(record, FCX_IN_BACKLOG, NULL);
    fcx_ep_note_backlog(ep, record);
    fcx_ep_update_fast_paths(ep);
    return 0;
}

void fcx_ep_leave_backlog(struct fabctx_ep *ep, struct fcx_record *record)
{
    struct fcx_ep_ext *ext = fcx_ep_ext(record);
    bool was_alone = ext->backlog.next == ext->backlog.prev;
    fcx_list_remove(&ext->backlog);
    if (!was_alone)
        return;
    if (!fcx_op_is_receive(&ext->op)) {
        struct fcx_peer *peer = &ep->base.peers.table[record->peer];
        fcx_list_detach(&peer->ext->blocked);
        peer->flags &= (uint8_t)~FCX_PEER_BACKLOGGED;
        fcx_ep_reset_refusals(peer->ext);
    }
    fcx_ep_update_fast_paths(ep);
}

/* Whether a backlogged receive ahead of this one could take the same message. */
static bool competes(struct fabctx_ep *ep, const struct fcx_op *op)
{
    unsigned seen = 0;
    FCX_FOR_EACH (link, &ep->backlog.receives) {
        const struct fcx_op *earlier = &ext_at(link)->op;
        if (earlier == op || priority_of(op) > priority_of(earlier))
            break;
        if (++seen > OVERTAKING_LIMIT ||
            (earlier->code == op->code &&
             !((earlier->tag ^ op->tag) & ~(earlier->ignore | op->ignore))))
            return true;
    }
    return false;
}

/* A receive that no backlogged one competes with goes ahead. Where unmatched messages use up the
 * provider's room, as on shm 1.17, it may be the very one that takes one and so makes room. */
static bool must_queue(struct fabctx_ep *ep, const struct fcx_record *record,
                       const struct fcx_op *op)
{
    if (!fcx_op_is_receive(op))
        return (ep->base.peers.table[record->peer].flags & (FCX_PEER_BACKLOGGED | FCX_PEER_GONE)) ==
               FCX_PEER_BACKLOGGED;
    return competes(ep, op);
}

int fcx_ep_post_in_order(struct fabctx_ep *ep, struct fcx_record *record, const struct fcx_op *op)
{
    bool contacts = !fcx_op_is_receive(op) && op->code != FCX_OP_SEND_UNTAGGED;
    int result = contacts && ep->base.peers.table[record->peer].flags
                     ? fcx_ep_introduce(ep, record->peer)
                     : 0;
    if (!result)
        result = must_queue(ep, record, op) ? -EAGAIN : attempt(ep, record, op);
    if (result < 0)
        return result == -EAGAIN ? fcx_ep_enter_backlog(ep, record, op) : result;
    accepted(ep, record, result);
    return 0;
}

/* Returns whether the operation has left its backlog. */
static bool retry_one(struct fabctx_ep *ep, struct fcx_ep_ext *ext)
{
    struct fcx_record *record = ext->base.core.record;
    int result = attempt(ep, record, &ext->op);
    if (result == -EAGAIN)
        return false;
    fcx_ep_leave_backlog(ep, record);
    if (result >= 0)
        accepted(ep, record, result);
    else
        fcx_ep_finish_refused(ep, record, result);
    return true;
}

static void retry(struct fabctx_ep *ep, struct fcx_link *backlog)
{
    while (!fcx_list_empty(backlog) && retry_one(ep, ext_at(backlog->next)))
        continue;
}

void fcx_ep_overtake_receives(struct fabctx_ep *ep)
{
    unsigned passed = 0;
    FCX_FOR_EACH (link, &ep->backlog.receives) {
        struct fcx_ep_ext *ext = ext_at(link);
        if ((competes(ep, &ext->op) || !retry_one(ep, ext)) && ++passed > OVERTAKING_LIMIT)
            return;
    }
}

void fcx_ep_retry_backlogs(struct fabctx_ep *ep)
{
    retry(ep, &ep->backlog.receives);
    FCX_FOR_EACH (link, &ep->backlog.peers)
        retry(ep, &fabctx_container_of(link, struct fcx_peer_ext, blocked)->backlog);
}
