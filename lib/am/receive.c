/* Receiving packs, putting them in order, and running their handlers. */
#include "am/channel.h"

#include "core/error.h"

#include <inttypes.h>
#include <string.h>

static void report_malformed(struct fcx_am *am, const char *fault)
{
    am->counters.malformed++;
    fcx_defer_error(fcx_ep_core(am->ep),
                    fcx_fail(-EBADMSG,
                             "a pack of active messages was dropped because %s; is every "
                             "peer on the same fabctx release?",
                             fault));
}

void fcx_am_release_pack(struct fcx_am *am, struct fcx_pack *pack)
{
    if (pack->is_receive_buffer)
        fcx_pack_put_on_free_list(&am->unposted, pack);
    else
        fcx_pack_free(pack);
}

static void insert_by_serial(struct fcx_link *list, struct fcx_pack *pack)
{
    struct fcx_link *before = list->prev;
    while (before != list && fcx_pack_at(before)->serial > pack->serial)
        before = before->prev;
    fcx_list_append(before->next, &pack->link);
}

void fcx_am_arrive(struct fcx_am *am, struct fcx_pack *pack, size_t len)
{
    if (!fcx_am_read_header(pack->bytes, len, &pack->header)) {
        report_malformed(am, "its header is not one of version 1");
        fcx_am_release_pack(am, pack);
        return;
    }
    pack->len = fcx_am_unfold(pack->bytes, len);
    pack->offset = sizeof(pack->header);
    pack->skipped = 0;
    insert_by_serial(&am->arrivals, pack);
}

static void received(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fcx_pack *pack = fabctx_container_of(req, struct fcx_pack, req);
    struct fcx_am *am = pack->am;
    fcx_list_remove(&pack->link);
    if (!event->status) {
        fcx_am_arrive(am, pack, event->len);
        return;
    }
    if (event->status == -EMSGSIZE)
        report_malformed(am, "it is too long");
    else if (event->status == -EIO)
        fcx_defer_error(fcx_ep_core(am->ep),
                        fcx_fail(-EIO, "cannot receive active messages: %s", fabctx_last_error()));
    fcx_am_release_pack(am, pack);
}

int fcx_am_make_receives(struct fcx_am *am)
{
    static const struct fabctx_req_ops ops = {.name = "pack", .complete = received};
    size_t count =
        fcx_am_eighths(am, FCX_AM_RECEIVE_SHARE) / (sizeof(struct fcx_pack) + FCX_AM_MAX_PACK);
    for (size_t i = 0; i < count && i < FCX_AM_RECEIVES; i++) {
        struct fcx_pack *pack = fcx_pack_new(am, FCX_AM_MAX_PACK, &ops);
        if (!pack)
            return -ENOMEM;
        pack->is_receive_buffer = true;
        fcx_list_append(&am->unposted, &pack->link);
    }
    return 0;
}

void fcx_am_post_receives(struct fcx_am *am)
{
    FCX_FOR_EACH (link, &am->unposted) {
        struct fcx_pack *pack = fcx_pack_at(link);
        FCX_UNPOISON(pack->bytes, pack->capacity);
        int status = fcx_ep_post_untagged(am->ep, &pack->req, FCX_NO_PEER, pack->bytes,
                                          pack->capacity, pack->mem);
        if (status) {
            fcx_defer_error(fcx_ep_core(am->ep), -EIO);
            return;
        }
        pack->serial = ++am->last_serial;
        fcx_list_remove(link);
        fcx_list_append(&am->posted, link);
    }
}

/* A pack that has to wait is replaced in its list by a copy, since the pack that it waits for may
 * need the receive buffer. Without memory it stays, and this gives false. */
static FCX_OUT_OF_LINE bool copy_out_of_receive_buffer(struct fcx_am *am, struct fcx_pack *pack)
{
    struct fcx_pack *copy = pack->is_receive_buffer ? fcx_pack_new(am, pack->len, NULL) : NULL;
    if (!copy)
        return !pack->is_receive_buffer;
    copy->len = pack->len;
    copy->serial = pack->serial;
    copy->header = pack->header;
    copy->offset = pack->offset;
    copy->skipped = pack->skipped;
    memcpy(copy->bytes, pack->bytes, pack->len);
    fcx_list_append(&pack->link, &copy->link);
    fcx_list_remove(&pack->link);
    fcx_am_release_pack(am, pack);
    return true;
}

/* Providers match in order, but may complete in any. A pack is next if its position follows the
 * last one, or if every receive that was posted before its own has completed. By the second rule a
 * lost pack stops nothing. */
static bool is_next(const struct fcx_am *am, const struct fcx_am_channel *channel,
                    const struct fcx_pack *pack)
{
    return pack->header.position - fcx_am_cost(pack->len) == channel->arrived ||
           fcx_list_empty(&am->posted) || fcx_pack_at(am->posted.next)->serial > pack->serial;
}

static void owe_header(struct fcx_am *am, struct fcx_am_channel *channel)
{
    channel->owes_header = true;
    fcx_list_append_once(&am->sending, &channel->sending);
}

static void accept_pack(struct fcx_am *am, struct fcx_am_channel *channel, struct fcx_pack *pack)
{
    const struct fcx_am_header *header = &pack->header;
    channel->arrived = header->position;
    channel->their_flags = header->flags;
    channel->window = fcx_am_window_of(header);
    /* Positions wrap round, so they are compared as distances from a known one. */
    if (header->ack - channel->acknowledged <= channel->position - channel->acknowledged)
        channel->acknowledged = header->ack;
    if (channel->position - channel->acknowledged <=
        channel->position - channel->ack_request_position)
        channel->ack_requested = false;
    am->has_new_room = true;
    if (channel->open || !fcx_list_empty(&channel->queued))
        fcx_list_append_once(&am->sending, &channel->sending);
    if (pack->len > sizeof(*header)) {
        fcx_list_append(&channel->inbox, &pack->link);
        fcx_list_append_once(&am->receiving, &channel->receiving);
        return;
    }
    /* A header without messages takes effect at once, or is merged into the last pack that waits.
     * Else such headers would pile up while the channel is paused. */
    if (fcx_list_empty(&channel->inbox)) {
        channel->handled = header->position;
        if (header->flags & FCX_AM_ACK_NOW)
            owe_header(am, channel);
    } else {
        struct fcx_am_header *last = &fcx_pack_at(channel->inbox.prev)->header;
        last->position = header->position;
        last->flags |= header->flags & FCX_AM_ACK_NOW;
    }
    fcx_am_release_pack(am, pack);
}

void fcx_am_keep_ack_request(struct fcx_am *am, const struct fcx_am_channel *channel)
{
    if (fcx_list_empty(&channel->inbox) && !channel->owes_header && !channel->our_flags &&
        !channel->packs)
        return;
    /* With nothing to acknowledge, it would only undo an earlier removal's request. */
    if (!channel->arrived && !channel->our_flags)
        return;
    struct fcx_pack *pack = fcx_pack_new(am, 0, NULL);
    if (!pack)
        return;
    pack->len = sizeof(pack->header);
    pack->header =
        (struct fcx_am_header){.flags = FCX_AM_ACK_NOW,
                               .rank_and_window = fcx_am_rank_and_window(
                                   fcx_ep_peer(am->ep, channel->peer)->rank, channel->window),
                               .position = channel->arrived};
    insert_by_serial(&am->unknown_senders, pack);
}

static void sort_arrivals(struct fcx_am *am)
{
    const struct fcx_peers *peers = fcx_ep_peers(am->ep);
    if (am->recheck_unknown) {
        am->recheck_unknown = false;
        FCX_FOR_EACH (link, &am->unknown_senders) {
            struct fcx_pack *pack = fcx_pack_at(link);
            if (pack->is_receive_buffer ||
                fcx_peers_by_rank(peers, fcx_am_rank_of(&pack->header)) != FABCTX_PEER_ANY) {
                fcx_list_remove(link);
                insert_by_serial(&am->arrivals, pack);
            }
        }
    }
    FCX_FOR_EACH (link, &am->arrivals) {
        struct fcx_pack *pack = fcx_pack_at(link);
        fabctx_peer peer = fcx_peers_by_rank(peers, fcx_am_rank_of(&pack->header));
        struct fcx_am_channel *channel =
            peer == FABCTX_PEER_ANY ? NULL : fcx_am_channel_of(am, (uint32_t)peer);
        /* Without memory, wait for the next round: a later pack must not get the channel first. */
        if (!channel && peer != FABCTX_PEER_ANY)
            return;
        if (channel && is_next(am, channel, pack)) {
            fcx_list_remove(link);
            accept_pack(am, channel, pack);
            continue;
        }
        if (peer == FABCTX_PEER_ANY) {
            fcx_list_remove(link);
            insert_by_serial(&am->unknown_senders, pack);
        }
        /* Arrivals are looked at in every round, but an unknown sender's packs only on request. */
        if (!copy_out_of_receive_buffer(am, pack) && peer == FABCTX_PEER_ANY)
            am->recheck_unknown = true;
    }
}

/* When memory is short, a peer that takes no replies gets its messages handled later, so that no
 * more replies pile up. If it has paused us too, the two would deadlock, and so both go on. */
static bool must_pause(const struct fcx_am *am, const struct fcx_am_channel *channel)
{
    return fcx_am_past(am, FCX_AM_PAUSE_LIMIT) && channel->packs > 1 &&
           !(channel->their_flags & FCX_AM_PAUSED);
}

static FCX_OUT_OF_LINE void report_unhandled(struct fcx_am *am, uint32_t peer, unsigned id,
                                             unsigned count)
{
    am->counters.unhandled += count;
    fcx_defer_error(fcx_ep_core(am->ep),
                    fcx_fail(-EBADMSG,
                             "peer %" PRIu32 " sent active messages to the id %u, which has "
                             "no handler; call fabctx_am_handle before the first progress",
                             peer, id));
}

/* The inner loop. Returns how many messages it handled, which is at least one. */
FCX_INLINE unsigned run_handlers(struct fcx_am *am, uint32_t peer, const struct fcx_am_run *run,
                                 const char *payload, unsigned count, bool threads)
{
    struct fcx_dispatcher *d = fcx_ep_core(am->ep);
    const struct fcx_am_handler *slot = &am->handlers[run->id];
    size_t len = run->len, stride = fcx_am_stride(len);
    unsigned done = 0;
    do {
        struct fcx_am_handler handler = *slot;
        if (threads)
            fcx_unlock(d);
        handler.run(handler.arg, peer, payload, len);
        if (threads)
            fcx_lock(d);
        am->counters.handled++;
        payload += stride;
    } while (++done < count && !am->recheck);
    fcx_count_other_callbacks(d, done);
    return done;
}

static unsigned handle_some(struct fcx_am *am, uint32_t peer, const struct fcx_am_run *run,
                            const char *payload, unsigned count)
{
    if (run->id >= FCX_COUNT(am->handlers) || !am->handlers[run->id].run) {
        report_unhandled(am, peer, run->id, count);
        return count;
    }
    if (run->id >= FABCTX_AM_IDS) {
        am->handlers[run->id].run(am->handlers[run->id].arg, peer, payload, run->len);
        return 1;
    }
    am->recheck = false;
    return fcx_ep_core(am->ep)->threads ? run_handlers(am, peer, run, payload, count, true)
                                        : run_handlers(am, peer, run, payload, count, false);
}

/* Returns whether the pack is done with. */
static bool handle_pack(struct fcx_am *am, struct fcx_am_channel *channel, struct fcx_pack *pack)
{
    while (pack->offset < pack->len && !channel->removed) {
        struct fcx_am_run run;
        if (must_pause(am, channel))
            return false;
        if (!fcx_am_read_run(pack->bytes, pack->len, pack->offset, &run)) {
            report_malformed(am, "it ends in the middle of a message");
            break;
        }
        const char *payload =
            pack->bytes + pack->offset + sizeof(run) + pack->skipped * fcx_am_stride(run.len);
        pack->skipped += handle_some(am, channel->peer, &run, payload, run.count - pack->skipped);
        if (pack->skipped == run.count) {
            pack->offset += fcx_am_run_size(&run);
            pack->skipped = 0;
        }
    }
    return true;
}

/* Returns whether the channel is paused. */
static bool handle_channel(struct fcx_am *am, struct fcx_am_channel *channel)
{
    am->current = channel;
    channel->paused = false;
    FCX_FOR_EACH (link, &channel->inbox) {
        struct fcx_pack *pack = fcx_pack_at(link);
        if (!channel->paused)
            channel->paused = !handle_pack(am, channel, pack);
        if (channel->paused) {
            copy_out_of_receive_buffer(am, pack);
            continue;
        }
        channel->handled = pack->header.position;
        if (pack->header.flags & FCX_AM_ACK_NOW)
            owe_header(am, channel);
        fcx_list_remove(link);
        fcx_am_release_pack(am, pack);
    }
    am->current = NULL;
    if (channel->paused != !!(channel->our_flags & FCX_AM_PAUSED))
        owe_header(am, channel);
    if (!channel->removed)
        return channel->paused;
    fcx_am_channel_free(am, channel);
    return false;
}

void fcx_am_handle_due(struct fcx_am *am)
{
    sort_arrivals(am);
    /* A handler may remove any peer, so no place in a list is kept across one. */
    struct fcx_link due;
    fcx_list_move(&due, &am->receiving);
    while (!fcx_list_empty(&due)) {
        struct fcx_am_channel *channel =
            fabctx_container_of(due.next, struct fcx_am_channel, receiving);
        fcx_list_detach(&channel->receiving);
        if (handle_channel(am, channel))
            fcx_list_append(&am->receiving, &channel->receiving);
    }
}
