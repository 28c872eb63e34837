/* A send from the moment that it is held, and injects. */
#include "match/match.h"

#include "core/error.h"

/* Outside callbacks, this many injected messages may wait for one peer to have room. */
#define COPIES_PER_PEER 64

static struct fcx_held_send *held(struct fcx_record *record)
{
    return (struct fcx_held_send *)record;
}

static struct fcx_record *record_at(struct fcx_link *link)
{
    return (struct fcx_record *)link;
}

/* Any other record is that of a put, whose notice is empty. */
static size_t len_of(const struct fcx_record *record)
{
    return fcx_kind(record) == FCX_SEND ? record->len : 0;
}

static void move(struct fcx_record *record, enum fcx_send_stage stage, struct fcx_link *list)
{
    held(record)->stage = stage;
    fcx_list_remove(&held(record)->link);
    fcx_list_append(list, &held(record)->link);
}

static struct fcx_held_send *send_of(const struct fcx_hash_node *node)
{
    return fabctx_container_of(node, struct fcx_held_send, node);
}

struct fcx_hash_key fcx_match_key_of_send(const struct fcx_hash_index *index,
                                          const struct fcx_hash_node *node)
{
    (void)index;
    return (struct fcx_hash_key){send_of(node)->id, (uintptr_t)send_of(node)->peer};
}

void fcx_match_release_send(struct fcx_match *match, struct fcx_record *record)
{
    struct fcx_held_send *send = held(record);
    if (send->stage == FCX_STAGE_ANNOUNCED || send->stage == FCX_STAGE_WITHDRAWING)
        fcx_hash_remove(&match->announced, &send->node);
    fcx_list_remove(&send->link);
    fcx_record_clear(record, FCX_QUEUED);
}

/* ---- Leaving the queue. These give 0, or an error after which the send is still first in it. ----
 */

static void ride(struct fcx_match_peer *peer, struct fcx_record *record)
{
    fcx_commit(record);
    held(record)->stage = FCX_STAGE_RIDING;
    fcx_list_remove(&held(record)->link);
    fcx_channel_add_rider(fcx_head_of(peer), record);
}

static int send_parts(struct fcx_match_peer *peer, struct fcx_record *record)
{
    struct fcx_held_send *send = held(record);
    /* With parts of one length, each is copied while the one before it travels. */
    size_t parts = (record->len - 1) / peer->match->part + 1,
           longest = (record->len - 1) / parts + 1;
    for (size_t part; send->packed < record->len; send->packed += part) {
        part = fcx_min(record->len - send->packed, longest);
        if (send->packed)
            fcx_channel_send_open(peer->match->ep, peer->channel);
        int status = fcx_match_write(peer, send->packed ? FCX_NEXT : FCX_FIRST,
                                     (uint64_t[FCX_MOST_WORDS]){record->tag, record->len},
                                     (const char *)record->buf + send->packed, part);
        if (status)
            return status;
        send->stage = FCX_STAGE_PARTS;
        fcx_commit(record);
    }
    ride(peer, record);
    fcx_channel_send_open(peer->match->ep, peer->channel);
    return 0;
}

static int announce(struct fcx_match_peer *peer, struct fcx_record *record,
                    enum fcx_match_kind kind, bool with_payload)
{
    struct fcx_held_send *send = held(record);
    send->id = ++peer->match->last_id;
    int status = fcx_match_write(peer, kind,
                                 (uint64_t[FCX_MOST_WORDS]){record->tag, len_of(record), send->id},
                                 record->buf, with_payload ? len_of(record) : 0);
    if (status)
        return status;
    fcx_record_clear(record, FCX_QUEUED);
    move(record, FCX_STAGE_ANNOUNCED, &peer->announced);
    fcx_hash_append(&peer->match->announced, &send->node);
    return 0;
}

static int send_eager(struct fcx_match_peer *peer, struct fcx_record *record)
{
    size_t len = len_of(record);
    if (len > peer->match->part)
        return send_parts(peer, record);
    int status =
        fcx_match_write(peer, FCX_EAGER, (uint64_t[FCX_MOST_WORDS]){record->tag}, record->buf, len);
    if (!status)
        ride(peer, record);
    return status;
}

static FCX_OUT_OF_LINE int send_indirect(struct fcx_match_peer *peer, struct fcx_record *record,
                                         bool throttled)
{
    struct iovec substitute;
    enum fcx_send_way way = peer->match->mover->way(record, throttled, &substitute);
    if (way == FCX_WAY_WAIT)
        return -EAGAIN;
    if (way == FCX_WAY_ANNOUNCE)
        return announce(peer, record, FCX_ANNOUNCE_INDIRECT, false);
    int status = way == FCX_WAY_PACK ? send_eager(peer, record)
                                     : fcx_match_write(peer, FCX_FOR_MOVER, NULL,
                                                       substitute.iov_base, substitute.iov_len);
    if (!status && way == FCX_WAY_SUBSTITUTE)
        ride(peer, record);
    if (!status || held(record)->stage == FCX_STAGE_PARTS)
        peer->match->mover->committed(record);
    return status;
}

static int send_first_queued(struct fcx_match_peer *peer)
{
    struct fcx_record *record = record_at(peer->queued.next);
    if (held(record)->stage == FCX_STAGE_PARTS)
        return send_parts(peer, record);
    unsigned throttle = fcx_channel_throttled(peer->channel);
    if (throttle & FCX_THROTTLE_STOP)
        return -EAGAIN;
    if (fcx_unlikely(record->state & FCX_INDIRECT))
        return send_indirect(peer, record, throttle);
    size_t len = len_of(record);
    if (throttle || held(record)->synchronous || len > peer->match->max_packed)
        return announce(peer, record, FCX_ANNOUNCE, !throttle && len <= peer->match->part);
    return send_eager(peer, record);
}

/* Sends that come later wait behind what is left in the queue. */
static void hold_back(struct fcx_match_peer *peer)
{
    fcx_break_run(fcx_head_of(peer));
    fcx_match_schedule(peer);
}

int fcx_match_connect(struct fabctx_ep *ep, uint32_t id, struct fcx_match_peer **peer)
{
    static const char what[] = "cannot send";
    int status = fcx_ep_check_peer(ep, what, id);
    if (status)
        return status;
    struct fcx_channel_head *head = fcx_channel_connect(ep, id);
    if (!head)
        return -ENOMEM;
    *peer = head->match;
    return fcx_ep_check_peer(ep, what, id);
}

int fcx_match_send(struct fcx_match *match, struct fcx_record *record, bool synchronous)
{
    struct fabctx_ep *ep = match->ep;
    /* The mover has connected for its own, which cannot be refused any more. */
    struct fcx_match_peer *peer = fcx_match_find_peer(ep, record->peer);
    int status = record->state & FCX_INDIRECT ? 0 : fcx_match_connect(ep, record->peer, &peer);
    if (status)
        return status;
    bool is_first = fcx_list_empty(&peer->queued);
    fcx_ep_hold(ep, record);
    *held(record) = (struct fcx_held_send){.synchronous = synchronous, .peer = peer};
    fcx_list_append(&peer->queued, &held(record)->link);
    if (is_first && !send_first_queued(peer)) {
        fcx_match_send_if_first(peer);
        return 0;
    }
    hold_back(peer);
    if (held(record)->stage == FCX_STAGE_QUEUED && !(record->state & FCX_INDIRECT)) {
        fcx_record_set(record, FCX_QUEUED);
        fcx_ep_note_backlog(ep, record);
    }
    return 0;
}

/* An inject has no completion to wait for, so its pack leaves at once. */
static bool inject_now(struct fcx_match_peer *peer, const struct fcx_op *op)
{
    struct fabctx_ep *ep = peer->match->ep;
    if (!fcx_list_empty(&peer->queued) || fcx_channel_throttled(peer->channel) ||
        op->len > peer->match->part)
        return false;
    if (fcx_channel_send_lone(ep, peer->channel, FCX_EAGER, htole64(op->tag), op->buf, op->len))
        return true;
    if (fcx_match_write(peer, FCX_EAGER, (uint64_t[FCX_MOST_WORDS]){op->tag}, op->buf, op->len))
        return false;
    fcx_channel_send_open(ep, peer->channel);
    return true;
}

int fcx_match_inject(struct fcx_layer *layer, uint32_t id, const struct fcx_op *op,
                     struct fcx_copies copies)
{
    struct fcx_match *match = (struct fcx_match *)layer;
    const struct fcx_channel_head *head = fcx_channel_connect(match->ep, id);
    if (!head)
        return -ENOMEM;
    struct fcx_match_peer *peer = head->match;
    if (inject_now(peer, op))
        return 0;
    /* Layers make no progress inside a callback, so there -EAGAIN would never end. Nor would it
     * where the peer has no room for payloads, and waits for this message. */
    bool in_callback = fcx_in_callback(fcx_ep_core(match->ep));
    bool announces = fcx_channel_throttled(peer->channel) == FCX_THROTTLE_ANNOUNCE &&
                     fcx_list_empty(&peer->queued);
    if (copies.for_peer < COPIES_PER_PEER ||
        ((in_callback || announces) && copies.memory < match->memory_cap))
        return FCX_INJECT_COPY;
    if (!in_callback) {
        fcx_describe_fixed(
            fcx_channel_throttled(peer->channel)
                ? "fabctx_inject: the peer holds too many unmatched messages, and must receive "
                  "some; make progress and try again, or use fabctx_send"
                : "fabctx_inject: the peer has fallen behind; make progress, then try again");
        return FCX_INJECT_LATER;
    }
    return fcx_fail(
        -EDEADLK,
        "fabctx_inject: messages that cannot leave inside a callback take all %zu bytes "
        "of `unexpected_memory`; return from it, or use fabctx_send",
        match->memory_cap);
}

/* ---- After the announcement ---- */

void fcx_match_cancel_send(struct fcx_match *match, struct fcx_record *record)
{
    struct fcx_held_send *send = held(record);
    if (send->stage == FCX_STAGE_ANNOUNCED && !(record->state & FCX_PEER_LOST)) {
        move(record, FCX_STAGE_WITHDRAWING, &send->peer->withdrawing);
        fcx_match_advance(send->peer);
        return;
    }
    fcx_match_release_send(match, record);
    fcx_ep_finish(match->ep, record, -ECANCELED);
}

struct fcx_record *fcx_match_find_announced(const struct fcx_match_peer *peer, uint64_t id)
{
    const struct fcx_hash_node *node =
        fcx_hash_find(&peer->match->announced, (struct fcx_hash_key){id, (uintptr_t)peer});
    return node ? (struct fcx_record *)send_of(node) : NULL;
}

bool fcx_match_take_answer(struct fcx_match_peer *peer, enum fcx_match_kind kind,
                           const char *message)
{
    struct fcx_match *match = peer->match;
    struct fcx_record *record = fcx_match_find_announced(peer, fcx_read_word(message, 0));
    /* It is meant for an earlier channel, which its sender does not know to have ended. */
    if (!record)
        return true;
    struct fcx_held_send *send = held(record);
    uint64_t count = kind == FCX_GRANT ? fcx_read_word(message, 1) : 0;
    if (count > len_of(record) || (count && record->state & FCX_INDIRECT))
        return false;
    fcx_match_release_send(match, record);
    if (!count) {
        int refusal = record->state & FCX_CANCELLING ? -ECANCELED : -ECONNRESET;
        fcx_ep_finish(match->ep, record, kind == FCX_GRANT ? 0 : refusal);
        return true;
    }
    fcx_commit(record);
    send->stage = FCX_STAGE_GRANTED;
    send->count = count;
    send->data_tag = fcx_tag_for_layer(&fcx_ep_attrs(match->ep)->tags, fcx_read_word(message, 2));
    fcx_list_append(&peer->granted, &send->link);
    fcx_match_schedule(peer);
    return true;
}

static bool transferred(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_event *event)
{
    struct fcx_match_peer *peer = fcx_match_find_peer(ep, record->peer);
    if (peer)
        peer->sending--;
    /* Its receive would otherwise wait for ever. */
    if (event->status && fcx_ep_transport(ep))
        fcx_ep_peer_failed(ep, record->peer, "a long message for it was lost");
    return false;
}

/* Returns false without memory, and then nothing has changed. */
static bool start_transfer(struct fcx_match_peer *peer, struct fcx_record *record)
{
    static const struct fcx_op_hooks hooks = {.before_complete = transferred};
    struct fabctx_ep *ep = peer->match->ep;
    struct fcx_op op = {.code = FCX_OP_SEND,
                        .tag = held(record)->data_tag,
                        .buf = record->buf,
                        .len = held(record)->count};
    int status = fcx_ep_get_op_slot(ep, record) ? fcx_ep_get_mr(ep, record, &op, NULL) : -ENOMEM;
    if (status == -ENOMEM)
        return false;
    fcx_match_release_send(peer->match, record);
    fcx_ep_set_hooks(record, &hooks);
    peer->sending++;
    if (status)
        fcx_ep_finish_refused(ep, record, status);
    else
        fcx_ep_continue(ep, record, &op);
    return true;
}

bool fcx_match_advance_sends(struct fcx_match_peer *peer)
{
    bool wrote = false;
    while (!fcx_list_empty(&peer->granted) && start_transfer(peer, record_at(peer->granted.next)))
        continue;
    FCX_FOR_EACH (link, &peer->withdrawing) {
        if (fcx_match_write(peer, FCX_WITHDRAW,
                            (uint64_t[FCX_MOST_WORDS]){held(record_at(link))->id}, NULL, 0))
            break;
        move(record_at(link), FCX_STAGE_ANNOUNCED, &peer->announced);
        wrote = true;
    }
    while (!fcx_list_empty(&peer->queued) && !send_first_queued(peer))
        wrote = true;
    if (!fcx_list_empty(&peer->queued))
        hold_back(peer);
    if (!fcx_list_empty(&peer->granted) || !fcx_list_empty(&peer->withdrawing))
        fcx_match_schedule(peer);
    return wrote;
}

void fcx_match_abandon_sends(struct fcx_match_peer *peer)
{
    struct fcx_link *lists[] = {&peer->granted, &peer->withdrawing, &peer->announced,
                                &peer->queued};
    for (size_t i = 0; i < FCX_COUNT(lists); i++) {
        FCX_FOR_EACH (link, lists[i]) {
            fcx_match_release_send(peer->match, record_at(link));
            fcx_match_abandon(peer->match, record_at(link));
        }
    }
}
