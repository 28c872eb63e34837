/* Tagged messages: their data, their sender, and the order in which they match.
 *
 * Every message must be recognisable at its receiver. One with a shared tag is so by its payload,
 * so it and its receives are never shorter than that needs. Any other has a numbered tag of its
 * own, and any length.
 *
 * Receives may complete in any order, so a match is checked by what it implies for the receives
 * and the messages that are still open. */
#include "model/model.h"

#include <string.h>

#define SHARED_TAGS 4
#define NUMBERED 0x80
#define NUMBER_SHIFT 8
/* Where truncation copies nothing, a message with a shared tag must always fit. */
#define SHORT 64
#define INJECT_COPIES_MAX 64
#define OPS_MAX 64
#define SIGNAL_VALUE 7

/* Every other one also has the top bit, which lies next to the envelope. */
static uint64_t numbered_tag(const struct node *node, uint64_t number)
{
    uint64_t top_bit = node->info.tag_mask - (node->info.tag_mask >> 1);
    return number << NUMBER_SHIFT | NUMBERED | (number % 2 ? top_bit : 0);
}

uint64_t tagged_fresh_tag(struct node *receiver)
{
    return numbered_tag(receiver, receiver->next_number++);
}

static size_t draw_length(size_t longest)
{
    size_t limit = (size_t)SIM_PICK(0, 8, SHORT, SHORT, 300, 2000, 5000, INT32_MAX);
    return sim_below((limit < longest ? limit : longest) + 1);
}

static struct message *draw_message(struct peer *peer, enum message_kind kind, size_t longest)
{
    size_t len = draw_length(longest);
    bool shared = len >= ID_SIZE && (len <= SHORT || !sim_provider.truncation_copies_nothing) &&
                  !world.last_messages && !sim_one_in(4);
    return message_create(peer, kind,
                          shared ? sim_below(SHARED_TAGS) : tagged_fresh_tag(peer->target), len);
}

static unsigned draw_buffer_flags(void)
{
    if (world.features & FABCTX_DEVICE && sim_one_in(2))
        return BUFFER_DEVICE;
    return sim_one_in(4) ? BUFFER_PIECES : 0;
}

/* The two ends of a GPU transfer fail together. */
static bool transfer_may_fail(int status)
{
    return status == -EIO && world.features & FABCTX_DEVICE &&
           (sim.faults_injected || world.stopped_any);
}

/* ---- Sends ---- */

void tagged_send_ended(struct op *op, int status)
{
    if (!status || !op->message)
        return;
    op->message->excused = true;
    op->message->withdrawn = op_withdrawn(op, status);
    /* A send in stream order is cancelled even after it has been announced. That can still match a
     * receive, which then fails. */
    if (op->message->withdrawn && !op->in_stream)
        message_free(op->message);
}

static void check_send(struct op *op, const struct fabctx_event *event)
{
    SIM_CHECK(op->message || !op_withdrawn(op, event->status) ||
                  (op->in_stream && op->matched_unasked),
              "the send #%" PRIu64 " was received, and then cancelled", op->serial);
    SIM_CHECK(event->status || (event->valid == FABCTX_EV_LEN && event->len == op->buffer.len),
              "the send #%" PRIu64 " reports %zu bytes", op->serial, event->len);
    tagged_send_ended(op, event->status);
}

static bool explains_send(const struct op *op, int status)
{
    return transfer_may_fail(status) || (status == -ECONNRESET && op->message &&
                                         op->message->excused && world.features & FABCTX_MATCH);
}

void tagged_send(struct peer *peer)
{
    static const struct op_kind kind = {OP_CALLBACKS("send"), false, check_send, explains_send};
    struct node *node = peer->node;
    struct op *op = op_create(node, &kind, peer);
    struct buffer *buffer = &op->buffer;
    struct message *message = op->message = draw_message(peer, MESSAGE_SEND, world.longest);
    message->send = op;
    unsigned flags = draw_buffer_flags();
    buffer_create(node, buffer, message->len, flags);
    void *buf = buffer->pieces[0].iov_base;
    const char *payload = payload_of(message->serial, message->len);

    int status;
    if (node->stream && !(flags & BUFFER_PIECES) && !world.calm && sim_one_in(3)) {
        op->in_stream = true;
        struct fabctx_message send = {peer->id,    message->tag, 0,       buf,
                                      buffer->len, buffer->mem,  &op->req};
        if (buffer->on_device)
            sim_gpu_launch(node->stream, buf, payload, buffer->len);
        else
            buffer_write(buffer, payload);
        status = sim_one_in(2) ? fabctx_stream_exchange(node->ep, node->stream, &send, 1, NULL, 0)
                               : fabctx_stream_send(node->ep, node->stream, send.peer, send.tag,
                                                    buf, send.len, send.mem, send.req);
    } else if (flags & BUFFER_PIECES) {
        struct iovec pieces[PIECES_MAX];
        memcpy(pieces, buffer->pieces, sizeof(pieces));
        buffer_write(buffer, payload);
        status = fabctx_sendv(node->ep, peer->id, message->tag, pieces, buffer->count, &op->req);
        explicit_bzero(pieces, sizeof(pieces));
    } else {
        buffer_write(buffer, payload);
        op->synchronous = world.features & FABCTX_MATCH && sim_one_in(4);
        status = (op->synchronous ? fabctx_send_sync : fabctx_send)(
            node->ep, peer->id, message->tag, buf, buffer->len, buffer->mem, &op->req);
    }
    op_posted(op, status);
}

void act_send(struct node *node)
{
    struct peer *peer = peer_random(node);
    if (peer && node->op_count < OPS_MAX)
        tagged_send(peer);
}

bool tagged_inject(struct peer *peer)
{
    struct node *node = peer->node;
    struct message *message = draw_message(peer, MESSAGE_INJECT, node->info.max_inject);
    uint64_t faults = node->process->faults;
    int status = fabctx_inject(node->ep, peer->id, message->tag,
                               payload_of(message->serial, message->len), message->len);
    SIM_LOG("inject %" PRIu64 ", peer p%u, tag %#" PRIx64 ", %zu bytes: %d", message->serial,
            peer->target->process->index, message->tag, message->len, status);
    /* Only a round can bring the answer for which the copies wait. */
    bool full =
        status == -EAGAIN || (status == -EDEADLK && sim_self->in_callback && world.services);
    check_post(node, peer, faults, full ? 0 : status);
    if (status)
        message_free(message);
    return !status;
}

void act_inject(struct node *node)
{
    struct peer *peer = peer_random(node);
    if (peer)
        tagged_inject(peer);
}

void act_inject_many(struct node *node)
{
    struct peer *peer = peer_random(node);
    if (!peer || sim_provider.max_inject || world.features & FABCTX_MATCH || !node_is_open(node))
        return;
    /* The first refusal would end the burst. */
    struct sim_faults faults = sim.faults;
    sim.faults = (struct sim_faults){0};
    size_t before = sim_network_sends(node->process, peer->target->process);
    for (int i = 0; i < 2 * INJECT_COPIES_MAX && tagged_inject(peer); i++)
        continue;
    size_t held = sim_network_sends(node->process, peer->target->process);
    sim.faults = faults;
    SIM_CHECK(held <= before + INJECT_COPIES_MAX + node->op_count,
              "the provider holds %zu copies of injected messages", held - before);
    if (held >= INJECT_COPIES_MAX)
        SIM_REACHED("injects reach the cap on their copies");
}

/* ---- Receives ---- */

static bool may_match(const struct op *receive, const struct message *message)
{
    const struct peer *from = receive->peer;
    const struct node *sender = message->peer->node;
    return !((receive->tag ^ message->tag) & ~receive->ignore) &&
           (!from || from->target == sender ||
            (!peer_has_alias(from) && from->target->rank == sender->rank));
}

bool tagged_must_match(const struct op *receive, const struct message *message)
{
    const struct node *sender = message->peer->node;
    return may_match(receive, message) &&
           (!receive->peer ||
            (receive->peer->target == sender && !history_may_lack_alias(sender, receive->node)));
}

/* Whether a message that it matches may have lost its sender half-way. */
static bool may_meet_lost_message(const struct op *receive)
{
    FCX_FOR_EACH (link, &receive->node->tagged) {
        const struct message *message = ITEM_AT(link, struct message);
        const struct node *sender = message->peer->node;
        const struct peer *back = peer_of_node(receive->node, sender);
        if (may_match(receive, message) &&
            (sender->state != NODE_OPEN || peer_may_fail(message->peer) ||
             (world.features & FABCTX_MATCH && back && peer_may_fail(back))))
            return true;
    }
    return false;
}

bool tagged_may_be_stuck(const struct op *receive)
{
    return sim_provider.silent && may_meet_lost_message(receive);
}

static bool explains_receive(const struct op *op, int status)
{
    return status == -EMSGSIZE || transfer_may_fail(status) ||
           (status == -ECONNRESET && may_meet_lost_message(op));
}

static struct message *identify(const struct op *op, const struct fabctx_event *event)
{
    bool numbered = event->tag & NUMBERED;
    SIM_CHECK(numbered || event->len >= ID_SIZE, "#%" PRIu64 " gets too few bytes", op->serial);
    uint32_t id = numbered ? 0 : payload_id(buffer_read(&op->buffer));
    FCX_FOR_EACH (link, &op->node->tagged) {
        struct message *message = ITEM_AT(link, struct message);
        if (message->tag == event->tag && !message->withdrawn &&
            (numbered || (uint32_t)message->serial == id))
            return message;
    }
    SIM_FAIL("#%" PRIu64 " gets a message with tag %#" PRIx64 " and id %" PRIu32
             " that was never sent, was cancelled, or has been received already",
             op->serial, event->tag, id);
}

static void check_data(const struct op *op, const struct message *message,
                       const struct fabctx_event *event)
{
    bool truncated = message->len > op->buffer.len;
    size_t fits = truncated ? op->buffer.len : message->len;
    SIM_CHECK(event->status == (truncated ? -EMSGSIZE : 0),
              "#%" PRIu64 " has room for %zu of %zu bytes, and ends with %d", op->serial,
              op->buffer.len, message->len, event->status);
    SIM_CHECK(event->len == fits ||
                  (truncated && sim_provider.truncation_copies_nothing && !event->len),
              "#%" PRIu64 " reports %zu bytes instead of %zu", op->serial, event->len, fits);
    SIM_CHECK(
        memcmp(buffer_read(&op->buffer), payload_of(message->serial, event->len), event->len) == 0,
        "#%" PRIu64 " has the wrong bytes for message %" PRIu64, op->serial, message->serial);
    SIM_CHECK(buffer_untouched(&op->buffer, event->len), "#%" PRIu64 " is written past its message",
              op->serial);
    SIM_CHECK(op->buffer.count > 1 || !op->buffer.len ||
                  event->buf == op->buffer.pieces[0].iov_base,
              "#%" PRIu64 " reports another buffer", op->serial);
    if (truncated)
        SIM_REACHED("a message is truncated");
}

/* A notice leaves only when its put is visible, so it has no place in the order of sends. */
static bool keeps_order(const struct message *message)
{
    return message->kind != MESSAGE_NOTICE;
}

static void check_order(const struct op *op, const struct message *message)
{
    bool overtaken = op->serial > message->receive_before;
    bool overtakes =
        keeps_order(message) && op->rival == message->peer && message->serial > op->rival_serial;
    bool passed_over = op->sent_before && message->serial > op->sent_before;
    SIM_CHECK(!(overtaken || overtakes || passed_over),
              "#%" PRIu64 " matches message %" PRIu64 " out of order", op->serial, message->serial);

    FCX_FOR_EACH (link, &op->node->tagged) {
        struct message *earlier = ITEM_AT(link, struct message);
        if (earlier == message || !keeps_order(message))
            break;
        if (earlier->peer == message->peer && keeps_order(earlier) &&
            tagged_must_match(op, earlier) && op->serial < earlier->receive_before)
            earlier->receive_before = op->serial;
    }
    FCX_FOR_EACH (link, &op->node->ops) {
        struct op *earlier = ITEM_AT(link, struct op);
        if (earlier->serial > op->serial)
            break;
        if (!earlier->kind->receives || !tagged_must_match(earlier, message))
            continue;
        if (!earlier->sent_before)
            earlier->sent_before = world.serial;
        if (keeps_order(message)) {
            earlier->rival = message->peer;
            earlier->rival_serial = message->serial;
        }
        earlier->matched_before_cancel |= !earlier->cancelled && sim.now < earlier->deadline;
    }
}

static bool is_from_stranger(const struct op *receive, const struct message *message)
{
    const struct node *sender = message->peer->node;
    const struct peer *back = peer_of_node(receive->node, sender);
    return world.features & FABCTX_MATCH && !receive->peer && may_match(receive, message) &&
           (!back || back->serial > message->serial ||
            history_may_lack_alias(sender, receive->node));
}

bool tagged_may_await_stranger(const struct op *receive)
{
    FCX_FOR_EACH (link, &receive->node->tagged)
        if (is_from_stranger(receive, ITEM_AT(link, struct message)))
            return true;
    return false;
}

static void check_failed_receive(const struct op *op, int status)
{
    /* In stream order, a cancel can end a transfer that has matched. */
    if (op_withdrawn(op, status) && !op->in_stream) {
        FCX_FOR_EACH (link, &op->node->tagged)
            ITEM_AT(link, struct message)->excused |=
                is_from_stranger(op, ITEM_AT(link, struct message));
        SIM_CHECK(tagged_may_await_stranger(op) || !op->matched_before_cancel ||
                      (op->peer && op->peer->removed) || (op->peer && peer_may_fail(op->peer)),
                  "#%" PRIu64
                  " is cancelled, though a later receive took a message that it matched",
                  op->serial);
        SIM_CHECK(buffer_untouched(&op->buffer, 0), "#%" PRIu64 " is cancelled, but was written",
                  op->serial);
        return;
    }
    FCX_FOR_EACH (link, &op->node->tagged)
        if (may_match(op, ITEM_AT(link, struct message)))
            ITEM_AT(link, struct message)->excused = true;
}

static void check_receive(struct op *op, const struct fabctx_event *event)
{
    if (op->signal && (!event->status || event->status == -EMSGSIZE))
        SIM_CHECK(*(uint32_t *)sim_gpu_view(op->signal, sizeof(*op->signal)) ==
                      (event->status ? 0 : SIGNAL_VALUE),
                  "#%" PRIu64 " has the wrong signal word", op->serial);
    if (event->status && event->status != -EMSGSIZE) {
        check_failed_receive(op, event->status);
        return;
    }
    SIM_CHECK(event->valid & FABCTX_EV_LEN && event->valid & FABCTX_EV_TAG,
              "#%" PRIu64 " lacks its length or its tag", op->serial);
    struct message *message = identify(op, event);
    SIM_LOG("#%" PRIu64 " has message %" PRIu64, op->serial, message->serial);
    SIM_CHECK(may_match(op, message), "#%" PRIu64 " does not match its message", op->serial);
    if (world.features & (FABCTX_SOURCE | FABCTX_MATCH)) {
        SIM_CHECK(!(event->valid & FABCTX_EV_SOURCE) == (event->source == FABCTX_PEER_ANY),
                  "#%" PRIu64 " has the wrong flag for its source", op->serial);
        peer_check_source(op->node, message, event->source);
    }
    check_data(op, message, event);
    check_order(op, message);
    if (message->kind == MESSAGE_NOTICE)
        rma_check_notice(message);
    if (op->buffer.on_device)
        SIM_REACHED("a message arrives in GPU memory");
    if (message->send)
        message->send->matched_unasked = !op->buffer.len;
    message_free(message);
}

static int post_receive(struct node *node, struct peer *from, uint64_t tag, uint64_t ignore,
                        size_t len, unsigned flags, struct fabctx_claim *claim)
{
    static const struct op_kind kind = {OP_CALLBACKS("receive"), true, check_receive,
                                        explains_receive};
    size_t least = sim_provider.truncation_copies_nothing ? SHORT : ID_SIZE;
    if (len < least && (ignore || !(tag & NUMBERED)))
        len = least;
    struct op *op = op_create(node, &kind, from);
    struct buffer *buffer = &op->buffer;
    op->tag = tag;
    op->ignore = ignore;
    buffer_create(node, buffer, len, flags);
    fabctx_peer id = from ? from->id : FABCTX_PEER_ANY;
    void *buf = buffer->pieces[0].iov_base;

    int status;
    if (claim) {
        do
            status = fabctx_recv_claimed(node->ep, claim, buf, len, buffer->mem, &op->req);
        while (status == -ENOMEM || status == -EIO);
    } else if (node->stream && !(flags & BUFFER_PIECES) && !world.calm && sim_one_in(4)) {
        op->in_stream = true;
        status = fabctx_stream_recv(node->ep, node->stream, id, tag, ignore, buf, len, buffer->mem,
                                    &op->req);
    } else if (buffer->on_device && sim_one_in(4)) {
        op->signal = sim_gpu_alloc(sizeof(*op->signal));
        status = fabctx_recv_signal(node->ep, id, tag, ignore, buf, len, buffer->mem, op->signal,
                                    SIGNAL_VALUE, &op->req);
    } else if (flags & BUFFER_PIECES) {
        status = fabctx_recvv(node->ep, id, tag, ignore, buffer->pieces, buffer->count, &op->req);
    } else {
        status = fabctx_recv(node->ep, id, tag, ignore, buf, len, buffer->mem, &op->req);
    }
    op_posted(op, status);
    return status;
}

void tagged_receive(struct node *node, const struct message *message)
{
    post_receive(node, NULL, message->tag, 0, message->len, 0, NULL);
}

/* A claim that is received at once must be in order like any receive. */
void act_probe(struct node *node)
{
    struct fcx_link *link = random_link(&node->tagged);
    uint64_t tag = link ? ITEM_AT(link, struct message)->tag : 0,
             ignore = (uint64_t)SIM_PICK(0, 1, -1);
    struct fabctx_event found;
    struct fabctx_claim *claim;
    int status = fabctx_probe(node->ep, FABCTX_PEER_ANY, tag, ignore, &found, &claim);
    if (status) {
        SIM_CHECK(status == (node->state == NODE_CLOSING ? -ESHUTDOWN : -ENOMSG),
                  "a probe gives %d", status);
        return;
    }
    SIM_REACHED("a message is claimed");
    /* A forced path may refuse the GPU's buffer, and the claim then stays ours. */
    if (post_receive(node, NULL, tag, ignore, found.len, draw_buffer_flags() & BUFFER_DEVICE,
                     claim) == -EOPNOTSUPP)
        post_receive(node, NULL, tag, ignore, found.len, 0, claim);
}

/* Half of all receives are made for a message that is on its way, and the rest for one to come. */
void act_receive(struct node *node)
{
    if (node->op_count >= OPS_MAX)
        return;
    struct fcx_link *link = sim_one_in(2) ? random_link(&node->tagged) : NULL;
    const struct message *message = link ? ITEM_AT(link, struct message) : NULL;
    struct peer *from = NULL;
    if (world.features & (FABCTX_SOURCE | FABCTX_MATCH) && sim_one_in(2))
        from = message ? peer_of_rank(node, message->peer->node->rank) : peer_random(node);

    uint64_t tag = sim_one_in(4) ? numbered_tag(node, node->next_number) : sim_below(SHARED_TAGS);
    uint64_t ignore =
        node->info.wildcards ? (uint64_t)SIM_PICK(0, 0, 0, 1, SHARED_TAGS - 1, -1) : 0;
    size_t len =
        message && !sim_one_in(4) ? message->len + sim_below(2) : draw_length(world.longest);
    post_receive(node, from, message ? message->tag : tag, ignore, len, draw_buffer_flags(), NULL);
}
