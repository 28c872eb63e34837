/* The life of the layer's state for one channel. */
#include "match/match.h"

#include <errno.h>

int fcx_match_write(struct fcx_match_peer *peer, enum fcx_match_kind kind,
                    const uint64_t words[FCX_MOST_WORDS], const void *bytes, size_t len)
{
    struct fabctx_ep *ep = peer->match->ep;
    size_t word_count = fcx_words_of(kind), size = word_count * FCX_WORD + len;
    if (!len && kind != FCX_EAGER && fcx_is_first_of_round(ep, fcx_head_of(peer))) {
        uint64_t rest[] = {htole64(words[1]), htole64(words[2])};
        if (fcx_channel_send_lone(ep, peer->channel, kind, htole64(words[0]), rest,
                                  size - FCX_WORD))
            return 0;
    }
    if (!fcx_channel_has_room(ep, peer->channel, size))
        return -EAGAIN;
    char *place = fcx_channel_append(ep, peer->channel, kind, size);
    if (!place)
        return -ENOMEM;
    for (size_t i = 0; i < word_count; i++)
        fcx_write_word(place, i, words[i]);
    fcx_copy_payload(place + word_count * FCX_WORD, bytes, len);
    return 0;
}

void fcx_match_advance(struct fcx_match_peer *peer)
{
    fcx_list_detach(&peer->due);
    if (peer->id == FCX_NO_PEER)
        return;
    bool wrote = fcx_match_advance_receives(peer);
    wrote |= fcx_match_advance_sends(peer);
    if (wrote)
        fcx_match_send_if_first(peer);
    if (peer->mover)
        peer->match->mover->run(peer->match->ep);
}

void fcx_match_abandon(struct fcx_match *match, struct fcx_record *record)
{
    if (fcx_ep_transport(match->ep))
        fcx_ep_finish(match->ep, record, -ECONNRESET);
}

static void open_peer(struct fabctx_ep *ep, struct fcx_match_peer *peer,
                      struct fcx_channel *channel)
{
    *peer =
        (struct fcx_match_peer){.match = fcx_match_of(ep), .channel = channel, .id = FCX_NO_PEER};
    struct fcx_link *lists[] = {&peer->queued,  &peer->announced, &peer->withdrawing,
                                &peer->granted, &peer->matched,   &peer->answers,
                                &peer->due,     &peer->throttled};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    fcx_list_append(&peer->match->strangers, &peer->stranger);
}

static void set_peer(struct fcx_match_peer *peer, uint32_t id)
{
    peer->id = id;
    peer->removed = id == FCX_NO_PEER;
    fcx_list_detach(&peer->stranger);
    if (peer->mover)
        peer->match->mover->set_peer(peer->mover, id);
    if (id == FCX_NO_PEER) {
        fcx_match_abandon_sends(peer);
        fcx_list_detach(&peer->due);
    } else if (peer->announcements) {
        fcx_match_name_sender(peer);
        fcx_match_schedule(peer);
    }
}

static bool is_busy(const struct fcx_match_peer *peer)
{
    return peer->receiving || peer->sending || !fcx_list_empty(&peer->matched) ||
           !fcx_list_empty(&peer->answers) || !fcx_list_empty(&peer->announced) ||
           !fcx_list_empty(&peer->withdrawing) || !fcx_list_empty(&peer->granted) ||
           peer->has_abandoned || (peer->mover && peer->match->mover->is_busy(peer->mover)) ||
           (peer->has_answered && fcx_channel_is_behind(peer->match->ep, peer->channel));
}

static bool keeps_announcements(const struct fcx_match_peer *peer)
{
    return peer->announcements;
}

static bool keeps_messages(const struct fcx_match_peer *peer)
{
    return peer->messages;
}

static void drop_unexpected(struct fcx_match_peer *peer, bool announcements_only)
{
    struct fcx_match *match = peer->match;
    FCX_FOR_EACH (link, &match->unexpected.list) {
        struct fcx_message *message = fcx_message_at(link);
        if (!(announcements_only ? peer->announcements : peer->messages))
            return;
        if (message->sender == peer && (message->id || !announcements_only)) {
            fcx_unexpected_remove(&match->unexpected, message);
            fcx_message_free(match, message);
        }
    }
}

static void end(struct fcx_match_peer *peer)
{
    peer->ended = true;
    if (peer->mover)
        peer->match->mover->end(peer->mover);
    fcx_match_abandon_sends(peer);
    FCX_FOR_EACH (link, &peer->matched) {
        fcx_match_abandon(peer->match, fcx_message_at(link)->receive);
        fcx_message_free(peer->match, fcx_message_at(link));
    }
    FCX_FOR_EACH (link, &peer->answers)
        fcx_message_free(peer->match, fcx_message_at(link));
    fcx_list_init(&peer->matched);
    fcx_list_init(&peer->answers);
    fcx_list_detach(&peer->due);
    drop_unexpected(peer, true);
}

static void disown(struct fcx_match_peer *peer, struct fcx_link *messages)
{
    for (struct fcx_link *link = messages->next; peer->messages && link != messages;
         link = link->next)
        if (fcx_message_at(link)->sender == peer)
            fcx_message_disown(fcx_message_at(link));
}

static void close_peer(struct fcx_match_peer *peer)
{
    if (peer->mover)
        peer->match->mover->close(peer->mover);
    if (peer->partial)
        fcx_message_free(peer->match, peer->partial);
    /* Under a limit, what nobody receives would hold back the other senders for ever. */
    bool keeps = peer->match->memory_cap == FCX_NO_LIMIT && peer->messages;
    drop_unexpected(peer, keeps);
    if (keeps) {
        fcx_unexpected_drop_indexes(&peer->match->unexpected);
        disown(peer, &peer->match->unexpected.list);
    }
    disown(peer, &peer->match->claims);
    FCX_ASSERT(!peer->messages && !peer->memory && !peer->announcements);
    fcx_list_detach(&peer->throttled);
    fcx_list_detach(&peer->stranger);
}

const struct fcx_matcher fcx_matcher = {
    .state_size = sizeof(struct fcx_match_peer),
    .open = open_peer,
    .set_peer = set_peer,
    .take = fcx_match_take,
    .deliver = fcx_match_deliver,
    .is_busy = is_busy,
    .keeps_announcements = keeps_announcements,
    .keeps_messages = keeps_messages,
    .end = end,
    .close = close_peer,
};
