/* Requests: one completion for each accepted post and none for a refused one, and a cause for every
 * failure. A request is freed, or posted again, inside its `complete`. */
#include "model/model.h"

#include <stdlib.h>
#include <string.h>

struct op *op_create(struct node *node, const struct op_kind *kind, struct peer *peer)
{
    struct op *op = node->spare_op ? node->spare_op : sim_new(sizeof(*op));
    if (node->spare_op)
        SIM_REACHED("a request is posted again from its completion");
    else
        fabctx_req_init(&op->req, &kind->ops);
    node->spare_op = NULL;
    struct fabctx_req req = op->req;
    req.ops = &kind->ops;
    *op = (struct op){.req = req,
                      .kind = kind,
                      .serial = ++world.serial,
                      .node = node,
                      .peer = peer,
                      .deadline = FCX_NEVER,
                      .faults_before = node->process->faults};
    fcx_list_init(&op->link);
    if (sim_chance(world.timeout_rate)) {
        int timeout_ms = (int)SIM_PICK(0, 1, 5, 50);
        SIM_CHECK(fabctx_req_timeout(&op->req, timeout_ms) == 0,
                  "an idle request takes no time-out");
        SIM_LOG("#%" PRIu64 " gets a time-out of %d ms", op->serial, timeout_ms);
        op->deadline = sim.now + timeout_ms * FCX_MS;
        world.stopped_any = true;
    }
    return op;
}

/* Lets go of all but the request itself. */
static void clear(struct op *op)
{
    fcx_list_detach(&op->link);
    if (op->message)
        op->message->send = NULL;
    if (op->signal)
        sim_gpu_free(op->signal);
    op->message = NULL;
    op->signal = NULL;
    buffer_destroy(op->node, &op->buffer);
}

void op_free(struct op *op)
{
    clear(op);
    explicit_bzero(op, sizeof(*op));
    free(op);
}

void check_post(const struct node *node, const struct peer *to, uint64_t faults_before, int status)
{
    bool allowed = !status;
    if (node->state == NODE_CLOSING) {
        SIM_REACHED("a post during the close");
        allowed = status == -ESHUTDOWN;
    } else if (to && to->removed) {
        allowed = status == -ENOENT;
    } else if (to && to->failed) {
        allowed = status == -ECONNRESET;
    } else if (status == -ECONNRESET) {
        allowed = to && peer_may_fail(to);
    } else if (status == -EOPNOTSUPP) {
        /* The provider has refused to register the buffer, and the path is forced. */
        allowed = world.device_path == FABCTX_PATH_DIRECT && node->process->faults;
    } else if (status == -ENOMEM || status == -EIO) {
        allowed = node->process->faults > faults_before;
    }
    SIM_CHECK(allowed, "a post gives %d without a cause: %s", status,
              status ? fabctx_last_error() : "it should have been refused");
}

bool op_posted(struct op *op, int status)
{
    struct node *node = op->node;
    SIM_LOG("#%" PRIu64 " %s, peer p%d, tag %#" PRIx64 ", %zu bytes%s: %d", op->serial,
            op->kind->ops.name, op->peer ? (int)op->peer->target->process->index : -1,
            op->message ? op->message->tag : op->tag, op->buffer.len,
            op->buffer.on_device ? " on the GPU" : "", status);
    if (!(status == -EACCES && op->kind->explains && op->kind->explains(op, status)))
        check_post(node, op->kind->receives ? NULL : op->peer, op->faults_before, status);
    SIM_CHECK(fabctx_req_in_flight(&op->req) == !status,
              "a post leaves its request in a wrong state");
    if (status) {
        if (op->message)
            message_free(op->message);
        op_free(op);
        return false;
    }
    fcx_list_append(&node->ops, &op->link);
    node->op_count++;
    node->posted++;
    node_check_awake(node, "a post");
    /* The operation keeps its registration alive. */
    if (op->buffer.mem && sim_one_in(2))
        buffer_release_mem(&op->buffer);
    return true;
}

static bool peer_is_lost(const struct peer *peer)
{
    return peer && (peer->removed || peer_may_fail(peer));
}

/* A close waits for all but receives, until its time is up or their peer is lost. */
static bool close_may_cancel(const struct op *op)
{
    return op->node->state == NODE_CLOSING &&
           (op->kind->receives || sim.now >= op->node->drain_ends || peer_is_lost(op->peer));
}

static bool has_cause(const struct op *op, int status)
{
    if (op->kind->explains && op->kind->explains(op, status))
        return true;
    switch (status) {
    case 0:
        return !op->cancelled_in_backlog;
    case -ECANCELED:
        return op->cancelled || close_may_cancel(op);
    case -ETIMEDOUT:
        return sim.now >= op->deadline;
    case -ECONNRESET:
        return peer_is_lost(op->peer);
    case -EIO:
        return op->node->process->faults > op->faults_before;
    default:
        return false;
    }
}

bool op_withdrawn(const struct op *op, int status)
{
    return status == -ETIMEDOUT || (status == -ECANCELED && op->node->state != NODE_CLOSING);
}

static void note_status(const struct op *op, int status)
{
    if (status == -ECANCELED && op->node->state == NODE_CLOSING)
        SIM_REACHED("the close cancels a request");
    else if (status == -ECANCELED)
        SIM_REACHED("a request is cancelled");
    else if (status == -ETIMEDOUT)
        SIM_REACHED("a request times out");
    else if (status == -ECONNRESET)
        SIM_REACHED("a request fails with its peer");
    else if (status == -EIO)
        SIM_REACHED("a request fails with -EIO");
}

static struct op *op_in_flight(const struct node *node, const struct fabctx_req *req)
{
    FCX_FOR_EACH (link, &node->ops)
        if (&ITEM_AT(link, struct op)->req == req)
            return ITEM_AT(link, struct op);
    SIM_FAIL("a callback runs for a request that is not in flight");
}

void op_complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct node *node = callback_begin();
    struct op *op = op_in_flight(node, req);
    SIM_LOG("#%" PRIu64 " completes: %d", op->serial, event->status);
    SIM_CHECK(!fabctx_req_in_flight(req), "#%" PRIu64 " is in flight in its completion",
              op->serial);
    SIM_CHECK(has_cause(op, event->status), "the %s #%" PRIu64 " ends with %d without a cause: %s",
              op->kind->ops.name, op->serial, event->status, fabctx_last_error());
    note_status(op, event->status);
    fcx_list_detach(&op->link);
    node->op_count--;
    node->completed++;
    /* Where a close has to cancel a send, that may be its only sign that messages were lost. */
    if (event->status == -ECANCELED && !node->process->port && !op->kind->receives)
        node->unconfirmed = true;
    op->kind->check(op, event);

    clear(op);
    if (sim_one_in(2))
        node->spare_op = op;
    else
        op_free(op);
    act_in_callback(node);
    if (node->spare_op)
        op_free(node->spare_op);
    node->spare_op = NULL;
    callback_end();
}

void op_overdue(struct fabctx_req *req)
{
    struct node *node = callback_begin();
    struct op *op = op_in_flight(node, req);
    SIM_REACHED("a request is overdue");
    SIM_CHECK(!op->overdue, "#%" PRIu64 " is reported overdue twice", op->serial);
    SIM_CHECK(sim.now >= op->deadline || peer_is_lost(op->peer) ||
                  (world.features & FABCTX_MATCH && op->kind->receives &&
                   op->kind->explains(op, -ECONNRESET)),
              "#%" PRIu64 " is reported overdue without a cause", op->serial);
    op->overdue = true;
    act_in_callback(node);
    callback_end();
}

void op_cancel(struct op *op)
{
    SIM_LOG("cancel #%" PRIu64, op->serial);
    op->cancelled = world.stopped_any = true;
    int status = fabctx_cancel(op->node->ep, &op->req);
    SIM_CHECK(!status, "a cancel of a request in flight gives %d", status);
}

void act_cancel(struct node *node)
{
    struct fcx_link *link =
        sim_one_in(2) && node->op_count ? node->ops.prev : random_link(&node->ops);
    if (link)
        op_cancel(ITEM_AT(link, struct op));
}

static uint64_t backlogged(const struct node *node)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    SIM_CHECK(fabctx_ep_counters(node->ep, &counters) == 0, "the counters cannot be read");
    return counters.backlogged;
}

/* Only right after its post is a request known to be in a backlog. */
void act_cancel_in_backlog(struct node *node)
{
    uint64_t before = backlogged(node), posted = node->posted;
    /* With FABCTX_MATCH no receive waits there, though its post may start another that does. */
    if (world.features & FABCTX_MATCH || sim_one_in(2))
        act_send(node);
    else
        act_receive(node);
    /* With FABCTX_DEVICE a post may start an earlier request too. */
    if (node->posted == posted || backlogged(node) == before || world.features & FABCTX_DEVICE)
        return;
    SIM_REACHED("a request is cancelled in a backlog");
    struct op *op = ITEM_AT(node->ops.prev, struct op);
    op->cancelled_in_backlog = true;
    op_cancel(op);
}

void act_post_twice(struct node *node)
{
    struct fcx_link *link = random_link(&node->ops);
    if (!link)
        return;
    struct fabctx_req *req = &ITEM_AT(link, struct op)->req;
    int status = sim_one_in(2) ? fabctx_send(node->ep, 0, 0, NULL, 0, NULL, req)
                               : fabctx_recv(node->ep, FABCTX_PEER_ANY, 0, 0, NULL, 0, NULL, req);
    SIM_CHECK(status == -EBUSY, "a post of a request in flight gives %d", status);
}
