/* A flush holds the caller's record, and has one part for each peer. A part waits for the
 * operations before it, and then has the transport flush the peer. It counts as an operation
 * itself, so that a later flush waits for it. */
#include "rma/rma.h"

#include "core/error.h"

struct part {
    struct fabctx_req req;
    struct fcx_link link;
    struct fcx_rma *rma;
    struct fcx_rma_peer *peer;
    struct fcx_record *flush; /* NULL if it no longer waits for this part */
    uint64_t serial;
    size_t awaited; /* earlier operations that have not finished */
    bool dirty;     /* the peer was, so the transport must flush it */
};

size_t fcx_flush_part_size(void)
{
    return sizeof(struct part);
}

static struct part *part_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct part, link);
}

static void keep_first_error(struct fcx_record *flush, int status)
{
    if (flush && !fcx_rma_op(flush)->status)
        fcx_rma_op(flush)->status = status;
}

static void count_down(struct fabctx_ep *ep, struct fcx_record *flush)
{
    struct fcx_rma_op *state = fcx_rma_op(flush);
    if (--state->parts_left == 0 && fcx_phase(flush) == FCX_HELD)
        fcx_ep_finish(ep, flush, state->status);
}

static void report(struct part *part, int status)
{
    keep_first_error(part->flush, status);
    if (part->flush)
        count_down(part->rma->ep, part->flush);
    part->flush = NULL;
}

static void part_done(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct part *part = fabctx_container_of(req, struct part, req);
    struct fcx_rma *rma = part->rma;
    /* The puts are as uncertain as before, so the next flush must try again. */
    if (event->status && part->dirty &&
        !(fcx_ep_peer(rma->ep, part->peer->id)->flags & FCX_PEER_REMOVED)) {
        part->peer->dirty = true;
        fcx_list_append_once(&rma->active, &part->peer->active);
    }
    report(part, event->status);
    fcx_list_remove(&part->link);
    fcx_flush_op_finished(part->peer, part->serial, event->status);
    fcx_rma_peer_drop(rma, part->peer);
    fcx_pool_give(&rma->parts, part);
}

/* It cannot fail: any error comes as the part's completion. */
static void start(struct part *part)
{
    struct fabctx_ep *ep = part->rma->ep;
    struct fcx_record *record = fcx_record_of(&part->req);
    struct fcx_op op = {.code = FCX_OP_FLUSH, .rkey = &part->peer->flush_key};
    fcx_ep_begin(ep, record, FCX_FLUSH | FCX_INTERNAL, part->peer->id, &op);
    int status = part->dirty ? fcx_ep_submit(ep, record, &op) : 0;
    if (status)
        fcx_ep_finish_refused(ep, record, status);
    else if (!part->dirty)
        fcx_ep_finish(ep, record, 0);
}

void fcx_flush_op_finished(struct fcx_rma_peer *peer, uint64_t serial, int status)
{
    if (--peer->outstanding == 0 && !peer->dirty)
        fcx_list_detach(&peer->active);
    fcx_rma_notify_if_idle(peer);
    FCX_FOR_EACH (link, &peer->parts) {
        struct part *part = part_at(link);
        if (part->serial < serial)
            continue;
        keep_first_error(part->flush, status);
        if (--part->awaited == 0)
            start(part);
    }
}

void fcx_flush_abandon(struct fcx_rma_peer *peer)
{
    FCX_FOR_EACH (link, &peer->parts)
        report(part_at(link), -ECONNRESET);
}

static int add_part(struct fcx_rma *rma, struct fcx_record *flush, struct fcx_rma_peer *peer)
{
    static const struct fabctx_req_ops ops = {.name = "flush", .complete = part_done};
    if (fcx_ep_peer(rma->ep, peer->id)->flags & FCX_PEER_GONE) {
        /* It stays active, and fails every flush, until it is removed. */
        keep_first_error(flush, -ECONNRESET);
        return 0;
    }
    struct part *part = fcx_pool_take(&rma->parts);
    if (!part)
        return fcx_fail_memory("a flush");
    *part = (struct part){.rma = rma,
                          .peer = peer,
                          .flush = flush,
                          .serial = rma->next_serial++,
                          .awaited = peer->outstanding++,
                          .dirty = peer->dirty};
    fabctx_req_init(&part->req, &ops);
    fcx_list_append(&peer->parts, &part->link);
    peer->dirty = false;
    peer->references++;
    fcx_rma_op(flush)->parts_left++;
    if (!part->awaited)
        start(part);
    return 0;
}

static void detach_parts(struct fcx_rma *rma, const struct fcx_record *flush)
{
    FCX_FOR_EACH (peer_link, &rma->peers) {
        FCX_FOR_EACH (link, &fabctx_container_of(peer_link, struct fcx_rma_peer, link)->parts)
            if (part_at(link)->flush == flush)
                part_at(link)->flush = NULL;
    }
}

static bool before_complete(struct fabctx_ep *ep, struct fcx_record *flush,
                            struct fabctx_event *event)
{
    (void)event;
    if (fcx_rma_op(flush)->parts_left)
        detach_parts(fcx_rma_of(ep), flush);
    return false;
}

static void cancel(struct fabctx_ep *ep, struct fcx_record *flush)
{
    fcx_ep_finish(ep, flush, -ECANCELED);
}

static int hold(struct fabctx_ep *ep, struct fcx_record *flush, fabctx_peer id)
{
    static const struct fcx_op_hooks hooks = {.before_complete = before_complete, .cancel = cancel};
    struct fcx_rma *rma = fcx_rma_of(ep);
    struct fcx_rma_op *state = fcx_ep_get_op_slot(ep, flush);
    if (!state)
        return -ENOMEM;
    /* One more than there are parts, so that it cannot finish while they are being added. */
    state->parts_left = 1;
    state->status = 0;
    fcx_ep_set_hooks(flush, &hooks);
    fcx_ep_hold(ep, flush);

    int status = 0;
    if (id == FABCTX_PEER_ANY) {
        FCX_FOR_EACH (link, &rma->active)
            if (!status)
                status =
                    add_part(rma, flush, fabctx_container_of(link, struct fcx_rma_peer, active));
    } else {
        struct fcx_rma_peer *peer = fcx_ep_peer_slot(ep, id, FCX_RMA_SLOT);
        if (peer && !fcx_list_empty(&peer->active))
            status = add_part(rma, flush, peer);
    }
    if (status)
        detach_parts(rma, flush);
    else
        count_down(ep, flush);
    return status;
}

int fabctx_flush(struct fabctx_ep *ep, fabctx_peer peer, struct fabctx_req *req)
{
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_require(ep, __func__, FABCTX_RMA);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    status = fcx_check_post(fcx_ep_core(ep), __func__, req);
    if (!status && peer != FABCTX_PEER_ANY)
        status = fcx_ep_check_peer(ep, __func__, peer);
    if (!status)
        status = fcx_ep_begin(ep, record, FCX_FLUSH, (uint32_t)peer,
                              &(struct fcx_op){.code = FCX_OP_FLUSH});
    if (!status)
        status = fcx_ep_end_post(ep, record, hold(ep, record, peer));
    return fcx_end_call(fcx_ep_core(ep), status);
}
