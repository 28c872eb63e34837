/* A receive from the moment that it is held: finding its message, and fetching a long one. */
#include "match/match.h"

#include "core/error.h"

/* The most long messages that one peer moves here at a time. */
#define TRANSFERS_PER_PEER 32

struct fcx_message *fcx_match_find(struct fcx_match *match, uint32_t from, uint64_t tag,
                                   uint64_t ignore)
{
    struct fcx_search search = {.bits = tag, .ignore = ignore};
    if (from != FCX_NO_PEER) {
        search.sender = fcx_match_find_peer(match->ep, from);
        if (!search.sender || !search.sender->messages)
            return NULL;
    }
    struct fcx_message *message;
    while ((message = fcx_unexpected_find(&match->unexpected, &search)) &&
           fcx_is_out_of_reach(message)) {
        fcx_unexpected_remove(&match->unexpected, message);
        fcx_match_decline(message);
    }
    return message;
}

void fcx_match_decline(struct fcx_message *message)
{
    message->answer = FCX_WITHDRAWN;
    fcx_list_append(&message->sender->answers, &message->link);
    fcx_match_schedule(message->sender);
}

int fcx_match_receive(struct fcx_match *match, struct fcx_record *record, uint64_t ignore)
{
    struct fcx_message *message = fcx_match_find(match, record->peer, record->tag, ignore);
    if (!message) {
        fcx_posted_append(&match->posted, record, ignore);
        return 0;
    }
    fcx_unexpected_remove(&match->unexpected, message);
    fcx_match_pair_and_answer(match, record, message);
    return 0;
}

void fcx_match_pair_and_answer(struct fcx_match *match, struct fcx_record *record,
                               struct fcx_message *message)
{
    struct fcx_match_peer *waiting = message->id ? message->sender : NULL;
    fcx_match_pair(match, record, message);
    if (waiting)
        fcx_match_advance(waiting);
}

static void queue_grant(struct fcx_message *message, uint64_t count, uint64_t data_tag)
{
    message->answer = FCX_GRANT;
    message->count = count;
    message->data_tag = data_tag;
    fcx_list_append(&message->sender->answers, &message->link);
}

static bool is_for_mover(const struct fcx_message *message)
{
    return message->indirect || message->receive->state & FCX_INDIRECT;
}

/* Returns false without memory, and then nothing has changed. */
static bool pass_to_mover(struct fcx_match *match, struct fcx_message *message)
{
    if (!match->mover->fetch(message->sender, message->receive, message->tag, message->id,
                             message->len))
        return false;
    fcx_list_remove(&message->link);
    fcx_message_free(match, message);
    return true;
}

void fcx_match_pair(struct fcx_match *match, struct fcx_record *record, struct fcx_message *message)
{
    struct fcx_match_peer *sender = message->sender;
    uint32_t id = sender ? sender->id : FCX_NO_PEER;
    bool answers = message->id && sender && !sender->ended;
    bool moves = !message->has_payload && message->len && record->len;
    if (!moves) {
        fcx_match_fill(match->ep, record, id, message->tag, message->bytes, message->len);
    } else if (id != FCX_NO_PEER || !answers) {
        record->peer = id;
        fcx_commit(record);
    }
    if (!answers) {
        if (moves)
            fcx_match_abandon(match, record);
        fcx_message_free(match, message);
        return;
    }
    fcx_match_schedule(sender);
    if (!moves) {
        queue_grant(message, 0, 0);
        return;
    }
    ((struct fcx_posted_receive *)record)->serial = FCX_MATCHED;
    ((struct fcx_posted_receive *)record)->message = message;
    message->receive = record;
    fcx_list_append(&sender->matched, &message->link);
    if (is_for_mover(message) && id != FCX_NO_PEER)
        pass_to_mover(match, message);
}

void fcx_match_name_sender(struct fcx_match_peer *peer)
{
    FCX_FOR_EACH (link, &peer->matched) {
        struct fcx_record *record = fcx_message_at(link)->receive;
        record->peer = peer->id;
        fcx_commit(record);
    }
}

/* Nothing tells whether a sender that is no peer is alive, so a receive need not wait for it. The
 * message cannot go back to its place in the order, and so its send fails. */
void fcx_match_release_receive(struct fcx_match *match, struct fcx_record *record)
{
    struct fcx_posted_receive *receive = (struct fcx_posted_receive *)record;
    if (receive->serial == FCX_MATCHED) {
        fcx_list_remove(&receive->message->link);
        fcx_match_decline(receive->message);
    } else {
        fcx_posted_remove(&match->posted, record);
    }
}

void fcx_match_cancel_receive(struct fcx_match *match, struct fcx_record *record)
{
    if (record->state & FCX_COMMITTED)
        return;
    fcx_match_release_receive(match, record);
    fcx_ep_finish(match->ep, record, -ECANCELED);
}

static bool transferred(struct fabctx_ep *ep, struct fcx_record *record, struct fabctx_event *event)
{
    const struct fcx_granted_receive *granted = fcx_ep_op_slot(record);
    struct fcx_match_peer *sender = fcx_match_find_peer(ep, record->peer);
    fcx_match_of(ep)->receiving--;
    if (sender) {
        sender->receiving--;
        if (!fcx_list_empty(&sender->matched))
            fcx_match_schedule(sender);
    }
    if (!event->status && event->len == granted->count) {
        event->tag = granted->tag;
        event->status = granted->truncated ? -EMSGSIZE : 0;
        return false;
    }
    if (!event->status || event->status == -EMSGSIZE)
        *event = (struct fabctx_event){
            .status = -ECONNRESET, .buf = event->buf, .source = FABCTX_PEER_ANY};
    /* Its send might otherwise wait for ever. */
    if (fcx_ep_transport(ep))
        fcx_ep_peer_failed(ep, record->peer, "a long message from it was lost");
    return false;
}

uint64_t fcx_match_new_data_tag(struct fabctx_ep *ep)
{
    return fcx_tag_for_layer(&fcx_ep_attrs(ep)->tags, ++fcx_match_of(ep)->last_data_tag);
}

/* Returns false without memory, and then nothing has changed. */
static bool start_transfer(struct fcx_match *match, struct fcx_message *message)
{
    static const struct fcx_op_hooks hooks = {.before_complete = transferred};
    struct fabctx_ep *ep = match->ep;
    struct fcx_record *record = message->receive;
    struct fcx_granted_receive *granted = fcx_ep_get_op_slot(ep, record);
    struct fcx_op op = {.code = FCX_OP_RECV,
                        .tag = fcx_match_new_data_tag(ep),
                        .buf = record->buf,
                        .len = fcx_min(message->len, record->len),
                        .urgent = true};
    int status = granted ? fcx_ep_get_mr(ep, record, &op, NULL) : -ENOMEM;
    if (status == -ENOMEM)
        return false;
    fcx_list_remove(&message->link);
    if (status) {
        fcx_ep_finish_refused(ep, record, status);
        queue_grant(message, 0, 0);
        return true;
    }
    *granted = (struct fcx_granted_receive){message->tag, op.len, message->len > record->len};
    fcx_ep_set_hooks(record, &hooks);
    match->receiving++;
    message->sender->receiving++;
    queue_grant(message, op.len, op.tag);
    fcx_ep_continue(ep, record, &op);
    if (fcx_phase(record) == FCX_READY)
        message->count = 0;
    return true;
}

/* Each peer may always have one, so that those which have stalled hold up no other. */
static bool may_start_transfer(const struct fcx_match_peer *peer)
{
    const struct fcx_match *match = peer->match;
    return !peer->receiving ||
           (peer->receiving < TRANSFERS_PER_PEER && match->receiving < match->max_receiving);
}

bool fcx_match_advance_receives(struct fcx_match_peer *peer)
{
    bool wrote = false;
    FCX_FOR_EACH (link, &peer->matched) {
        struct fcx_message *message = fcx_message_at(link);
        if (!is_for_mover(message) && !may_start_transfer(peer))
            break;
        if (!(is_for_mover(message) ? pass_to_mover : start_transfer)(peer->match, message)) {
            fcx_match_schedule(peer);
            break;
        }
    }
    FCX_FOR_EACH (link, &peer->answers) {
        struct fcx_message *message = fcx_message_at(link);
        uint64_t words[FCX_MOST_WORDS] = {message->id};
        if (message->answer == FCX_GRANT) {
            words[1] = message->count;
            words[2] = message->data_tag;
        }
        if (fcx_match_write(peer, message->answer, words, NULL, 0)) {
            fcx_match_schedule(peer);
            break;
        }
        wrote = peer->has_answered = true;
        fcx_list_remove(link);
        fcx_message_free(peer->match, message);
    }
    return wrote;
}
