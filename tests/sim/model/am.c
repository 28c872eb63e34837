/* Active messages: each is handled once, whole, in order for its peer, and within the cap. */
#include "model/model.h"

#include <string.h>

/* A message that is too short to hold its id is recognised by a handler of its own. */
#define SHARED_HANDLERS 2

/* A peer is paused only when so many packs wait for it. */
#define PACKS_BEFORE_PAUSE 2
/* The longest replies to so many take twice the least cap. */
#define MANY_REQUESTS 64

static size_t draw_length(const struct node *node)
{
    size_t limit = (size_t)SIM_PICK(3, 8, 8, 64, 2000, (int64_t)node->info.max_am);
    return sim_one_in(2) ? limit : sim_below(limit + 1);
}

struct fabctx_am_counters am_counters(const struct node *node)
{
    struct fabctx_am_counters counters = {.size = sizeof(counters)};
    SIM_CHECK(fabctx_ep_am_counters(node->ep, &counters) == 0, "the counters cannot be read");
    return counters;
}

/* One that no message on its way to the node has, or FABCTX_AM_IDS. */
static unsigned unused_handler(const struct node *node)
{
    bool used[FABCTX_AM_IDS] = {0};
    FCX_FOR_EACH (link, &node->active)
        used[ITEM_AT(link, struct message)->tag] = true;
    unsigned id = FABCTX_AM_IDS - 1;
    while (id >= SHARED_HANDLERS && used[id])
        id--;
    return id >= SHARED_HANDLERS ? id : FABCTX_AM_IDS;
}

/* A send from a callback is taken even past the share of the cap that sends have. Only replies are
 * then held back, by pausing the peer that asks for them. */
static void allow_excess_pack(struct peer *peer, bool is_reply)
{
    if (!is_reply || limit_replies_past_cap(peer) || peer->excess_replies++ < PACKS_BEFORE_PAUSE)
        peer->node->am_allowance += PACK_FOOTPRINT;
}

static bool send_message(struct peer *peer, size_t len, enum reply reply, bool is_reply)
{
    struct node *node = peer->node;
    unsigned handler = len < ID_SIZE ? unused_handler(peer->target) : sim_one_in(8);
    if (handler == FABCTX_AM_IDS)
        return true;
    struct message *message = message_create(peer, MESSAGE_ACTIVE, handler, len);
    message->reply = reply;
    uint64_t faults = node->process->faults, memory = am_counters(node).memory;
    int status = fabctx_am_send(node->ep, peer->id, handler, payload_of(message->serial, len), len);
    SIM_LOG("active message %" PRIu64 ", peer p%u, %zu bytes: %d", message->serial,
            peer->target->process->index, len, status);
    bool full = status == -EAGAIN && !sim_self->in_callback;
    check_post(node, peer, faults, full ? 0 : status);
    if (full)
        SIM_REACHED("an active message is refused for lack of room");
    if (status)
        message_free(message);
    node->am_sent += !status;

    if (sim_self->in_callback && memory > node->am_cap / 2 && am_counters(node).memory > memory)
        allow_excess_pack(peer, is_reply);
    return !full;
}

bool am_send(struct peer *peer, size_t len, enum reply reply)
{
    return send_message(peer, len, reply, false);
}

static struct message *identify(const struct node *node, unsigned handler, const void *payload,
                                size_t len)
{
    FCX_FOR_EACH (link, &node->active) {
        struct message *message = ITEM_AT(link, struct message);
        if (message->tag == handler && message->len == len &&
            (len < ID_SIZE || (uint32_t)message->serial == payload_id(payload)) &&
            memcmp(payload, payload_of(message->serial, len), len) == 0)
            return message;
    }
    SIM_FAIL(
        "an active message of %zu bytes was never sent, is damaged, is late, or is handled twice",
        len);
}

/* Earlier messages of the same peer can no longer come, and only a removal here may have dropped
 * them. */
static void check_no_hole(struct node *node, const struct message *message)
{
    FCX_FOR_EACH (link, &node->active) {
        struct message *earlier = ITEM_AT(link, struct message);
        if (earlier == message)
            return;
        if (earlier->peer != message->peer)
            continue;
        SIM_CHECK(earlier->excused,
                  "active message %" PRIu64 " is handled, and %" PRIu64 " before it is not",
                  message->serial, earlier->serial);
        message_free(earlier);
    }
}

static void handle(void *handler, fabctx_peer source, const void *payload, size_t len)
{
    struct node *node = callback_begin();
    struct message *message = identify(node, (unsigned)(uintptr_t)handler, payload, len);
    SIM_LOG("handle active message %" PRIu64, message->serial);
    SIM_CHECK((uintptr_t)payload % sizeof(uint64_t) == 0, "a payload is not aligned");
    SIM_REACHED("an active message is handled");
    peer_check_source(node, message, source);
    check_no_hole(node, message);

    struct peer *back = peer_of_id(node, source);
    uint64_t serial = message->serial;
    enum reply reply = !node->closer || node->closer == sim_self ? message->reply : REPLY_NONE;
    message_free(message);
    if (reply) {
        SIM_REACHED("a handler replies");
        send_message(back, reply == REPLY_LONGEST ? node->info.max_am : draw_length(node),
                     REPLY_NONE, true);
    }
    act_in_callback(node);
    SIM_CHECK(memcmp(payload, payload_of(serial, len), len) == 0,
              "a payload changes in its handler");
    callback_end();
    node->am_handled++;
}

void am_listen(struct node *node)
{
    for (uintptr_t id = 0; id < FABCTX_AM_IDS; id++)
        SIM_CHECK(fabctx_am_handle(node->ep, (unsigned)id, handle, (void *)id) == 0,
                  "a handler cannot be set");
}

void am_check_counters(struct node *node)
{
    struct fabctx_am_counters counters = am_counters(node);
    SIM_CHECK(counters.sent == node->am_sent && counters.handled == node->am_handled &&
                  !counters.unhandled && !counters.malformed && counters.dropped <= counters.sent,
              "the counters of active messages are wrong");
    SIM_CHECK(counters.peak_memory <= node->am_cap + node->am_allowance,
              "active messages have taken %" PRIu64 " bytes, with a cap of %zu",
              counters.peak_memory, node->am_cap);
    if (counters.peak_memory > node->am_cap / 2)
        SIM_REACHED("active messages take over half of their cap");
}

static enum reply draw_reply(void)
{
    return sim_chance(world.reply_rate) ? REPLY_ANY : REPLY_NONE;
}

void act_am_send(struct node *node)
{
    struct peer *peer = peer_random(node);
    size_t len = draw_length(node);
    if (peer)
        am_send(peer, len, draw_reply());
}

/* Either many messages in few packs, or a pack for each, which uses credit up. */
void act_am_flood(struct node *node)
{
    struct peer *peer = peer_random(node);
    size_t len = draw_length(node);
    bool separate = sim_one_in(2);
    enum reply reply = draw_reply();
    for (size_t left = sim_below(40); peer && left && am_send(peer, len, reply); left--)
        if (separate)
            act_am_flush(node);
}

/* The requests share a pack, so only a pause keeps their replies within the cap. */
void act_am_ask_much(struct node *node)
{
    struct peer *peer = peer_random(node);
    for (int i = 0; peer && i < MANY_REQUESTS && am_send(peer, ID_SIZE, REPLY_LONGEST); i++)
        continue;
}

void act_am_flush(struct node *node)
{
    SIM_CHECK(fabctx_am_flush(node->ep) == 0, "a flush of active messages fails");
}
