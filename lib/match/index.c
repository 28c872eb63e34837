#include "match/index.h"

#include "core/compiler.h"

#include <stdlib.h>
#include <string.h>

/* Keys that differ only in these low bits get neighbouring buckets. Tags often count up, and the
 * buckets of many would otherwise miss the cache each time. */
#define NEIGHBOUR_BITS 6
/* An index that has become empty keeps this many buckets for the next time. */
#define KEPT_BUCKETS 4096
#define GROWTH 4

static struct fcx_hash_node **bucket_of(const struct fcx_hash_index *index, struct fcx_hash_key key)
{
    uint64_t hash =
        ((key.bits >> NEIGHBOUR_BITS) + key.scope * FCX_HASH_MULTIPLIER) * FCX_HASH_MULTIPLIER;
    hash = (hash ^ hash >> 32) * FCX_HASH_MULTIPLIER >> 32;
    return &index->buckets[(hash + key.bits) & index->mask];
}

/* The pointer to the oldest node of the key, or the NULL at the end of its bucket. */
static struct fcx_hash_node **place_of(const struct fcx_hash_index *index, struct fcx_hash_key key)
{
    struct fcx_hash_node **place = bucket_of(index, key);
    for (; *place; place = &(*place)->next_key) {
        struct fcx_hash_key found = index->key_of(index, *place);
        if (found.bits == key.bits && found.scope == key.scope)
            break;
    }
    return place;
}

void fcx_hash_init(struct fcx_hash_index *index, fcx_key_of *key_of)
{
    *index = (struct fcx_hash_index){
        .buckets = index->first_buckets, .mask = FCX_FIRST_BUCKETS - 1, .key_of = key_of};
}

static void free_buckets(struct fcx_hash_index *index, struct fcx_hash_node **buckets)
{
    if (buckets != index->first_buckets)
        free((void *)buckets);
}

void fcx_hash_clear(struct fcx_hash_index *index)
{
    free_buckets(index, index->buckets);
    fcx_hash_init(index, index->key_of);
}

static void grow(struct fcx_hash_index *index)
{
    size_t old_count = index->mask + 1;
    struct fcx_hash_node **old = index->buckets;
    struct fcx_hash_node **buckets =
        (struct fcx_hash_node **)calloc(GROWTH * old_count, sizeof(struct fcx_hash_node *));
    if (!buckets)
        return;
    index->buckets = buckets;
    index->mask = GROWTH * old_count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (struct fcx_hash_node *node = old[i], *next; node; node = next) {
            struct fcx_hash_node **bucket = bucket_of(index, index->key_of(index, node));
            next = node->next_key;
            node->next_key = *bucket;
            *bucket = node;
        }
    }
    free_buckets(index, old);
}

void fcx_hash_append(struct fcx_hash_index *index, struct fcx_hash_node *node)
{
    struct fcx_hash_node **place = place_of(index, index->key_of(index, node));
    if (*place) {
        fcx_list_append(&(*place)->same_key, &node->same_key);
        return;
    }
    fcx_list_init(&node->same_key);
    node->next_key = NULL;
    *place = node;
    if (++index->keys > index->mask / 2)
        grow(index);
}

void fcx_hash_remove(struct fcx_hash_index *index, struct fcx_hash_node *node)
{
    struct fcx_hash_node **place = place_of(index, index->key_of(index, node));
    struct fcx_hash_node *heir = (struct fcx_hash_node *)node->same_key.next;
    FCX_ASSERT(*place);
    fcx_list_remove(&node->same_key);
    if (*place != node)
        return;
    if (heir != node) {
        heir->next_key = node->next_key;
        *place = heir;
        return;
    }
    *place = node->next_key;
    if (!--index->keys && index->mask >= KEPT_BUCKETS)
        fcx_hash_clear(index);
}

struct fcx_hash_node *fcx_hash_find(const struct fcx_hash_index *index, struct fcx_hash_key key)
{
    return *place_of(index, key);
}
