/* Sending active messages, and the public calls. */
#include "channel/channel.h"
#include "channel/lone.h"

#include "core/error.h"
#include "core/options.h"
#include "core/pieces.h"

#include <inttypes.h>
#include <string.h>

FCX_INLINE void append(struct fcx_channel *channel, const void *payload, size_t len)
{
    size_t stride = channel->head.run_stride;
    char *to = fcx_extend_run(&channel->head);
    if (fcx_unlikely(len != sizeof(uint64_t)))
        fcx_clear_padding(to, stride);
    fcx_copy_payload(to, payload, len);
}

/* Makes sure that a message which has been checked continues the run, and counts it. */
FCX_INLINE int prepare(struct fcx_channels *channels, struct fcx_channel *channel, unsigned id,
                       size_t len)
{
    int status = fcx_continues_run(&channel->head, id, len)
                     ? 0
                     : fcx_begin_run(channels, channel, id, len, 0);
    channels->counters.sent += !status;
    return status;
}

static FCX_OUT_OF_LINE int enqueue(struct fcx_channels *channels, struct fcx_channel *channel,
                                   unsigned id, const void *payload, size_t len)
{
    int status = prepare(channels, channel, id, len);
    if (!status)
        append(channel, payload, len);
    return status;
}

/* A peer that gets one message in each round is likely waiting for it, and a pack would only delay
 * it. Returns whether it has left. */
FCX_INLINE bool send_at_once(struct fcx_channels *channels, struct fcx_channel *channel,
                             unsigned id, const void *payload, size_t len)
{
    if (!channel->sends_singly || channel->head.lone_round == channels->head.round ||
        len > FCX_LONE_MAX || channel->held ||
        !fcx_may_send_lone(channels, channel, FCX_LEAST_COST))
        return false;
    struct {
        struct fcx_pack_header header;
        char payload[FCX_LONE_MAX];
    } pack;
    pack.header = fcx_lone_header(channels, channel, 0, id);
    fcx_copy_payload(pack.payload, payload, len);
    if (!fcx_inject_lone(channels, channel, 0, &pack, sizeof(pack.header) + len))
        return false;
    channels->counters.sent++;
    return true;
}

static int check_id(const char *call, unsigned id)
{
    return id < FABCTX_AM_IDS ? 0
                              : fcx_fail(-EINVAL, "%s: the id is %u; ids must be below %d", call,
                                         id, FABCTX_AM_IDS);
}

/* Checks a user's message, and finds its channel. */
static int check_send(struct fabctx_ep *ep, const char *call, fabctx_peer to, unsigned id,
                      size_t len, struct fcx_channel **channel)
{
    int status = check_id(call, id);
    if (status)
        return status;
    if (len > FCX_MAX_PAYLOAD)
        return fcx_fail(-EMSGSIZE,
                        "%s: %zu bytes are more than the %d of `max_am`; use fabctx_send", call,
                        len, FCX_MAX_PAYLOAD);
    status = fcx_refuse_closing(fcx_ep_core(ep), call);
    if (!status)
        status = fcx_ep_check_peer(ep, call, to);
    if (status)
        return status;
    if (!fcx_ep_peer(ep, to)->domain_id && !fcx_ep_peer_slot(ep, to, FCX_CHANNEL_SLOT))
        return fcx_fail(-EOPNOTSUPP,
                        "%s: peer %" PRIu64 " does not use fabctx; send it tagged messages", call,
                        to);
    *channel = fcx_channel_of(fcx_channels_of(ep), (uint32_t)to);
    return *channel ? 0 : -ENOMEM;
}

static int send_locked(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const void *payload,
                       size_t len)
{
    static const char call[] = "fabctx_am_send";
    struct fcx_channels *channels = fcx_channels_of(ep);
    struct fcx_channel *channel;
    int status = len && !payload ? fcx_fail_null(call, "the payload")
                                 : check_send(ep, call, to, id, len, &channel);
    if (status || send_at_once(channels, channel, id, payload, len))
        return status;
    return enqueue(channels, channel, id, payload, len);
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
    const unsigned handled =
        FCX_NEEDS_TRACE | FCX_NEEDS_MR | FCX_NEEDS_ENVELOPE | FCX_NEEDS_MATCHER;
    if (fcx_unlikely(!ep) || !fcx_fast_path_open(fcx_ep_core(ep), handled) ||
        fcx_unlikely(to >= fcx_ep_peers(ep)->count))
        return send_slow(ep, to, id, payload, len);
    struct fcx_channel *channel = fcx_ep_peer_slot(ep, to, FCX_CHANNEL_SLOT);
    if (fcx_unlikely(!channel) || fcx_unlikely(id >= FABCTX_AM_IDS) ||
        (fcx_unlikely(!payload) && len))
        return send_slow(ep, to, id, payload, len);
    /* A message that continues a run needs no other checks: the run's first one passed them. */
    if (fcx_unlikely(!fcx_continues_run(&channel->head, id, len)))
        return send_first(ep, channel, id, payload, len);
    fcx_channels_of(ep)->counters.sent++;
    append(channel, payload, len);
    return 0;
}

static int send_pieces(struct fabctx_ep *ep, const char *call, fabctx_peer to, unsigned id,
                       const struct iovec *iov, size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    struct fcx_channel *channel;
    char lone[FCX_LONE_MAX];
    int status = check_send(ep, call, to, id, len, &channel);
    if (status)
        return status;
    if (len <= sizeof(lone) && !channel->open) {
        fcx_gather(lone, iov, len);
        if (send_at_once(channels, channel, id, lone, len))
            return 0;
    }
    status = prepare(channels, channel, id, len);
    if (status)
        return status;
    char *place = fcx_extend_run(&channel->head);
    fcx_clear_padding(place, channel->head.run_stride);
    fcx_gather(place, iov, len);
    return 0;
}

int fabctx_am_sendv(struct fabctx_ep *ep, fabctx_peer to, unsigned id, const struct iovec *iov,
                    size_t count)
{
    size_t len;
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (!status)
        status = fcx_check_pieces(__func__, iov, count, &len);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), send_pieces(ep, __func__, to, id, iov, len));
}

static void push(struct fabctx_ep *ep)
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
    push(ep);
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
    return unsent ? fcx_refuse_send(
                        fcx_channels_of(ep),
                        "fabctx_am_test_sent: messages are left; make progress, then try again")
                  : 0;
}

int fabctx_am_test_sent(struct fabctx_ep *ep, fabctx_peer to)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_AM);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    push(ep);
    return fcx_end_call(fcx_ep_core(ep), test_sent(ep, to));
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
