/* The channel, as the layer that matches tags sees it.
 *
 * The matcher's messages share packs, order and credit with active messages. They are handed over
 * as soon as their pack is in order, even if the sender is no peer or its active messages must
 * wait. These functions expect the lock to be held, and only `deliver` runs a callback. */
#ifndef FCX_CHANNEL_MATCHER_H
#define FCX_CHANNEL_MATCHER_H

#include "channel/layer.h"

#include <string.h>

/* The run of a matcher's messages has this id plus their kind, which is below FCX_MATCHER_KINDS. */
#define FCX_MATCHER_RUNS 0x8000u
#define FCX_MATCHER_KINDS 0x80u
/* The longest message, with the matcher's own header. */
#define FCX_MATCHER_MESSAGE_MAX 15392
/* A receiver may keep each message in this many bytes more than it has, and so each takes that much
 * more of the window. */
#define FCX_MATCHER_OVERHEAD 192

/* What a receiver that keeps too much asks of a sender. Every header of a pack states it. */
enum fcx_throttle {
    FCX_THROTTLE_ANNOUNCE = 64, /* send no payload before it has matched */
    FCX_THROTTLE_STOP = 128     /* start no further message */
};

struct fcx_channel;
struct fcx_match_peer;

/* Each channel begins with this, so that a message can be added to its open pack inline. */
struct fcx_channel_head {
    char *cursor, *end; /* the free space; both are NULL if no pack is open */
    size_t run_len, run_stride;
    unsigned run_id, run_count;
    uint32_t lone_round;          /* in which a message last left at once */
    struct fcx_link riders;       /* see fcx_channel_add_rider */
    struct fcx_match_peer *match; /* the matcher's state, which lasts as long as the channel */
};

/* And the layer begins with this. */
struct fcx_channels_head {
    struct fcx_layer layer;
    uint32_t round; /* counts its turns of progress */
};

struct fcx_matcher {
    size_t state_size;
    void (*open)(struct fabctx_ep *, struct fcx_match_peer *, struct fcx_channel *);
    /* The channel has become this peer's, or with FCX_NO_PEER has lost its peer and goes on. */
    void (*set_peer)(struct fcx_match_peer *, uint32_t peer);
    /* Takes up to `count` messages of `len` bytes, `stride` apart. It gives how many, which is 0
     * without memory. It gives -EBADMSG for a malformed one, -ECONNRESET for one that is lost, and
     * -ENOSPC if it has no room for a sender that is no peer. */
    int (*take)(struct fcx_match_peer *, unsigned kind, const char *bytes, size_t len,
                size_t stride, unsigned count);
    /* In place of `take` for one message of kind 0, where a callback may run. It gives false,
     * having done nothing, unless it can complete a receive at once. */
    bool (*deliver)(struct fcx_match_peer *, const char *bytes, size_t len);
    /* Whether this end waits for the other, or owes it an answer. */
    bool (*is_busy)(const struct fcx_match_peer *);
    /* Whether it keeps messages that are of use only while their sender remembers them. */
    bool (*keeps_announcements)(const struct fcx_match_peer *);
    bool (*keeps_messages)(const struct fcx_match_peer *);
    /* Nothing will be answered any more, in either direction. It may be called again. */
    void (*end)(struct fcx_match_peer *);
    void (*close)(struct fcx_match_peer *);
};

/* Comes before any peer is added. All peers' windows together stay within `windows` bytes. It gives
 * the length of the longest message that the matcher may send. */
size_t fcx_channel_set_matcher(struct fabctx_ep *ep, const struct fcx_matcher *matcher,
                               size_t windows);
/* For its `destroy`: closes the state of every channel. */
void fcx_channel_drop_matcher(struct fabctx_ep *ep);

/* NULL if the peer has none yet. */
static inline struct fcx_channel_head *fcx_channel_find(const struct fabctx_ep *ep,
                                                        fabctx_peer peer)
{
    return fcx_ep_peer_slot(ep, peer, FCX_CHANNEL_SLOT);
}

/* Makes the channel if need be, and begins to connect. NULL, described, without memory. */
struct fcx_channel_head *fcx_channel_connect(struct fabctx_ep *ep, uint32_t peer);

/* Whether a message of `len` bytes would leave with no wait for the peer or the provider. */
bool fcx_channel_has_room(struct fabctx_ep *ep, struct fcx_channel *channel, size_t len);
/* Gives the place of a message in the open pack; NULL, described, without memory. */
char *fcx_channel_append(struct fabctx_ep *ep, struct fcx_channel *channel, unsigned kind,
                         size_t len);
/* Sends the open pack now, and not at the next progress. */
void fcx_channel_send_open(struct fabctx_ep *ep, struct fcx_channel *channel);

enum fcx_lone_result {
    FCX_LONE_REFUSED,
    FCX_LONE_LEFT,
    FCX_LONE_LEAVING /* the provider has its pack, which fcx_channel_add_lone_rider can wait for */
};

/* In place of the last three, where that can be done. The message is `first`, and then the bytes.
 */
enum fcx_lone_result fcx_channel_send_lone(struct fabctx_ep *ep, struct fcx_channel *channel,
                                           unsigned kind, uint64_t first, const void *bytes,
                                           size_t len);
void fcx_channel_add_lone_rider(struct fabctx_ep *ep, struct fcx_record *record);

/* Whether a removal of its peer would now drop packs. */
bool fcx_channel_is_behind(const struct fabctx_ep *ep, const struct fcx_channel *channel);

/* Whether a sender that has never been added has filled its window, and so must wait. */
bool fcx_channel_holds_back(const struct fabctx_ep *ep, const struct fcx_channel *channel);

void fcx_channel_throttle(struct fabctx_ep *ep, struct fcx_channel *channel, unsigned throttle);
/* What the peer has asked of us. */
unsigned fcx_channel_throttled(const struct fcx_channel *channel);

/* Whether nothing has left at once on the channel since the last progress. */
FCX_INLINE bool fcx_is_first_of_round(const struct fabctx_ep *ep,
                                      const struct fcx_channel_head *head)
{
    return head->lone_round !=
           ((const struct fcx_channels_head *)fcx_ep_layer(ep, FCX_CHANNEL_SLOT))->round;
}

FCX_INLINE bool fcx_continues_run(const struct fcx_channel_head *head, unsigned id, size_t len)
{
    return fcx_likely(id == head->run_id) && fcx_likely(len == head->run_len) &&
           fcx_likely((uintptr_t)head->cursor + head->run_stride <= (uintptr_t)head->end);
}

/* Gives the place of a message that continues the run. */
FCX_INLINE char *fcx_extend_run(struct fcx_channel_head *head)
{
    char *place = head->cursor;
    head->cursor = place + head->run_stride;
    head->run_count++;
    return place;
}

/* The padding would otherwise carry what the buffer held before. */
FCX_INLINE void fcx_clear_padding(char *place, size_t stride)
{
    memset(place + stride - sizeof(uint64_t), 0, sizeof(uint64_t));
}

/* The commonest length needs no call. */
FCX_INLINE void fcx_copy_payload(void *to, const void *from, size_t len)
{
    if (fcx_likely(len == sizeof(uint64_t)))
        memcpy(to, from, sizeof(uint64_t));
    else if (len)
        memcpy(to, from, len);
}

/* No later message continues the run, and so none passes fcx_channel_has_room by. */
static inline void fcx_break_run(struct fcx_channel_head *head)
{
    head->run_len = SIZE_MAX;
}

/* A rider is a held record whose message is in the open pack. The channel finishes it when the pack
 * has left or is lost, and links it through the start of its `context`. */
FCX_INLINE void fcx_channel_add_rider(struct fcx_channel_head *head, struct fcx_record *record)
{
    fcx_list_append(&head->riders, (struct fcx_link *)&record->context);
}

#endif
