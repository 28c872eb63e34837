/* Decoding what the channel hands over, and matching the messages among it. */
#include "match/match.h"

#include <errno.h>

/* The functions for one message give 1 if they have taken it, and else as the matcher's `take`. */

static void arrive(struct fcx_match_peer *sender, struct fcx_message *message)
{
    struct fcx_match *match = sender->match;
    if (fcx_is_out_of_reach(message) && fcx_posted_find(&match->posted, message->tag, sender->id)) {
        fcx_match_decline(message);
        return;
    }
    struct fcx_record *record = fcx_posted_take(&match->posted, message->tag, sender->id);
    if (record)
        fcx_match_pair(match, record, message);
    else
        fcx_unexpected_append(&match->unexpected, message);
}

static void store(struct fcx_message *message, const char *bytes, size_t len)
{
    fcx_copy_payload(message->bytes + message->stored, bytes, len);
    message->stored += (uint32_t)len;
}

static int keep_eager(struct fcx_match_peer *sender, uint64_t tag, const char *bytes, size_t len)
{
    if (fcx_unlikely(fcx_match_must_evict(sender)))
        return -ENOSPC;
    struct fcx_message *message = fcx_message_new(sender, tag, len, 0, true);
    if (!message)
        return 0;
    store(message, bytes, len);
    fcx_unexpected_append(&sender->match->unexpected, message);
    return 1;
}

/* To follow a list of records that other threads have posted would miss the cache once for each, in
 * turn. Most come from an array, so the distance between the first two is a good guess at the rest.
 */
static void prefetch_receives(const struct fcx_link *first, unsigned count)
{
    uintptr_t distance = (uintptr_t)first->next - (uintptr_t)first;
    for (unsigned i = 0; i < count; i++)
        fcx_prefetch_record((uintptr_t)first + i * distance);
}

/* Fills the oldest receives for as long as they match in turn, fit, and were posted with nothing
 * between them. They can then move to the list of READY records in one step. */
FCX_INLINE unsigned fill_in_order(struct fcx_match_peer *sender, const char *bytes, size_t len,
                                  size_t stride, unsigned count)
{
    struct fcx_posted *posted = &sender->match->posted;
    struct fcx_link *link = posted->list.next;
    uint32_t id = sender->id;
    if (posted->indexed || link == &posted->list || id == FCX_NO_PEER || sender->match->mover)
        return 0;
    if (fcx_unlikely(fcx_ep_core(sender->match->ep)->threads))
        prefetch_receives(link, count);
    struct fcx_link *first = &((struct fcx_record *)link)->link, *end = first;
    unsigned done = 0;
    for (; done < count && end == &((struct fcx_record *)link)->link; done++, bytes += stride) {
        struct fcx_record *record = (struct fcx_record *)link;
        uint64_t tag = fcx_read_word(bytes, 0);
        if (fcx_unlikely(!fcx_posted_matches(link, tag, id) || len > record->len))
            break;
        link = link->next;
        end = record->link.next;
        record->tag = tag;
        record->peer = id;
        record->len = len;
        fcx_record_advance(record, FCX_HELD, FCX_READY, FCX_COMMITTED);
        fcx_copy_payload(record->buf, bytes + FCX_WORD, len);
    }
    if (done) {
        posted->list.next = link;
        link->prev = &posted->list;
        fcx_list_move_span(&fcx_ep_core(sender->match->ep)->ready, first, end->prev);
    }
    return done;
}

FCX_INLINE int take_one_eager(struct fcx_match_peer *sender, uint64_t tag, const char *bytes,
                              size_t len)
{
    struct fcx_record *record = fcx_posted_take(&sender->match->posted, tag, sender->id);
    if (fcx_unlikely(!record))
        return keep_eager(sender, tag, bytes, len);
    fcx_match_fill(sender->match->ep, record, sender->id, tag, bytes, len);
    return 1;
}

static FCX_OUT_OF_LINE int take_eager(struct fcx_match_peer *sender, const char *bytes, size_t len,
                                      size_t stride, unsigned done, unsigned count)
{
    for (bytes += done * stride; done < count; done++, bytes += stride) {
        int taken = take_one_eager(sender, fcx_read_word(bytes, 0), bytes + FCX_WORD, len);
        if (fcx_unlikely(taken <= 0))
            return done ? (int)done : taken;
    }
    return (int)count;
}

int fcx_match_arrive(struct fcx_match_peer *sender, uint64_t tag, const char *bytes, size_t len)
{
    return take_one_eager(sender, tag, bytes, len);
}

static int take_next(struct fcx_match_peer *sender, const char *bytes, size_t len)
{
    struct fcx_message *message = sender->partial;
    /* Its first parts went with an earlier channel. */
    if (!message)
        return 1;
    if (len > message->len - message->stored)
        return -EBADMSG;
    store(message, bytes, len);
    if (message->stored == message->len) {
        sender->partial = NULL;
        arrive(sender, message);
    }
    return 1;
}

static int take_first(struct fcx_match_peer *sender, const char *words, const char *bytes,
                      size_t len)
{
    uint64_t total = fcx_read_word(words, 1);
    if (total > FCX_PACKED_MAX || len > total)
        return -EBADMSG;
    /* Its sender has removed this endpoint in the middle of it, and added it again. */
    if (sender->partial)
        fcx_message_free(sender->match, sender->partial);
    sender->partial = fcx_message_new(sender, fcx_read_word(words, 0), total, 0, true);
    return sender->partial ? take_next(sender, bytes, len) : 0;
}

static int take_announcement(struct fcx_match_peer *sender, bool indirect, const char *words,
                             const char *bytes, size_t len)
{
    uint64_t total = fcx_read_word(words, 1), id = fcx_read_word(words, 2);
    if (!id || total > PTRDIFF_MAX || (len && (len != total || indirect)))
        return -EBADMSG;
    if (sender->ended)
        return 1;
    struct fcx_message *message = fcx_message_new(sender, fcx_read_word(words, 0), total, id, len);
    if (!message)
        return 0;
    message->indirect = indirect;
    store(message, bytes, len);
    arrive(sender, message);
    return 1;
}

static void take_withdrawal(struct fcx_match_peer *sender, uint64_t id)
{
    struct fcx_unexpected *unexpected = &sender->match->unexpected;
    struct fcx_message *message =
        id ? fcx_unexpected_find(unexpected,
                                 &(struct fcx_search){.bits = id, .sender = sender, .by_id = true})
           : NULL;
    if (!message)
        return;
    fcx_unexpected_remove(unexpected, message);
    fcx_match_decline(message);
}

static FCX_OUT_OF_LINE int take_other(struct fcx_match_peer *sender, unsigned kind,
                                      const char *words, size_t size)
{
    const struct fcx_mover *mover = sender->match->mover;
    if (kind >= (mover ? FCX_MATCH_KINDS : FCX_ANNOUNCE_INDIRECT) ||
        size < fcx_words_of(kind) * FCX_WORD)
        return -EBADMSG;
    const char *bytes = words + fcx_words_of(kind) * FCX_WORD;
    size_t len = size - fcx_words_of(kind) * FCX_WORD;
    if (fcx_match_must_evict(sender))
        return -ENOSPC;
    switch (kind) {
    case FCX_FIRST:
        return take_first(sender, words, bytes, len);
    case FCX_NEXT:
        return take_next(sender, bytes, len);
    case FCX_ANNOUNCE:
    case FCX_ANNOUNCE_INDIRECT:
        return take_announcement(sender, kind == FCX_ANNOUNCE_INDIRECT, words, bytes, len);
    case FCX_FOR_MOVER:
        return mover->take(sender->match->ep, sender, bytes, len);
    case FCX_WITHDRAW:
        take_withdrawal(sender, fcx_read_word(words, 0));
        return 1;
    default:
        return fcx_match_take_answer(sender, kind, words) ? 1 : -EBADMSG;
    }
}

_Static_assert(FCX_EAGER == 0, "it is the kind that `deliver` gets");

bool fcx_match_deliver(struct fcx_match_peer *sender, const char *bytes, size_t len)
{
    struct fcx_match *match = sender->match;
    struct fcx_dispatcher *d = fcx_ep_core(match->ep);
    struct fcx_link *first = match->posted.list.next;
    struct fcx_record *record = (struct fcx_record *)first;
    if (fcx_unlikely(len < FCX_WORD))
        return false;
    uint64_t tag = fcx_read_word(bytes, 0);
    len -= FCX_WORD;
    if (fcx_unlikely(match->posted.indexed || first == &match->posted.list) ||
        fcx_unlikely(!fcx_posted_matches(first, tag, sender->id)) ||
        fcx_unlikely(record->state != (FCX_COOKIE | FCX_HELD | FCX_RECV) || len > record->len ||
                     !fcx_list_empty(&d->ready)))
        return false;
    fcx_list_remove(first);
    match->event.len = len;
    match->event.buf = record->buf;
    match->event.tag = tag;
    match->event.source = sender->id;
    fcx_copy_payload(record->buf, bytes + FCX_WORD, len);
    fcx_complete_plain(d, record, &match->event, true);
    return true;
}

int fcx_match_take(struct fcx_match_peer *peer, unsigned kind, const char *bytes, size_t len,
                   size_t stride, unsigned count)
{
    if (fcx_likely(kind == FCX_EAGER && len >= FCX_WORD)) {
        unsigned done = len == 2 * FCX_WORD
                            ? fill_in_order(peer, bytes, FCX_WORD, 2 * FCX_WORD, count)
                            : fill_in_order(peer, bytes, len - FCX_WORD, stride, count);
        return done == count ? (int)count
                             : take_eager(peer, bytes, len - FCX_WORD, stride, done, count);
    }
    for (unsigned done = 0; done < count; done++, bytes += stride) {
        int taken = take_other(peer, kind, bytes, len);
        if (taken <= 0)
            return done ? (int)done : taken;
    }
    return (int)count;
}
