#include "endpoint/peers.h"

#include "core/clock.h"
#include "core/error.h"

#include <stdlib.h>

#define MAX_PEERS ((size_t)1 << 30)

void fcx_peers_init(struct fcx_peers *peers, bool ranked)
{
    *peers = (struct fcx_peers){.first_free = FABCTX_PEER_ANY, .ranked = ranked};
}

void fcx_peers_destroy(struct fcx_peers *peers)
{
    for (size_t i = 0; i < peers->count; i++) {
        struct fcx_peer_ext *ext = peers->table[i].ext;
        /* Only a removal by one of the close's last callbacks still holds its peer. */
        FCX_ASSERT(!ext || ext->references == (peers->table[i].flags & FCX_PEER_REMOVED &&
                                               !fcx_list_empty(&ext->gone)));
        free(ext);
    }
    free(peers->table);
    free(peers->by_rank);
}

static size_t first_slot(const struct fcx_peers *peers, uint32_t rank)
{
    return (size_t)((rank * FCX_HASH_MULTIPLIER) >> 32) & (peers->rank_slots - 1);
}

/* An entry is trusted only if its peer has the rank, so removal need not touch the index. */
fabctx_peer fcx_peers_search(const struct fcx_peers *peers, uint32_t rank)
{
    if (!peers->rank_slots)
        return FABCTX_PEER_ANY;
    for (size_t slot = first_slot(peers, rank); peers->by_rank[slot];
         slot = (slot + 1) & (peers->rank_slots - 1))
        if (peers->table[peers->by_rank[slot] - 1].rank == rank)
            return peers->by_rank[slot] - 1;
    return FABCTX_PEER_ANY;
}

static bool needs_entry(const struct fcx_peers *peers, size_t id)
{
    return peers->table[id].rank != id && !(peers->table[id].flags & FCX_PEER_REMOVED);
}

static void index_rank(struct fcx_peers *peers, uint32_t id)
{
    if (!peers->ranked || !needs_entry(peers, id))
        return;
    size_t slot = first_slot(peers, peers->table[id].rank);
    while (peers->by_rank[slot])
        slot = (slot + 1) & (peers->rank_slots - 1);
    peers->by_rank[slot] = id + 1;
    peers->rank_entries++;
}

static int rebuild_index(struct fcx_peers *peers)
{
    size_t live = 1, slots = 8;
    for (size_t id = 0; id < peers->count; id++)
        live += needs_entry(peers, id);
    while (slots < 2 * live)
        slots *= 2;
    uint32_t *by_rank = calloc(slots, sizeof(*by_rank));
    if (!by_rank)
        return fcx_fail_memory("the index of ranks");
    free(peers->by_rank);
    peers->by_rank = by_rank;
    peers->rank_slots = slots;
    peers->rank_entries = 0;
    for (uint32_t id = 0; id < peers->count; id++)
        index_rank(peers, id);
    return 0;
}

int fcx_peers_reserve(struct fcx_peers *peers)
{
    if (peers->first_free == FABCTX_PEER_ANY && peers->count == peers->capacity) {
        if (peers->count >= MAX_PEERS)
            return fcx_fail(-ENOSPC, "an endpoint holds at most %zu peers", MAX_PEERS);
        /* Growing by a quarter keeps the cost linear and the slack small. */
        size_t capacity = peers->capacity + peers->capacity / 4 + 4;
        struct fcx_peer *table = realloc(peers->table, capacity * sizeof(*table));
        if (!table)
            return fcx_fail_memory("the table of peers");
        peers->table = table;
        peers->capacity = capacity;
    }
    bool crowded = 4 * (peers->rank_entries + 1) > 3 * peers->rank_slots;
    return peers->ranked && crowded ? rebuild_index(peers) : 0;
}

uint32_t fcx_peers_insert(struct fcx_peers *peers, const struct fcx_peer *peer)
{
    uint32_t id;
    if (peers->first_free == FABCTX_PEER_ANY) {
        id = (uint32_t)peers->count++;
    } else {
        id = (uint32_t)peers->first_free;
        peers->first_free = peers->table[id].handle;
    }
    peers->table[id] = *peer;
    index_rank(peers, id);
    return id;
}

void fcx_peers_vacate(struct fcx_peers *peers, uint32_t id)
{
    struct fcx_peer *peer = &peers->table[id];
    free(peer->ext);
    peer->ext = NULL;
    peer->handle = peers->first_free;
    peers->first_free = id;
}

void fcx_peers_withdraw(struct fcx_peers *peers, uint32_t id)
{
    peers->table[id].flags |= FCX_PEER_REMOVED;
    fcx_peers_forget_rank(peers, id);
    /* An endpoint whose only add has failed has no peers yet. */
    if (id + 1 == peers->count && !peers->table[id].ext)
        peers->count--;
    else
        fcx_peers_vacate(peers, id);
}

struct fcx_peer_ext *fcx_peers_ext_get(struct fcx_peers *peers, uint32_t id)
{
    struct fcx_peer *peer = &peers->table[id];
    if (peer->ext)
        return peer->ext;
    struct fcx_peer_ext *ext = malloc(sizeof(*ext));
    if (!ext) {
        (void)fcx_fail_memory("a peer's state");
        return NULL;
    }
    *ext = (struct fcx_peer_ext){.id = id, .last_refusal = FCX_NEVER};
    fcx_list_init(&ext->blocked);
    fcx_list_init(&ext->gone);
    fcx_list_init(&ext->backlog);
    return peer->ext = ext;
}
