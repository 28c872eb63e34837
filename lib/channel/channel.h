/* The inside of the channel layer. It owns the packs, which are batches of messages that travel as
 * one untagged message each, and a channel for each endpoint that it has exchanged any with.
 *
 *     to send:    spare -> open -> queued (no credit yet) -> at the provider -> spare
 *     to receive: unposted -> posted -> arrivals -> a channel's inbox -> unposted
 *
 * A channel belongs to one incarnation of the other endpoint, and each end has a token for it. The
 * first pack in each direction is a hello, which tells the token. session.c has the rest.
 *
 * Flow control counts in positions: a random start plus the costs of all packs so far, modulo 2^32.
 * A pack leaves only while `position - acknowledged` is below the receiver's window. Every header
 * acknowledges what its sender has handled, and a header alone is sent if no pack is due.
 *
 * Packs of one channel are handled in the order in which they were sent. A pack that must wait is
 * copied, so receive buffers are never all taken. docs/active-messages.md has the user's view. */
#ifndef FCX_CHANNEL_H
#define FCX_CHANNEL_H

#include "channel/matcher.h"
#include "channel/wire.h"

/* The most receive buffers that wait for a pack at a time. */
#define FCX_RECEIVES 32
/* Packs to send come in this many sizes, so that a few bytes do not hold a whole buffer. */
#define FCX_PACK_SIZES 3
/* What a pack has room for before its introduction. */
#define FCX_FULL_PACK (FCX_MAX_PACK - sizeof(struct fcx_introduction))

struct fcx_pack {
    struct fcx_link link;
    struct fabctx_req req;
    struct fcx_channels *channels;
    struct fabctx_mem *mem; /* where the provider demands one */
    size_t len, capacity;   /* `len` leaves out the introduction */
    bool has_messages;
    /* Packs to send. */
    uint8_t size_class;
    struct fcx_channel *channel; /* which is charged for it; NULL once its peer is gone */
    unsigned matcher_messages;
    bool is_lone;
    uint8_t lone_kind;
    struct fcx_link riders;
    /* Arrivals. */
    bool is_copy;
    /* How far the matcher has got, and whether it has passed a run that is not its own. */
    bool has_handlers;
    unsigned matched_count;
    size_t matched_offset;
    unsigned skipped; /* messages of the run at `offset` that have been handled */
    size_t offset;    /* of the first run that is not fully handled */
    uint64_t serial;  /* in the order of posting, which is the order of matching */
    struct fcx_pack_header header;
    struct fcx_introduction introduction;
    _Alignas(8) char bytes[];
};

/* All that passes between this endpoint and one other. It holds no buffer while it is idle. */
struct fcx_channel {
    struct fcx_channel_head head;
    struct fcx_run *run; /* the last of the open pack */
    struct fcx_pack *open;
    unsigned matcher_messages; /* in the runs before it */

    uint32_t peer;  /* FCX_NO_PEER while its endpoint is not added */
    uint32_t token; /* ours */
    uint32_t to;    /* `their_token`, or 0 while our packs need an introduction */
    bool steady;    /* lone messages may take the short cuts; see fcx_channel_update */

    /* Sending. */
    bool sends_singly;   /* its last round of sending had one message, so the next leaves at once */
    uint8_t their_flags; /* FCX_PACK_STATE, as the peer last stated it */
    bool ack_requested;  /* our last FCX_PACK_ACK_NOW is not answered yet */
    uint32_t ack_request_position;
    uint32_t position;             /* of the last pack sent */
    uint32_t acknowledged, window; /* as the peer last stated them */

    size_t held;     /* the bytes of packs that are open, queued or at the provider */
    unsigned unsent; /* how many of those packs have messages */
    struct fcx_link queued, at_provider;

    /* Receiving. */
    struct fcx_link inbox;     /* packs that are in order, and not yet handled */
    uint32_t arrived, handled; /* the positions of the last pack put in order, and handled */
    uint32_t uncredited;       /* the cost of the packs that came while it was no peer */
    uint32_t feeds; /* the token of a full channel on which its handlers have sent, or 0 */
    uint32_t handled_at_word; /* when a header was last owed because words acknowledge nothing */
    uint8_t our_flags;        /* of our last header */
    uint8_t throttle;         /* enum fcx_throttle, for our next one */
    bool paused;              /* its messages are not handled, since it takes no replies */
    bool owes_header;         /* the peer must get a header even if there is no message for it */

    /* session.c and arrival.c. */
    bool greeted, heard; /* our hello has left, and theirs has come */
    bool continues; /* our next hello is not the start: the other end must have the packs before it
                     */

    bool is_service;   /* one end has no rank or looked the other up, or it came by arrival */
    bool deciding;     /* the arrival callback is running */
    bool owes_probe;   /* one is due without any silence */
    bool owes_goodbye; /* the other end may know of the channel, and has not ended it */
    bool sending_ended, receiving_ended;
    bool fails_late;        /* the peer fails only after a grace period */
    uint8_t goodbye;        /* what a removal says */
    uint16_t source_port;   /* of the connection, if we have opened it to a service */
    uint32_t their_token;   /* 0 until their first hello */
    unsigned ticks;         /* on the list `timed` */
    unsigned silent_checks; /* since its last pack */
    uint32_t arrived_at_check;
    uint64_t incarnation;   /* theirs; 0 while only their port is known */
    uint64_t hello_serial;  /* a pack with a lower one is of an earlier start */
    const char *cause;      /* for which the peer fails once the inbox is handled, or NULL */
    struct fcx_pack *hello; /* theirs, kept for its address while the endpoint is not added */

    struct fcx_channel *next_in_bucket;
    struct fcx_link membership; /* `attached`, `unknown` or `removed` */
    struct fcx_link sending, receiving, feeding, timed;
    max_align_t matcher_state[];
};

struct fcx_handler {
    fabctx_am_handler *run;
    void *arg;
};

/* table.c. A token's low bits are its slot, so a header finds its channel with one comparison. */
struct fcx_channel_table {
    struct fcx_channel_slot {
        struct fcx_channel *by_token, *by_incarnation;
    } * slots;
    uint32_t mask, last_token;
    size_t count;
};

struct fcx_channels {
    struct fcx_channels_head head;
    struct fabctx_ep *ep;
    struct fcx_channel_table table;
    uint32_t window;      /* what each peer may have unacknowledged here */
    size_t max_payload;   /* 0 if the layer is there only for the matcher */
    size_t matcher_pack;  /* the length up to which the matcher fills a pack */
    size_t cap;           /* on the memory of all packs */
    size_t share;         /* of `outgoing`, which each peer may always have */
    size_t outgoing;      /* the sum of all channels' `held` */
    size_t unsent;        /* and of their `unsent` */
    size_t waiting;       /* the bytes of copied packs, and of channels that have no peer */
    bool recheck;         /* a handler has changed what the loop over a run takes for granted */
    bool recheck_unknown; /* one of `unknown` may be offered to the arrival callback now */

    bool lost_pack;    /* a receive has failed since the last tick, and nothing says whose it was */
    bool refused;      /* a call has given -EAGAIN, */
    bool has_new_room; /* and credit or memory has come since such a caller was last woken */
    struct fcx_channel *current; /* whose handler is running; NULL if it has removed its peer */
    struct fabctx_am_counters counters;

    /* Channels with something to send or to handle, with `feeds` set, and that count ticks. */
    struct fcx_link sending, receiving, feeding, timed;
    /* Each channel is on one of these, the oldest first. `unknown` are those with a `hello`. */
    struct fcx_link attached, unknown, removed;
    size_t removed_count;
    unsigned ticks;

    /* Packs, as in the diagram. The last two are ordered by serial. */
    struct fcx_link spare[FCX_PACK_SIZES], unposted, posted, arrivals;
    uint64_t last_serial, completed_serial, completed_by_tick;
    size_t receives; /* the buffers that there are */

    const struct fcx_matcher *matcher; /* or NULL */
    size_t matcher_state_size;
    uint64_t word_mask; /* 0 unless the transport carries a word beside a pack */
    size_t windows;     /* of all peers together */

    fabctx_peer_arrival *on_arrival;
    void *arrival_arg;
    struct fcx_channel *arriving; /* the one that is being added */

    struct fcx_handler handlers[FABCTX_AM_IDS];
};

#define FCX_LARGEST_WINDOW ((size_t)256 << 10)
#define FCX_SMALLEST_WINDOW ((size_t)4 << 10)

/* The cap is divided in sixteenths. */
enum {
    FCX_RECEIVE_PART = 2,  /* for receive buffers */
    FCX_WINDOW_PART = 4,   /* for all peers' windows together */
    FCX_SHARE_PART = 2,    /* for all peers' shares together */
    FCX_WAITING_LIMIT = 6, /* of `waiting`; past it, channels that have no peer are evicted */
    FCX_SPARE_LIMIT = 9,   /* of all memory; past it, no spare pack is kept */
    /* Thresholds of `outgoing`. They concern only a channel that holds more than its share. */
    FCX_ACCEPT_LIMIT = 4,  /* from here, sends on it outside callbacks give -EAGAIN */
    FCX_BUSY_LIMIT = 5,    /* peers whose handlers send on it are told to start nothing new */
    FCX_PAUSE_LIMIT = 6,   /* its own messages are not handled */
    FCX_OUTGOING_LIMIT = 8 /* it does not even get a first pack */
};

static inline size_t fcx_part(const struct fcx_channels *channels, unsigned sixteenths)
{
    return channels->cap / 16 * sixteenths;
}

static inline bool fcx_past(const struct fcx_channels *channels, unsigned limit)
{
    return channels->outgoing >= fcx_part(channels, limit);
}

static inline bool fcx_overdraws(const struct fcx_channels *channels,
                                 const struct fcx_channel *channel, unsigned limit)
{
    return channel->held > channels->share && fcx_past(channels, limit);
}

static inline struct fcx_channels *fcx_channels_of(const struct fabctx_ep *ep)
{
    return (struct fcx_channels *)fcx_ep_layer(ep, FCX_CHANNEL_SLOT);
}

static inline struct fcx_channels *fcx_channels_at(struct fcx_layer *layer)
{
    return (struct fcx_channels *)layer;
}

static inline struct fcx_pack *fcx_pack_at(struct fcx_link *link)
{
    return fabctx_container_of(link, struct fcx_pack, link);
}

#define FCX_CHANNEL_AT(link, field) fabctx_container_of(link, struct fcx_channel, field)

/* After any change to a field that it reads. */
static inline void fcx_channel_update(struct fcx_channel *channel)
{
    channel->steady =
        channel->peer != FCX_NO_PEER && channel->to && channel->greeted && channel->heard &&
        !(channel->their_flags | channel->our_flags | channel->throttle) && !channel->sending_ended;
}

static inline bool fcx_has_credit(const struct fcx_channel *channel)
{
    return channel->position - channel->acknowledged < channel->window;
}

FCX_INLINE void fcx_take_credit(struct fcx_channel *channel, const struct fcx_pack_header *header)
{
    channel->window = header->window * FCX_WINDOW_UNIT;
    /* Positions wrap round, so they are compared as distances from a known one. */
    if (header->ack - channel->acknowledged <= channel->position - channel->acknowledged)
        channel->acknowledged = header->ack;
    if (channel->ack_requested && channel->position - channel->acknowledged <=
                                      channel->position - channel->ack_request_position)
        channel->ack_requested = false;
}

/* Those in the open pack. */
static inline unsigned fcx_matcher_messages(const struct fcx_channel *channel)
{
    bool in_run = channel->run && channel->head.run_id >= FCX_MATCHER_RUNS;
    return channel->matcher_messages + (in_run ? channel->head.run_count : 0);
}

/* Whether a long or synchronous message is under way, in either direction. */
static inline bool fcx_matcher_is_busy(const struct fcx_channels *channels,
                                       const struct fcx_channel *channel)
{
    return channels->matcher && channels->matcher->is_busy(channel->head.match);
}

/* After anything that gives the layer's `progress` work. */
static inline void fcx_ask_for_progress(const struct fcx_channels *channels)
{
    fcx_ep_ask_for_progress(channels->ep, FCX_WORK_SOON);
}

static inline void fcx_channel_wake(struct fcx_channels *channels, struct fcx_channel *channel)
{
    if (channel->peer == FCX_NO_PEER)
        return;
    fcx_list_append_once(&channels->sending, &channel->sending);
    fcx_ask_for_progress(channels);
}

/* Its inbox is to be handled, or its peer to be failed. */
static inline void fcx_channel_schedule(struct fcx_channels *channels, struct fcx_channel *channel)
{
    fcx_list_append_once(&channels->receiving, &channel->receiving);
    fcx_ask_for_progress(channels);
}

static inline void fcx_recheck_unknown(struct fcx_channels *channels)
{
    channels->recheck_unknown = channels->on_arrival && !fcx_list_empty(&channels->unknown);
    fcx_ask_for_progress(channels);
}

static inline void fcx_owe_header(struct fcx_channels *channels, struct fcx_channel *channel)
{
    channel->owes_header = true;
    fcx_channel_wake(channels, channel);
}

/* ---- packs.c ---- */

/* Each of these gives NULL, described, on failure. */
struct fcx_pack *fcx_pack_new(struct fcx_channels *channels, size_t capacity,
                              const struct fabctx_req_ops *ops);
/* Of an arrival, which it leaves alone. */
struct fcx_pack *fcx_pack_copy(struct fcx_channels *channels, const struct fcx_pack *pack);
/* A pack to send with room for `len` bytes and an introduction, charged to the channel. */
struct fcx_pack *fcx_pack_take(struct fcx_channels *channels, struct fcx_channel *channel,
                               size_t len, bool has_messages);
/* The memory that this would be charged. */
size_t fcx_pack_footprint_for(size_t len);
void fcx_pack_uncharge(struct fcx_channels *channels, struct fcx_pack *pack);
/* These two end the use of a pack to send, and of an arrival. */
void fcx_pack_recycle(struct fcx_channels *channels, struct fcx_pack *pack);
void fcx_pack_release(struct fcx_channels *channels, struct fcx_pack *pack);
void fcx_pack_free(struct fcx_pack *pack);
void fcx_packs_free(struct fcx_link *list);
/* Counts memory that is not a pack's as waiting. `bytes` may be negative. */
void fcx_count_waiting(struct fcx_channels *channels, ptrdiff_t bytes);

/* ---- table.c ---- */

int fcx_table_init(struct fcx_channel_table *table, uint32_t first_token);
void fcx_table_destroy(struct fcx_channel_table *table);
/* Gives the channel its token. */
int fcx_table_insert(struct fcx_channel_table *table, struct fcx_channel *channel);
void fcx_table_remove(struct fcx_channel_table *table, struct fcx_channel *channel);
void fcx_table_set_incarnation(struct fcx_channel_table *table, struct fcx_channel *channel,
                               uint64_t incarnation);
/* The first channel of this incarnation, or the next one after `after`; NULL after the last. */
struct fcx_channel *fcx_table_next(const struct fcx_channel_table *table, uint64_t incarnation,
                                   const struct fcx_channel *after);

static inline struct fcx_channel *fcx_table_find(const struct fcx_channel_table *table,
                                                 uint32_t token)
{
    struct fcx_channel *channel = table->slots[token & table->mask].by_token;
    return fcx_likely(channel) && fcx_likely(channel->token == token) ? channel : NULL;
}

/* ---- fill.c ---- */

/* Gives -EAGAIN with this text, and has a wait end when there may be room. */
int fcx_refuse_send(struct fcx_channels *channels, const char *text);
/* For messages of `len` bytes. If it takes a new pack, that has at least `least_room`. Only a
 * user's active message can be refused. */
int fcx_begin_run(struct fcx_channels *channels, struct fcx_channel *channel, unsigned id,
                  size_t len, size_t least_room);
void fcx_end_run(struct fcx_channel *channel);

/* ---- matcher.c ---- */

void fcx_finish_riders(struct fcx_channels *channels, struct fcx_link *riders, int status);
/* Gives the matcher its messages of a pack that is next on the channel. After -ENOMEM it can be
 * called again. The other errors are those of the matcher's `take`. */
int fcx_pass_to_matcher(struct fcx_channels *channels, struct fcx_channel *channel,
                        struct fcx_pack *pack);

/* ---- send.c ---- */

extern const struct fabctx_req_ops fcx_sent_pack_ops;
/* Takes the pack, which is on no list, unless it gives -ENOMEM. Then nothing has changed. */
int fcx_transmit(struct fcx_channels *channels, struct fcx_channel *channel, struct fcx_pack *pack,
                 enum fcx_pack_kind kind);
void fcx_send_due(struct fcx_channels *channels);
/* Queues the open pack, and sends what credit allows. */
void fcx_send_open_pack(struct fcx_channels *channels, struct fcx_channel *channel);
/* Sends a pack of a kind that carries our address. */
int fcx_send_address(struct fcx_channels *channels, struct fcx_channel *channel,
                     enum fcx_pack_kind kind);
/* Says goodbye to the channel's peer, if it has to be told. */
void fcx_send_goodbye(struct fcx_channels *channels, struct fcx_channel *channel,
                      enum fcx_goodbye goodbye);
/* Answers a pack that carries an address, with no need for a channel. */
void fcx_send_refusal(struct fcx_channels *channels, const struct fcx_pack *pack,
                      enum fcx_goodbye goodbye);
void fcx_drop_outgoing(struct fcx_channels *channels, struct fcx_channel *channel);

/* ---- buffers.c ---- */

/* Makes sure that enough buffers are free for a pack, though senders may hold some up. */
int fcx_provide_receives(struct fcx_channels *channels);
void fcx_post_receives(struct fcx_channels *channels);

/* ---- receive.c ---- */

/* Checks the `len` bytes that a pack has received, and adds it to the arrivals. `word` is the one
 * that came with it, or 0. */
void fcx_arrive(struct fcx_channels *channels, struct fcx_pack *pack, size_t len, uint64_t word);
/* Puts arrivals in order, offers unknown senders, and runs handlers. */
void fcx_receive_due(struct fcx_channels *channels);
/* A pack that has to wait is replaced in its list by a copy, since the pack that it waits for may
 * need the receive buffer. Without memory it stays. Returns the one that is in the list. */
struct fcx_pack *fcx_free_receive_buffer(struct fcx_channels *channels, struct fcx_pack *pack);
/* `fault` continues "a pack was dropped because ". */
void fcx_report_malformed(struct fcx_channels *channels, const char *fault, bool from_peer);

/* ---- handle.c ---- */

void fcx_handle_due(struct fcx_channels *channels);

/* Runs a user's handler for up to `count` messages, and returns how many; at least one. */
FCX_INLINE unsigned fcx_run_handler(struct fcx_channels *channels, const struct fcx_handler *slot,
                                    uint32_t peer, const char *payload, size_t len, unsigned count,
                                    bool threads)
{
    struct fcx_dispatcher *d = fcx_ep_core(channels->ep);
    size_t stride = fcx_stride(len);
    unsigned done = 0;
    do {
        struct fcx_handler handler = *slot;
        if (threads)
            fcx_unlock(d);
        handler.run(handler.arg, peer, payload, len);
        if (threads)
            fcx_lock(d);
        channels->counters.handled++;
        payload += stride;
    } while (++done < count && !channels->recheck);
    fcx_count_other_callbacks(d, done);
    return done;
}

/* ---- session.c ---- */

/* A channel that has no peer. NULL, described, without memory. */
struct fcx_channel *fcx_channel_new(struct fcx_channels *channels, uint64_t incarnation);
void fcx_channel_free(struct fcx_channels *channels, struct fcx_channel *channel);
/* For a peer that has none yet. NULL, described, without memory. */
struct fcx_channel *fcx_channel_open(struct fcx_channels *channels, uint32_t peer);
/* The newest channel of this incarnation that has no peer, or NULL. */
struct fcx_channel *fcx_channel_find_detached(const struct fcx_channels *channels,
                                              uint64_t incarnation);
/* Nothing more is sent, and the peer fails for `cause` once its inbox is handled. */
void fcx_channel_fail(struct fcx_channels *channels, struct fcx_channel *channel,
                      const char *cause);
/* The same, and no further pack is taken. */
void fcx_channel_end(struct fcx_channels *channels, struct fcx_channel *channel, const char *cause);
/* The other end has forgotten what we have sent, so the next pack must be a hello. */
void fcx_channel_restart(struct fcx_channels *channels, struct fcx_channel *channel);
/* The other end has said hello, and is a peer that we want. */
void fcx_channel_welcome(struct fcx_channels *channels, struct fcx_channel *channel,
                         uint32_t alias);
/* It may free the channel. */
extern const char *const fcx_goodbye_causes[FCX_GOODBYES];
void fcx_channel_take_goodbye(struct fcx_channels *channels, struct fcx_channel *channel,
                              unsigned goodbye, uint32_t ack);
/* `act` may free the channel. */
void fcx_for_all_channels(struct fcx_channels *channels,
                          void (*act)(struct fcx_channels *, struct fcx_channel *));
/* The layer's hooks. */
int fcx_session_meet(struct fcx_layer *layer, uint32_t peer, const struct fcx_address *address,
                     enum fcx_peer_origin origin);
int fcx_session_introduce(struct fcx_layer *layer, uint32_t peer);
void fcx_session_before_removal(struct fcx_layer *layer, uint32_t peer);
void fcx_session_peer_gone(struct fcx_layer *layer, uint32_t peer);
void fcx_session_depart(struct fcx_layer *layer);
void fcx_session_transport_closed(struct fcx_layer *layer);
void fcx_session_tick(struct fcx_channels *channels);

static inline struct fcx_channel *fcx_channel_of(struct fcx_channels *channels, uint32_t peer)
{
    struct fcx_channel *channel = fcx_ep_peer_slot(channels->ep, peer, FCX_CHANNEL_SLOT);
    return fcx_likely(channel) ? channel : fcx_channel_open(channels, peer);
}

/* ---- hello.c ---- */

/* Decodes the address that a pack carries. */
int fcx_pack_address(const struct fcx_pack *pack, struct fcx_address *address);
/* Starts the other end's packs at a hello or a knock. `*taken` is the one that it belongs to, or
 * NULL to find or make one. It gives -ENOMEM to try again later, and else leaves `*taken` NULL if
 * the pack is to be dropped. */
int fcx_take_hello(struct fcx_channels *channels, const struct fcx_pack *pack,
                   struct fcx_channel **taken);

/* ---- arrival.c ---- */

/* Runs the arrival callback for the unknown senders that can be added. */
void fcx_offer_unknown(struct fcx_channels *channels);
/* Frees a channel that has no peer, and tells its sender why. */
void fcx_turn_away(struct fcx_channels *channels, struct fcx_channel *channel,
                   enum fcx_goodbye goodbye);
/* Frees channels that have no peer, the oldest first, while they hold too much. */
void fcx_evict(struct fcx_channels *channels);

#endif
