/* The memory of messages that wait for a receive, and the throttles that bound it.
 *
 * A throttle is a flag in the channel's headers. A sender learns of it at the latest with its next
 * credit, so what can still come is bounded by the channel's window. */
#include "match/match.h"

#include <stdlib.h>

#define SPARES_MAX 1024
/* A sender that holds no more than its share of an eighth of a limit is never throttled. */
#define SHARE_DIVISOR 8

_Static_assert(sizeof(struct fcx_message) + FCX_MESSAGE_STEP < FCX_MATCHER_OVERHEAD,
               "the rest is for the allocator and the indexes");

static size_t size_class_of(size_t room)
{
    return (room + FCX_MESSAGE_STEP - 1) / FCX_MESSAGE_STEP;
}

static size_t room_of(const struct fcx_message *message)
{
    return message->has_payload ? message->len : 0;
}

static size_t charge_of(const struct fcx_message *message)
{
    return message->has_payload ? FCX_MATCHER_OVERHEAD + message->len : 0;
}

/* The last quarter of the cap is for the shares and the windows. */
static bool memory_is_short(const struct fcx_match *match)
{
    return match->memory >= match->memory_cap / 4 * 3;
}

static unsigned throttle_for(const struct fcx_match_peer *sender)
{
    const struct fcx_match *match = sender->match;
    size_t peers = fcx_ep_peers(match->ep)->count, shares = SHARE_DIVISOR * (peers ? peers : 1);
    bool announces = memory_is_short(match) && sender->memory > match->memory_cap / shares;
    bool stops = match->announcements >= match->max_announcements &&
                 sender->announcements > match->max_announcements / shares;
    return (announces ? FCX_THROTTLE_ANNOUNCE : 0) | (stops ? FCX_THROTTLE_STOP : 0);
}

static void review_throttle(struct fcx_match_peer *sender)
{
    unsigned throttle = throttle_for(sender);
    if (throttle == sender->throttle)
        return;
    sender->throttle = throttle;
    if (sender->id != FCX_NO_PEER)
        fcx_ep_log_peer(sender->match->ep, FABCTX_LOG_DEBUG, sender->id,
                        throttle ? "is held back by " : "is no longer held back",
                        throttle & FCX_THROTTLE_STOP ? "the limit `announcements`"
                        : throttle                   ? "the limit `unexpected_memory`"
                                                     : "");
    fcx_list_detach(&sender->throttled);
    if (throttle)
        fcx_list_append(&sender->match->throttled, &sender->throttled);
    fcx_channel_throttle(sender->match->ep, sender->channel, throttle);
}

void fcx_match_review_throttles(struct fcx_match *match)
{
    FCX_FOR_EACH (link, &match->throttled)
        review_throttle(fabctx_container_of(link, struct fcx_match_peer, throttled));
}

bool fcx_match_must_evict(const struct fcx_match_peer *sender)
{
    const struct fcx_match *match = sender->match;
    return sender->id == FCX_NO_PEER && sender->messages &&
           (match->memory >= match->memory_cap ||
            match->announcements >= 2 * match->max_announcements);
}

static struct fcx_message *allocate(struct fcx_match *match, size_t size_class)
{
    size_t size = sizeof(struct fcx_message) + size_class * FCX_MESSAGE_STEP;
    if (size_class >= FCX_MESSAGE_SIZES || fcx_list_empty(&match->spare[size_class]))
        return malloc(size);
    struct fcx_message *message = fcx_message_at(match->spare[size_class].prev);
    fcx_list_remove(&message->link);
    match->spare_count--;
    FCX_UNPOISON(message, size);
    return message;
}

struct fcx_message *fcx_message_new(struct fcx_match_peer *sender, uint64_t tag, size_t len,
                                    uint64_t id, bool has_payload)
{
    struct fcx_match *match = sender->match;
    struct fcx_message *message = allocate(match, size_class_of(has_payload ? len : 0));
    if (!message)
        return NULL;
    message->sender = sender;
    message->tag = tag;
    message->id = id;
    message->len = len;
    message->stored = 0;
    message->has_payload = has_payload;
    message->indirect = false;
    sender->messages++;
    sender->memory += charge_of(message);
    sender->announcements += id != 0;
    match->messages++;
    match->memory += charge_of(message);
    match->announcements += id != 0;
    if (match->memory > match->peak_memory)
        match->peak_memory = match->memory;
    if (fcx_unlikely(memory_is_short(match) || match->announcements >= match->max_announcements))
        review_throttle(sender);
    return message;
}

void fcx_message_disown(struct fcx_message *message)
{
    struct fcx_match_peer *sender = message->sender;
    sender->messages--;
    sender->memory -= charge_of(message);
    sender->announcements -= message->id != 0;
    message->sender = NULL;
}

void fcx_message_free(struct fcx_match *match, struct fcx_message *message)
{
    size_t size_class = size_class_of(room_of(message));
    if (message->sender)
        fcx_message_disown(message);
    match->messages--;
    match->memory -= charge_of(message);
    match->announcements -= message->id != 0;
    if (fcx_unlikely(!fcx_list_empty(&match->throttled)))
        fcx_ep_ask_for_progress(match->ep, FCX_WORK_SOON);
    if (size_class >= FCX_MESSAGE_SIZES || match->spare_count == SPARES_MAX) {
        free(message);
        return;
    }
    match->spare_count++;
    fcx_list_append(&match->spare[size_class], &message->link);
    FCX_POISON(&message->link + 1,
               sizeof(*message) - sizeof(message->link) + size_class * FCX_MESSAGE_STEP);
}

void fcx_match_free_spares(struct fcx_match *match)
{
    for (size_t i = 0; i < FCX_MESSAGE_SIZES; i++)
        FCX_FOR_EACH (link, &match->spare[i])
            free(fcx_message_at(link));
}
