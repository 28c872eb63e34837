/* Filling packs with messages, and the public calls of active messages. */
#include "channel/channel.h"

#include "core/error.h"
#include "core/options.h"

#include <inttypes.h>
#include <string.h>

/* The longest message that can leave at once. It is put together on the stack. */
#define LONE_MAX (FCX_UNTAGGED_INJECT_MAX - sizeof(struct fcx_pack_header))
/* What a pack has room for before its introduction. */
#define FULL_PACK (FCX_MAX_PACK - sizeof(struct fcx_introduction))

static bool must_refuse(const struct fcx_channels *channels, const struct fcx_channel *channel,
                        size_t len)
{
    if (!fcx_list_empty(&channel->queued) || channel->their_flags & FCX_PACK_BUSY)
        return true;
    return fcx_past(channels, channel->unsent ? FCX_ACCEPT_LIMIT : FCX_OUTGOING_LIMIT) &&
           channel->held + fcx_pack_footprint_for(len) > channels->share;
}

static int refuse(struct fcx_channels *channels, const char *text)
{
    fcx_describe_fixed(text);
    channels->refused = true;
    fcx_ask_for_progress(channels);
    return -EAGAIN;
}

/* A handler's send is never refused, so the peer whose messages cause them is slowed instead. */
static void slow_cause(struct fcx_channels *channels, const struct fcx_channel *channel)
{
    struct fcx_channel *cause = channels->current;
    channels->recheck = true;
    if (!cause || cause == channel || cause->feeds || !fcx_in_callback(fcx_ep_core(channels->ep)))
        return;
    cause->feeds = channel->token;
    fcx_list_append_once(&channels->feeding, &cause->feeding);
    fcx_owe_header(channels, cause);
}

/* Replaces the open pack by a larger one, or by a new one once it is full. */
static FCX_OUT_OF_LINE int make_room(struct fcx_channels *channels, struct fcx_channel *channel,
                                     size_t room, bool control)
{
    bool may_refuse = !control && !fcx_in_callback(fcx_ep_core(channels->ep));
    /* The memory may be taken by open packs that are nearly empty, and sending those frees it. */
    if (fcx_past(channels, FCX_ACCEPT_LIMIT))
        fcx_send_due(channels);
    size_t used = channel->open ? (size_t)(channel->cursor - channel->open->bytes)
                                : sizeof(struct fcx_pack_header);
    size_t len = used + room;
    if (len > FULL_PACK) {
        fcx_send_open_pack(channels, channel);
        used = sizeof(struct fcx_pack_header);
        len = fcx_past(channels, FCX_ACCEPT_LIMIT) ? used + room : FULL_PACK;
    }
    if (may_refuse && must_refuse(channels, channel, len))
        return refuse(channels,
                      "fabctx_am_send: the buffers are full; make progress, then try again");
    struct fcx_pack *pack = fcx_pack_take(channels, channel, len, true);
    if (!pack)
        return -ENOMEM;
    if (channel->open) {
        memcpy(pack->bytes, channel->open->bytes, used);
        channel->run =
            (struct fcx_run *)(pack->bytes + ((char *)channel->run - channel->open->bytes));
        fcx_pack_recycle(channels, channel->open);
    }
    channel->open = pack;
    channel->cursor = pack->bytes + used;
    channel->end = pack->bytes + pack->capacity - sizeof(struct fcx_introduction);
    fcx_channel_wake(channels, channel);
    if (fcx_overdraws(channels, channel, FCX_BUSY_LIMIT))
        slow_cause(channels, channel);
    return 0;
}

FCX_INLINE bool continues_run(const struct fcx_channel *channel, unsigned id, size_t len)
{
    return fcx_likely(id == channel->run_id) && fcx_likely(len == channel->run_len) &&
           fcx_likely((uintptr_t)channel->cursor + channel->run_stride <= (uintptr_t)channel->end);
}

FCX_INLINE void append(struct fcx_channel *channel, const void *payload, size_t len)
{
    char *to = channel->cursor;
    size_t stride = channel->run_stride;
    channel->cursor = to + stride;
    channel->run_count++;
    if (fcx_likely(len == sizeof(uint64_t))) {
        memcpy(to, payload, sizeof(uint64_t));
        return;
    }
    /* The padding would otherwise carry what the buffer held before. */
    memset(to + stride - sizeof(uint64_t), 0, sizeof(uint64_t));
    if (len)
        memcpy(to, payload, len);
}

static int begin_run(struct fcx_channels *channels, struct fcx_channel *channel, unsigned id,
                     size_t len)
{
    size_t stride = fcx_stride(len), room = sizeof(struct fcx_run) + stride;
    bool fits = room <= (uintptr_t)channel->end - (uintptr_t)channel->cursor;
    int status = fits ? 0 : make_room(channels, channel, room, id >= FABCTX_AM_IDS);
    if (status)
        return status;
    if (channel->run)
        channel->run->count = htole16((uint16_t)channel->run_count);
    channel->run = (struct fcx_run *)channel->cursor;
    *channel->run = (struct fcx_run){.id = htole16((uint16_t)id), .len = htole16((uint16_t)len)};
    channel->cursor += sizeof(struct fcx_run);
    channel->run_id = id;
    channel->run_len = len;
    channel->run_stride = stride;
    channel->run_count = 0;
    return 0;
}

/* The message has been checked. */
static FCX_OUT_OF_LINE int enqueue(struct fcx_channels *channels, struct fcx_channel *channel,
                                   unsigned id, const void *payload, size_t len)
{
    int status = continues_run(channel, id, len) ? 0 : begin_run(channels, channel, id, len);
    if (status)
        return status;
    channels->counters.sent += id < FABCTX_AM_IDS;
    append(channel, payload, len);
    return 0;
}

/* A peer that gets one message in each round is likely waiting for it, and a pack would only delay
 * it. Returns whether it has left. */
FCX_INLINE bool send_at_once(struct fcx_channels *channels, struct fcx_channel *channel,
                             unsigned id, const void *payload, size_t len)
{
    struct fcx_transport *transport = fcx_ep_transport(channels->ep);
    const struct fcx_peer *peer = fcx_ep_peer(channels->ep, channel->peer);
    uint32_t position = channel->position + FCX_LEAST_COST;
    if (!channel->sends_singly || !channel->steady || channel->held ||
        channel->lone_round == channels->round ||
        position - channel->acknowledged >= channel->window / 2 || len > LONE_MAX ||
        peer->flags & ~FCX_PEER_ALIASED || !transport->ops.inject_untagged)
        return false;
    struct {
        struct fcx_pack_header header;
        char payload[LONE_MAX];
    } pack;
    pack.header = fcx_swap_header(
        (struct fcx_pack_header){.version = FCX_CHANNEL_VERSION,
                                 .flags = FCX_PACK_LONE,
                                 .window = (uint8_t)(channels->window / FCX_WINDOW_UNIT),
                                 .lone_id = (uint8_t)id,
                                 .to = channel->to,
                                 .position = position,
                                 .ack = channel->handled});
    if (len == sizeof(uint64_t))
        memcpy(pack.payload, payload, sizeof(uint64_t));
    else if (len)
        memcpy(pack.payload, payload, len);
    if (!transport->ops.inject_untagged(transport, peer->handle, &pack, sizeof(pack.header) + len))
        return false;
    channel->position = position;
    channel->lone_round = channels->round;
    fcx_ep_ask_for_progress(channels->ep, FCX_WORK_NEXT_ROUND);
    channels->counters.sent++;
    channels->counters.packs++;
    return true;
}

int fcx_channel_send_control(struct fabctx_ep *ep, uint32_t peer, unsigned id, const void *payload,
                             size_t len)
{
    if (!fcx_ep_transport(ep))
        return fcx_fail(-ESHUTDOWN, "the endpoint is closed");
    int status = fcx_ep_check_peer(ep, "cannot send", peer);
    if (status)
        return status;
    struct fcx_channel *channel = fcx_channel_of(fcx_channels_of(ep), peer);
    return channel ? enqueue(fcx_channels_of(ep), channel, FABCTX_AM_IDS + id, payload, len)
                   : -ENOMEM;
}

static int check_id(const char *call, unsigned id)
{
    return id < FABCTX_AM_IDS ? 0
                              : fcx_fail(-EINVAL, "%s: the id is %u; ids must be below %d", call,
                                         id, FABCTX_AM_IDS);
}

static int send_locked(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const void *payload,
                       size_t len)
{
    static const char call[] = "fabctx_am_send";
    struct fcx_channels *channels = fcx_channels_of(ep);
    int status = check_id(call, id);
    if (status)
        return status;
    if (len > FCX_MAX_PAYLOAD)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %d of `max_am`; use fabctx_send", call,
                        len, FCX_MAX_PAYLOAD);
    if (len && !payload)
        return fcx_fail_null(call, "the payload");
    status = fcx_refuse_closing(fcx_ep_core(ep), call);
    if (!status)
        status = fcx_ep_check_peer(ep, call, to);
    if (status)
        return status;
    if (!fcx_ep_peer(ep, to)->domain_id && !fcx_ep_peer_slot(ep, to, FCX_CHANNEL_SLOT))
        return fcx_fail(-EOPNOTSUPP,
                        "%s: peer %" PRIu64 " does not use fabctx; send it tagged messages", call,
                        to);
    struct fcx_channel *channel = fcx_channel_of(channels, (uint32_t)to);
    if (!channel)
        return -ENOMEM;
    return send_at_once(channels, channel, id, payload, len)
               ? 0
               : enqueue(channels, channel, id, payload, len);
}

static FCX_SAME_ARGUMENTS int send_slow(struct fabctx_ep *ep, fabctx_peer to, unsigned id,
                                        const void *payload, size_t len)
{
    int status = fcx_ep_require(ep, "fabctx_am_send", FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), send_locked(ep, to, id, payload, len));
}

/* For a message that does not continue a run, on a channel that exists. */
static __attribute__((noinline)) int send_first(struct fabctx_ep *ep, struct fcx_channel *channel,
                                                unsigned id, const void *payload, size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    if (fcx_unlikely(!channels->max_payload))
        return send_slow(ep, channel->peer, id, payload, len);
    if (send_at_once(channels, channel, id, payload, len))
        return 0;
    if (len > FCX_MAX_PAYLOAD || fcx_ep_peer(ep, channel->peer)->flags & FCX_PEER_GONE)
        return send_slow(ep, channel->peer, id, payload, len);
    return enqueue(channels, channel, id, payload, len);
}

int fabctx_am_send(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const void *payload,
                   size_t len)
{
    const unsigned handled = FCX_NEEDS_TRACE | FCX_NEEDS_MR | FCX_NEEDS_ENVELOPE;
    if (fcx_unlikely(!ep) || !fcx_fast_path_open(fcx_ep_core(ep), handled) ||
        fcx_unlikely(to >= fcx_ep_peers(ep)->count))
        return send_slow(ep, to, id, payload, len);
    struct fcx_channel *channel = fcx_ep_peer_slot(ep, to, FCX_CHANNEL_SLOT);
    if (fcx_unlikely(!channel) || fcx_unlikely(id >= FABCTX_AM_IDS) ||
        (fcx_unlikely(!payload) && len))
        return send_slow(ep, to, id, payload, len);
    /* A message that continues a run needs no other checks: the run's first one passed them. */
    if (fcx_unlikely(!continues_run(channel, id, len)))
        return send_first(ep, channel, id, payload, len);
    fcx_channels_of(ep)->counters.sent++;
    append(channel, payload, len);
    return 0;
}

void fcx_channel_push(struct fabctx_ep *ep)
{
    if (fcx_ep_transport(ep))
        fcx_send_due(fcx_channels_of(ep));
}

int fabctx_am_flush(struct fabctx_ep *ep)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    fcx_channel_push(ep);
    return fcx_end_call(fcx_ep_core(ep), 0);
}

static int test_sent(struct fabctx_ep *ep, fabctx_peer to)
{
    size_t unsent = fcx_channels_of(ep)->unsent;
    if (to != FABCTX_PEER_ANY) {
        int status = fcx_ep_check_peer(ep, "fabctx_am_test_sent", to);
        if (status)
            return status;
        const struct fcx_channel *channel = fcx_ep_peer_slot(ep, to, FCX_CHANNEL_SLOT);
        if (channel && channel->cause)
            return fcx_fail(-ECONNRESET, "fabctx_am_test_sent: peer %" PRIu64 " takes no more: %s",
                            to, channel->cause);
        unsent = channel ? channel->unsent : 0;
    }
    return unsent ? refuse(fcx_channels_of(ep),
                           "fabctx_am_test_sent: messages are left; make progress, then try again")
                  : 0;
}

int fabctx_am_test_sent(struct fabctx_ep *ep, fabctx_peer to)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    fcx_channel_push(ep);
    return fcx_end_call(fcx_ep_core(ep), test_sent(ep, to));
}

void fcx_channel_handle_control(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler,
                                void *arg)
{
    fcx_channels_of(ep)->handlers[FABCTX_AM_IDS + id] = (struct fcx_handler){handler, arg};
}

int fabctx_am_handle(struct fabctx_ep *ep, unsigned id, fabctx_am_handler *handler, void *arg)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (!status)
        status = check_id(__func__, id);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    fcx_channels_of(ep)->handlers[id] = (struct fcx_handler){handler, arg};
    fcx_channels_of(ep)->recheck = true;
    return fcx_end_call(fcx_ep_core(ep), 0);
}

int fabctx_ep_am_counters(struct fabctx_ep *ep, struct fabctx_am_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    struct fabctx_am_counters current = fcx_channels_of(ep)->counters;
    fcx_unlock(fcx_ep_core(ep));
    return fcx_options_write("fabctx_am_counters", counters, &current, sizeof(current));
}
