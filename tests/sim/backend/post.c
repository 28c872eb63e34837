/* Posts: the checks of the library's side of transport.h, and the ways to refuse one. */
#include "backend/backend.h"

#include <string.h>

/* The tag bits that every endpoint leaves to its user. */
#define USER_TAG_BITS UINT32_MAX

static void check_buffer(const struct fcx_op *op)
{
    const struct region *region = (const struct region *)op->mr;
    size_t len = op->code == FCX_OP_ATOMIC ? sizeof(struct fcx_atomic_words) : op->len;
    size_t sum = 0;
    for (size_t i = 0; i < op->iov_count; i++)
        sum += op->iov[i].iov_len;
    SIM_CHECK(op->len <= SIM_MAX_MESSAGE, "a post is longer than `max_message`");
    SIM_CHECK(op->iov_count <= sim_provider.max_iov, "a post has too many pieces");
    SIM_CHECK(!op->iov_count || sum == op->len, "`len` is not the sum of the pieces");
    SIM_CHECK(op->code != FCX_OP_SEND || !op->iov_count || !sim_provider.max_last_piece_offset ||
                  sum - op->iov[op->iov_count - 1].iov_len <= sim_provider.max_last_piece_offset,
              "a send's last piece starts too late");
    if (!len)
        return;
    SIM_CHECK(op->on_device == (!op->iov_count && sim_gpu_owns(op->buf)), "`on_device` is wrong");
    SIM_CHECK(region || !(sim_provider.local_mr || op->on_device), "a buffer is not registered");
    if (!region)
        return;
    uintptr_t offset = (uintptr_t)op->buf - (uintptr_t)region->range.addr;
    SIM_CHECK(offset <= region->range.len && len <= region->range.len - offset,
              "a registration does not cover its buffer");
}

static void check(const struct port *port, const struct fcx_op *op, const struct fabctx_req *req)
{
    uint64_t tag_mask = UINT64_MAX >> (64 - sim_provider.tag_bits + sim_provider.lost_tag_bits);
    check_buffer(op);
    if (op->code == FCX_OP_SEND || op->code == FCX_OP_RECV)
        SIM_CHECK(op->tag <= tag_mask, "a tag has bits that the provider does not carry");
    else if (is_one_sided(op))
        SIM_CHECK(port->features & FABCTX_RMA && op->rkey->handle == op->handle &&
                      (op->code == FCX_OP_FLUSH || op->rkey->key),
                  "a one-sided operation lacks its feature, or a live key of its peer");
    else
        SIM_CHECK(port->features & FABCTX_AM, "an untagged post lacks FABCTX_AM");
    SIM_CHECK(op->code != FCX_OP_RECV || !sim_provider.no_wildcards ||
                  !(op->ignore & USER_TAG_BITS),
              "a receive ignores tag bits, which this provider cannot");
    FCX_FOR_EACH (link, &port->works)
        SIM_CHECK(!req || fabctx_container_of(link, struct work, link)->req != req,
                  "a request is posted that the provider still has");
}

/* Providers differ even from one post to the next in how they answer for a peer that is gone. */
static int answer_for_the_dead(void)
{
    if (!sim_provider.silent && sim_one_in(2))
        return -ECONNRESET;
    return sim_one_in(4) ? -EAGAIN : 0;
}

static int reach(struct connection *connection)
{
    bool local = connection->from->process->host == connection->to->process->host;
    SIM_CHECK(!sim_provider.check_before_connect || !local || connection->used ||
                  connection->probed,
              "the first send to a local peer does not follow `peer_exists`");
    if (!connection->broken && sim_chance(sim.faults.reset)) {
        SIM_REACHED("fault: a connection is reset");
        network_break(connection);
    }
    if (connection->broken)
        return -ECONNRESET;
    if (!connection->to->fabric && !connection->used && sim_provider.silent)
        return -EAGAIN;
    if (!connection->to->fabric)
        return answer_for_the_dead();
    if (!connection->ready_at)
        connection->ready_at = sim.now + (int64_t)sim_below((size_t)sim_provider.connect_time + 1);
    return sim.now < connection->ready_at ? -EAGAIN : 0;
}

/* The count that the operation is in while the provider has it, or NULL. */
static size_t *count_for(struct port *port, const struct fcx_op *op, size_t *limit)
{
    *limit = op->code == FCX_OP_RECV   ? sim_provider.max_receives
             : op->code == FCX_OP_SEND ? sim_provider.max_sends
                                       : 0;
    if (op->code == FCX_OP_RECV)
        return &port->receives;
    return op->code == FCX_OP_SEND ? &port->sends : NULL;
}

static int refusal(struct port *port, struct connection *connection, const struct fcx_op *op)
{
    size_t limit;
    const size_t *count = count_for(port, op, &limit);
    int status = is_receive(op) ? 0 : reach(connection);
    if (status)
        return status;
    if (limit && *count >= limit) {
        SIM_REACHED("the provider is at a limit");
        return -EAGAIN;
    }
    if (sim_chance(sim.faults.refusal)) {
        SIM_REACHED("fault: a post is refused with -EAGAIN");
        return -EAGAIN;
    }
    if (network_spoils(port, is_receive(op) ? NULL : connection, op, sim.faults.post_error)) {
        SIM_REACHED("fault: a post fails");
        return port->fabric->services->fail(-EIO, "scripted: a post failed");
    }
    return 0;
}

static bool finishes_at_once(const struct fcx_op *op)
{
    bool may = op->code == FCX_OP_SEND || op->code == FCX_OP_SEND_UNTAGGED ||
               (op->code == FCX_OP_PUT && !op->rkey->revocable);
    return may && op->len < sim_provider.max_done && !sim_one_in(4);
}

/* Without `req` it is an inject. */
static int post_checked(struct port *port, const struct fcx_op *op, struct fabctx_req *req)
{
    bool anyone = is_receive(op) && op->handle == FCX_ANY_HANDLE;
    struct connection *connection = anyone ? NULL : port_connection(port, op->handle);
    /* As psm2 does, even where it then refuses the post. */
    if (req)
        memset(&req->context, 0x5c, sizeof(req->context));
    if (sim_provider.offloads)
        network_advance(port);
    int status = refusal(port, connection, op);
    SIM_LOG("  provider gets code %d, tag %#" PRIx64 ", %zu bytes: %d", op->code, op->tag, op->len,
            status);
    if (status)
        return status;
    sim.activity++;
    if (!is_receive(op))
        connection->used = true;
    if (!req || finishes_at_once(op)) {
        network_send(connection, op, NULL);
        return FCX_DONE;
    }

    size_t limit;
    struct work *work = work_create(port, connection, op, req);
    work->limited = count_for(port, op, &limit);
    if (work->limited)
        ++*work->limited;
    if (is_receive(op))
        network_receive(work);
    else
        network_send(connection, op, work);
    return FCX_POSTED;
}

static int post(struct fcx_transport *transport, const struct fcx_op *op, struct fabctx_req *req)
{
    struct port *port = port_enter(transport);
    check(port, op, req);
    return post_checked(port, op, req);
}

static int send_tagged(struct fcx_transport *transport, uint64_t handle, uint64_t tag,
                       const void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_op op = {
        .code = FCX_OP_SEND, .handle = handle, .tag = tag, .buf = (void *)buf, .len = len};
    return post(transport, &op, req);
}

static int recv_tagged(struct fcx_transport *transport, uint64_t tag, uint64_t ignore, void *buf,
                       size_t len, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_RECV,
                        .handle = FCX_ANY_HANDLE,
                        .tag = tag,
                        .ignore = ignore,
                        .buf = buf,
                        .len = len};
    return post(transport, &op, req);
}

static int put(struct fcx_transport *transport, const struct fcx_rkey *rkey, uint64_t offset,
               const void *buf, size_t len, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_PUT,
                        .handle = rkey->handle,
                        .buf = (void *)buf,
                        .len = len,
                        .rkey = rkey,
                        .offset = offset};
    return post(transport, &op, req);
}

static int inject(struct fcx_transport *transport, uint64_t handle, uint64_t tag, const void *buf,
                  size_t len)
{
    struct port *port = port_enter(transport);
    struct fcx_op op = {
        .code = FCX_OP_SEND, .handle = handle, .tag = tag, .buf = (void *)buf, .len = len};
    SIM_CHECK(!transport->max_inject || len <= transport->max_inject, "an inject is too long");
    return !transport->max_inject && sim_one_in(2) ? -EMSGSIZE : post_checked(port, &op, NULL);
}

/* It cannot report a failure, so it meets none. */
static bool inject_with_word(struct fcx_transport *transport, uint64_t handle, uint64_t word,
                             const void *buf, size_t len)
{
    struct connection *connection = port_connection(port_enter(transport), handle);
    SIM_CHECK(len <= FCX_UNTAGGED_INJECT_MAX && connection->used,
              "an untagged inject is too long, or is the first post");
    if (connection->broken || sim_chance(sim.faults.refusal))
        return false;
    SIM_REACHED("a lone message leaves at once");
    if (word)
        SIM_REACHED("a word stands for a header");
    sim.activity++;
    network_send(
        connection,
        &(struct fcx_op){.code = FCX_OP_SEND_UNTAGGED, .tag = word, .buf = (void *)buf, .len = len},
        NULL);
    return true;
}

static bool inject_untagged(struct fcx_transport *transport, uint64_t handle, const void *buf,
                            size_t len)
{
    return inject_with_word(transport, handle, 0, buf, len);
}

void post_fill_ops(struct port *port)
{
    struct fcx_transport_ops *ops = &port->base.ops;
    ops->send = send_tagged;
    ops->recv = recv_tagged;
    ops->put = put;
    ops->inject = sim_provider.max_inject || sim_provider.tries_inject ? inject : NULL;
    ops->inject_untagged = sim_provider.injects_untagged ? inject_untagged : NULL;
    ops->inject_with_word = sim_provider.injects_with_word ? inject_with_word : NULL;
    ops->post = post;
}
