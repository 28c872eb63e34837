/* An intrusive hash index, in which the nodes of one key form a queue. No call can fail: without
 * memory to grow, the index only gets slower. */
#ifndef FCX_MATCH_INDEX_H
#define FCX_MATCH_INDEX_H

#include "core/list.h"

#include <stddef.h>
#include <stdint.h>

#define FCX_FIRST_BUCKETS 16

struct fcx_hash_key {
    uint64_t bits, scope;
};

/* may_alias: nodes live inside callers' requests. */
struct __attribute__((may_alias)) fcx_hash_node {
    struct fcx_link same_key;       /* a ring with no head of its own */
    struct fcx_hash_node *next_key; /* in the bucket; only the oldest of a key is there */
};

struct fcx_hash_index;
/* A node's key must not change while it is in the index. */
typedef struct fcx_hash_key fcx_key_of(const struct fcx_hash_index *, const struct fcx_hash_node *);

struct fcx_hash_index {
    struct fcx_hash_node **buckets;
    size_t mask, keys;
    fcx_key_of *key_of;
    struct fcx_hash_node *first_buckets[FCX_FIRST_BUCKETS];
};

void fcx_hash_init(struct fcx_hash_index *index, fcx_key_of *key_of);
/* Forgets all nodes, and frees what it has allocated. */
void fcx_hash_clear(struct fcx_hash_index *index);
void fcx_hash_append(struct fcx_hash_index *index, struct fcx_hash_node *node);
void fcx_hash_remove(struct fcx_hash_index *index, struct fcx_hash_node *node);
/* The oldest node with this key, or NULL. */
struct fcx_hash_node *fcx_hash_find(const struct fcx_hash_index *index, struct fcx_hash_key key);

#endif
