/* Carrying the messages of the layer that matches tags. */
#include "channel/channel.h"
#include "channel/lone.h"

#include <errno.h>

/* With more, a pack's surcharge would not fit its header. */
#define MESSAGES_PER_PACK 256
/* A pack for the second message since the last progress starts with room for some more. */
#define ROOM_FOR_MORE 1024

_Static_assert((MESSAGES_PER_PACK * FCX_MATCHER_OVERHEAD) / FCX_SURCHARGE_UNIT <= UINT8_MAX &&
                   sizeof(struct fcx_pack_header) + sizeof(struct fcx_run) +
                           FCX_MATCHER_MESSAGE_MAX <=
                       FCX_FULL_PACK,
               "a pack must hold them");
_Static_assert((FCX_THROTTLE_ANNOUNCE | FCX_THROTTLE_STOP) == FCX_PACK_THROTTLES,
               "they are a header's flags");

/* ---- Sending ---- */

/* Messages wait until the provider has taken the hello, and so can still be cancelled. */
static int greet(struct fcx_channels *channels, struct fcx_channel *channel)
{
    bool is_due = !channel->greeted && !channel->sending_ended && !channel->deciding;
    return fcx_unlikely(is_due) ? fcx_send_address(channels, channel, FCX_HELLO) : 0;
}

struct fcx_channel_head *fcx_channel_connect(struct fabctx_ep *ep, uint32_t peer)
{
    struct fcx_channel *channel = fcx_channel_of(fcx_channels_of(ep), peer);
    return channel && !greet(fcx_channels_of(ep), channel) ? &channel->head : NULL;
}

static bool fits_open_pack(const struct fcx_channels *channels, const struct fcx_channel *channel,
                           size_t len)
{
    size_t used = (size_t)(channel->head.cursor - channel->open->bytes);
    return used + sizeof(struct fcx_run) + fcx_stride(len) <= channels->matcher_pack &&
           fcx_matcher_messages(channel) < MESSAGES_PER_PACK;
}

bool fcx_channel_has_room(struct fabctx_ep *ep, struct fcx_channel *channel, size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    if (channel->open && !fits_open_pack(channels, channel, len))
        fcx_send_open_pack(channels, channel);
    /* The peer may have stated a smaller window since, and then nothing has asked it for credit. */
    if (!fcx_has_credit(channel) && !channel->ack_requested)
        fcx_channel_wake(channels, channel);
    return !greet(channels, channel) && !fcx_ep_peer(ep, channel->peer)->flags &&
           !channel->sending_ended && fcx_has_credit(channel) && fcx_list_empty(&channel->queued) &&
           !fcx_overdraws(channels, channel, FCX_ACCEPT_LIMIT);
}

char *fcx_channel_append(struct fabctx_ep *ep, struct fcx_channel *channel, unsigned kind,
                         size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    struct fcx_channel_head *head = &channel->head;
    if (!fcx_continues_run(head, FCX_MATCHER_RUNS + kind, len)) {
        size_t least_room =
            !channel->open && channel->head.lone_round == channels->head.round ? ROOM_FOR_MORE : 0;
        if (fcx_begin_run(channels, channel, FCX_MATCHER_RUNS + kind, len, least_room))
            return NULL;
        size_t room =
            fcx_min(channels->matcher_pack - (size_t)(head->cursor - channel->open->bytes),
                    (MESSAGES_PER_PACK - channel->matcher_messages) * head->run_stride);
        head->end = head->cursor + fcx_min((size_t)(head->end - head->cursor), room);
    }
    char *place = fcx_extend_run(head);
    fcx_clear_padding(place, head->run_stride);
    return place;
}

void fcx_channel_send_open(struct fabctx_ep *ep, struct fcx_channel *channel)
{
    fcx_note_lone(fcx_channels_of(ep), channel);
    fcx_send_open_pack(fcx_channels_of(ep), channel);
}

static FCX_OUT_OF_LINE enum fcx_lone_result send_in_pack(struct fcx_channels *channels,
                                                         struct fcx_channel *channel, unsigned kind,
                                                         uint64_t first, const void *bytes,
                                                         size_t len)
{
    size_t size = sizeof(struct fcx_pack_header) + sizeof(first) + len;
    if (!fcx_may_send_lone(channels, channel, fcx_cost(size, 0)) ||
        fcx_overdraws(channels, channel, FCX_ACCEPT_LIMIT))
        return FCX_LONE_REFUSED;
    struct fcx_pack *pack = fcx_pack_take(channels, channel, size, true);
    if (!pack)
        return FCX_LONE_REFUSED;
    memcpy(pack->bytes + pack->len, &first, sizeof(first));
    fcx_copy_payload(pack->bytes + pack->len + sizeof(first), bytes, len);
    pack->len = size;
    pack->matcher_messages = 1;
    pack->is_lone = true;
    pack->lone_kind = (uint8_t)kind;
    fcx_list_init(&pack->riders);
    if (fcx_transmit(channels, channel, pack, FCX_DATA)) {
        fcx_pack_recycle(channels, pack);
        return FCX_LONE_REFUSED;
    }
    fcx_note_lone(channels, channel);
    if (channel->sending_ended)
        return FCX_LONE_REFUSED;
    return channel->at_provider.prev == &pack->link ? FCX_LONE_LEAVING : FCX_LONE_LEFT;
}

enum fcx_lone_result fcx_channel_send_lone(struct fabctx_ep *ep, struct fcx_channel *channel,
                                           unsigned kind, uint64_t first, const void *bytes,
                                           size_t len)
{
    struct fcx_channels *channels = fcx_channels_of(ep);
    struct {
        struct fcx_pack_header header;
        uint64_t first;
        char bytes[FCX_LONE_MAX - sizeof(uint64_t)];
    } pack;
    if (len > sizeof(pack.bytes) || !fcx_ep_transport(ep)->ops.inject_untagged)
        return send_in_pack(channels, channel, kind, first, bytes, len);
    if (!fcx_may_send_lone(channels, channel, FCX_LEAST_COST))
        return FCX_LONE_REFUSED;
    pack.first = first;
    fcx_copy_payload(pack.bytes, bytes, len);
    len += sizeof(first);

    if (!channels->word_mask || kind) {
        pack.header = fcx_lone_header(channels, channel, FCX_PACK_MATCHER, kind);
        return fcx_inject_lone(channels, channel, 0, &pack, sizeof(pack.header) + len);
    }
    uint64_t word = fcx_header_word(channel->to, channel->position + FCX_LEAST_COST);
    if (!fcx_inject_lone(channels, channel, word, &pack.first, len))
        return FCX_LONE_REFUSED;
    /* A word acknowledges nothing, so a header follows before the peer needs that. */
    if (fcx_unlikely(channel->handled - channel->handled_at_word >= channels->window / 4)) {
        channel->handled_at_word = channel->handled;
        fcx_owe_header(channels, channel);
    }
    return FCX_LONE_LEFT;
}

void fcx_channel_add_lone_rider(struct fabctx_ep *ep, struct fcx_record *record)
{
    const struct fcx_channel *channel = fcx_ep_peer_slot(ep, record->peer, FCX_CHANNEL_SLOT);
    fcx_list_append(&fcx_pack_at(channel->at_provider.prev)->riders,
                    (struct fcx_link *)&record->context);
}

bool fcx_channel_is_behind(const struct fabctx_ep *ep, const struct fcx_channel *channel)
{
    return channel->open || !fcx_list_empty(&channel->queued) ||
           (channel->peer != FCX_NO_PEER &&
            fcx_ep_peer(ep, channel->peer)->flags & FCX_PEER_BACKLOGGED);
}

bool fcx_channel_holds_back(const struct fabctx_ep *ep, const struct fcx_channel *channel)
{
    return channel->uncredited >= fcx_channels_of(ep)->window;
}

void fcx_channel_throttle(struct fabctx_ep *ep, struct fcx_channel *channel, unsigned throttle)
{
    channel->throttle = (uint8_t)throttle;
    channel->steady = false;
    fcx_owe_header(fcx_channels_of(ep), channel);
}

unsigned fcx_channel_throttled(const struct fcx_channel *channel)
{
    return channel->their_flags & FCX_PACK_THROTTLES;
}

void fcx_finish_riders(struct fcx_channels *channels, struct fcx_link *riders, int status)
{
    struct fabctx_ep *ep = channels->ep;
    FCX_FOR_EACH (link, riders) {
        struct fcx_record *record = (struct fcx_record *)link;
        fcx_record_clear(record, FCX_COMMITTED);
        if (fcx_likely(!status))
            fcx_ep_succeed(ep, record);
        else if (fcx_ep_transport(ep)) /* else the close is about to cancel it */
            fcx_ep_finish_refused(ep, record, status);
    }
    fcx_list_init(riders);
}

/* ---- Receiving ---- */

/* Goes on from `matched_offset` and `matched_count`. */
static int take_runs(const struct fcx_matcher *matcher, struct fcx_match_peer *match,
                     struct fcx_pack *pack)
{
    struct fcx_run run;
    while (pack->matched_offset < pack->len) {
        if (!fcx_read_run(pack->bytes, pack->len, pack->matched_offset, &run))
            return -EBADMSG;
        size_t stride = fcx_stride(run.len);
        const char *first = pack->bytes + pack->matched_offset + sizeof(run);
        pack->has_handlers |= run.id < FCX_MATCHER_RUNS;
        while (run.id >= FCX_MATCHER_RUNS && pack->matched_count < run.count) {
            int taken = matcher->take(match, run.id - FCX_MATCHER_RUNS,
                                      first + pack->matched_count * stride, run.len, stride,
                                      run.count - pack->matched_count);
            if (taken <= 0)
                return taken ? taken : -ENOMEM;
            pack->matched_count += (unsigned)taken;
        }
        pack->matched_offset += fcx_run_size(&run);
        pack->matched_count = 0;
    }
    return 0;
}

int fcx_pass_to_matcher(struct fcx_channels *channels, struct fcx_channel *channel,
                        struct fcx_pack *pack)
{
    const struct fcx_matcher *matcher = channels->matcher;
    if (!matcher)
        return -EBADMSG;
    if (!(pack->header.flags & FCX_PACK_LONE))
        return take_runs(matcher, channel->head.match, pack);
    int taken = matcher->take(channel->head.match, pack->header.lone_id, pack->bytes + pack->offset,
                              pack->len - pack->offset, 0, 1);
    return taken > 0 ? 0 : taken ? taken : -ENOMEM;
}
