/* Finding a channel by our token, and by the other end's incarnation. Tokens are given out in turn
 * from a random start, so a pack for an earlier channel, or for an earlier endpoint at this
 * address, finds none. */
#include "channel/channel.h"

#include "core/error.h"

#include <stdlib.h>

#define FIRST_SLOTS 8

static struct fcx_channel **bucket_of(const struct fcx_channel_table *table, uint64_t incarnation)
{
    return &table->slots[(incarnation * FCX_HASH_MULTIPLIER) >> 32 & table->mask].by_incarnation;
}

/* Channels whose incarnation is unknown stay out of the buckets, where they would share one. */
static void enter(struct fcx_channel_table *table, struct fcx_channel *channel)
{
    table->slots[channel->token & table->mask].by_token = channel;
    if (!channel->incarnation)
        return;
    struct fcx_channel **bucket = bucket_of(table, channel->incarnation);
    channel->next_in_bucket = *bucket;
    *bucket = channel;
}

/* Tokens that differ in their low bits still do so with one bit more. */
static int resize(struct fcx_channel_table *table, size_t size)
{
    struct fcx_channel_slot *old = table->slots, *slots = calloc(size, sizeof(*slots));
    if (!slots)
        return fcx_fail_memory("the table of channels");
    size_t old_size = old ? (size_t)table->mask + 1 : 0;
    table->slots = slots;
    table->mask = (uint32_t)(size - 1);
    for (size_t i = 0; i < old_size; i++)
        if (old[i].by_token)
            enter(table, old[i].by_token);
    free(old);
    return 0;
}

int fcx_table_init(struct fcx_channel_table *table, uint32_t first_token)
{
    *table = (struct fcx_channel_table){.last_token = first_token};
    return resize(table, FIRST_SLOTS);
}

void fcx_table_destroy(struct fcx_channel_table *table)
{
    FCX_ASSERT(!table->count);
    free(table->slots);
}

int fcx_table_insert(struct fcx_channel_table *table, struct fcx_channel *channel)
{
    int status = table->count > table->mask / 2 ? resize(table, 2 * ((size_t)table->mask + 1)) : 0;
    if (status)
        return status;
    do
        channel->token = ++table->last_token;
    while (!channel->token || table->slots[channel->token & table->mask].by_token);
    enter(table, channel);
    table->count++;
    return 0;
}

void fcx_table_remove(struct fcx_channel_table *table, struct fcx_channel *channel)
{
    table->slots[channel->token & table->mask].by_token = NULL;
    table->count--;
    if (!channel->incarnation)
        return;
    struct fcx_channel **at = bucket_of(table, channel->incarnation);
    while (*at != channel)
        at = &(*at)->next_in_bucket;
    *at = channel->next_in_bucket;
}

void fcx_table_set_incarnation(struct fcx_channel_table *table, struct fcx_channel *channel,
                               uint64_t incarnation)
{
    FCX_ASSERT(!channel->incarnation);
    channel->incarnation = incarnation;
    enter(table, channel);
}

struct fcx_channel *fcx_table_next(const struct fcx_channel_table *table, uint64_t incarnation,
                                   const struct fcx_channel *after)
{
    struct fcx_channel *channel = after ? after->next_in_bucket : *bucket_of(table, incarnation);
    while (channel && channel->incarnation != incarnation)
        channel = channel->next_in_bucket;
    return channel;
}
