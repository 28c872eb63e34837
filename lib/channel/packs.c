/* Allocating packs, and counting their memory. */
#include "channel/channel.h"

#include "core/error.h"

#include <fabctx/mem.h>

#include <stdlib.h>

static const size_t capacities[FCX_PACK_SIZES] = {256, 2048, FCX_MAX_PACK};

static size_t footprint(const struct fcx_pack *pack)
{
    return sizeof(*pack) + pack->capacity;
}

static void count_memory(struct fcx_channels *channels, size_t bytes)
{
    channels->counters.memory += bytes;
    if (channels->counters.memory > channels->counters.peak_memory)
        channels->counters.peak_memory = channels->counters.memory;
}

void fcx_count_waiting(struct fcx_channels *channels, ptrdiff_t bytes)
{
    channels->waiting += (size_t)bytes;
    count_memory(channels, (size_t)bytes);
}

static bool keeps_spares(const struct fcx_channels *channels)
{
    return channels->counters.memory <= fcx_part(channels, FCX_SPARE_LIMIT);
}

static void free_spares(struct fcx_channels *channels)
{
    for (size_t size_class = 0; size_class < FCX_PACK_SIZES; size_class++) {
        FCX_FOR_EACH (link, &channels->spare[size_class]) {
            if (keeps_spares(channels))
                return;
            fcx_list_remove(link);
            fcx_pack_free(fcx_pack_at(link));
        }
    }
}

struct fcx_pack *fcx_pack_new(struct fcx_channels *channels, size_t capacity,
                              const struct fabctx_req_ops *ops)
{
    const struct fcx_ep_attrs *attrs = fcx_ep_attrs(channels->ep);
    free_spares(channels);
    struct fcx_pack *pack = malloc(sizeof(*pack) + capacity);
    if (!pack) {
        (void)fcx_fail_memory("packs of messages");
        return NULL;
    }
    *pack = (struct fcx_pack){.channels = channels, .capacity = capacity, .is_copy = !ops};
    fabctx_req_init(&pack->req, ops);
    if (ops && attrs->fabric->local_mr &&
        fabctx_mem_register(attrs->domain, pack->bytes, capacity, FABCTX_MEM_UNCACHED,
                            &pack->mem) != 0) {
        free(pack);
        return NULL;
    }
    channels->waiting += pack->is_copy ? footprint(pack) : 0;
    count_memory(channels, footprint(pack));
    return pack;
}

struct fcx_pack *fcx_pack_copy(struct fcx_channels *channels, const struct fcx_pack *pack)
{
    struct fcx_pack *copy = fcx_pack_new(channels, pack->len, NULL);
    if (!copy)
        return NULL;
    copy->len = pack->len;
    copy->has_messages = pack->has_messages;
    copy->skipped = pack->skipped;
    copy->offset = pack->offset;
    copy->has_handlers = pack->has_handlers;
    copy->matched_count = pack->matched_count;
    copy->matched_offset = pack->matched_offset;
    copy->serial = pack->serial;
    copy->header = pack->header;
    copy->introduction = pack->introduction;
    memcpy(copy->bytes, pack->bytes, pack->len);
    return copy;
}

void fcx_pack_free(struct fcx_pack *pack)
{
    pack->channels->waiting -= pack->is_copy ? footprint(pack) : 0;
    pack->channels->counters.memory -= footprint(pack);
    fabctx_mem_release(pack->mem);
    free(pack);
}

void fcx_packs_free(struct fcx_link *list)
{
    FCX_FOR_EACH (link, list)
        fcx_pack_free(fcx_pack_at(link));
    fcx_list_init(list);
}

static uint8_t class_for(size_t len)
{
    uint8_t size_class = 0;
    while (size_class + 1 < FCX_PACK_SIZES &&
           len + sizeof(struct fcx_introduction) > capacities[size_class])
        size_class++;
    return size_class;
}

size_t fcx_pack_footprint_for(size_t len)
{
    return sizeof(struct fcx_pack) + capacities[class_for(len)];
}

struct fcx_pack *fcx_pack_take(struct fcx_channels *channels, struct fcx_channel *channel,
                               size_t len, bool has_messages)
{
    uint8_t size_class = class_for(len);
    struct fcx_pack *pack;
    if (fcx_list_empty(&channels->spare[size_class])) {
        pack = fcx_pack_new(channels, capacities[size_class], &fcx_sent_pack_ops);
        if (!pack)
            return NULL;
        pack->size_class = size_class;
    } else {
        pack = fcx_pack_at(channels->spare[size_class].next);
        fcx_list_remove(&pack->link);
        FCX_UNPOISON(pack->bytes, pack->capacity);
    }
    pack->len = sizeof(struct fcx_pack_header);
    pack->has_messages = has_messages;
    pack->matcher_messages = 0;
    pack->is_lone = false;
    pack->channel = channel;
    channel->held += footprint(pack);
    channel->unsent += has_messages;
    channels->outgoing += footprint(pack);
    channels->unsent += has_messages;
    return pack;
}

void fcx_pack_uncharge(struct fcx_channels *channels, struct fcx_pack *pack)
{
    pack->channel->held -= footprint(pack);
    pack->channel->unsent -= pack->has_messages;
    pack->channel = NULL;
    channels->outgoing -= footprint(pack);
    channels->unsent -= pack->has_messages;
    channels->has_new_room = true;
}

void fcx_pack_recycle(struct fcx_channels *channels, struct fcx_pack *pack)
{
    if (pack->channel)
        fcx_pack_uncharge(channels, pack);
    if (!keeps_spares(channels)) {
        fcx_pack_free(pack);
        return;
    }
    /* At the front, so that it is taken again while it is still in the cache. */
    fcx_list_append(channels->spare[pack->size_class].next, &pack->link);
    FCX_POISON(pack->bytes, pack->capacity);
}

void fcx_pack_release(struct fcx_channels *channels, struct fcx_pack *pack)
{
    if (pack->is_copy) {
        fcx_pack_free(pack);
        return;
    }
    fcx_list_append(&channels->unposted, &pack->link);
    fcx_ask_for_progress(channels);
    FCX_POISON(pack->bytes, pack->capacity);
}
