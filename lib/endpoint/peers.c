#include "endpoint/peers.h"

#include "core/clock.h"
#include "core/error.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PEERS ((size_t)1 << 30)

void fcx_peers_init(struct fcx_peers *peers)
{
    *peers = (struct fcx_peers){.first_free = FABCTX_PEER_ANY};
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
    for (enum fcx_peer_key key = 0; key < FCX_PEER_KEYS; key++)
        free(peers->indexes[key].slots);
}

static uint64_t value_of(const struct fcx_peers *peers, enum fcx_peer_key key, size_t id)
{
    return key == FCX_BY_RANK ? peers->table[id].rank : peers->incarnations[id];
}

static size_t first_slot(const struct fcx_peer_index *index, uint64_t value)
{
    return (size_t)((value * FCX_HASH_MULTIPLIER) >> 32) & (index->size - 1);
}

fabctx_peer fcx_peers_search(const struct fcx_peers *peers, enum fcx_peer_key key, uint64_t value)
{
    const struct fcx_peer_index *index = &peers->indexes[key];
    if (!index->size)
        return FABCTX_PEER_ANY;
    for (size_t slot = first_slot(index, value); index->slots[slot];
         slot = (slot + 1) & (index->size - 1))
        if (value_of(peers, key, index->slots[slot] - 1) == value)
            return index->slots[slot] - 1;
    return FABCTX_PEER_ANY;
}

static bool needs_entry(const struct fcx_peers *peers, enum fcx_peer_key key, size_t id)
{
    uint64_t value = value_of(peers, key, id);
    return key == FCX_BY_RANK ? value != id && value != FABCTX_RANK_NONE : value != 0;
}

static void enter(struct fcx_peers *peers, enum fcx_peer_key key, uint32_t id)
{
    struct fcx_peer_index *index = &peers->indexes[key];
    if (!index->wanted || !needs_entry(peers, key, id))
        return;
    size_t slot = first_slot(index, value_of(peers, key, id));
    while (index->slots[slot])
        slot = (slot + 1) & (index->size - 1);
    index->slots[slot] = id + 1;
    index->used++;
}

static int rebuild(struct fcx_peers *peers, enum fcx_peer_key key)
{
    size_t live = 1, size = 8;
    for (size_t id = 0; id < peers->count; id++)
        live += needs_entry(peers, key, id);
    while (size < 2 * live)
        size *= 2;
    uint32_t *slots = calloc(size, sizeof(*slots));
    if (!slots)
        return fcx_fail_memory("an index of peers");
    free(peers->indexes[key].slots);
    peers->indexes[key] = (struct fcx_peer_index){.slots = slots, .size = size, .wanted = true};
    for (uint32_t id = 0; id < peers->count; id++)
        enter(peers, key, id);
    return 0;
}

int fcx_peers_want_index(struct fcx_peers *peers, enum fcx_peer_key key)
{
    if (!peers->count)
        peers->indexes[key].wanted = true;
    return peers->indexes[key].wanted ? 0 : rebuild(peers, key);
}

static int grow(struct fcx_peers *peers)
{
    if (peers->count >= MAX_PEERS)
        return fcx_fail(-ENOSPC, "an endpoint holds at most %zu peers", MAX_PEERS);
    /* Growing by a quarter keeps the cost linear and the slack small. */
    size_t capacity = peers->capacity + peers->capacity / 4 + 4;
    struct fcx_peer *table =
        realloc(peers->table, capacity * (sizeof(*table) + sizeof(*peers->incarnations)));
    if (!table)
        return fcx_fail_memory("the table of peers");
    peers->incarnations = memmove(table + capacity, table + peers->capacity,
                                  peers->count * sizeof(*peers->incarnations));
    peers->table = table;
    peers->capacity = capacity;
    return 0;
}

int fcx_peers_reserve(struct fcx_peers *peers)
{
    bool full = peers->first_free == FABCTX_PEER_ANY && peers->count == peers->capacity;
    int status = full ? grow(peers) : 0;
    for (enum fcx_peer_key key = 0; key < FCX_PEER_KEYS && !status; key++) {
        const struct fcx_peer_index *index = &peers->indexes[key];
        if (index->wanted && 4 * (index->used + 1) > 3 * index->size)
            status = rebuild(peers, key);
    }
    return status;
}

void fcx_peers_set_incarnation(struct fcx_peers *peers, uint32_t id, uint64_t incarnation)
{
    peers->incarnations[id] = incarnation;
    enter(peers, FCX_BY_INCARNATION, id);
}

uint32_t fcx_peers_insert(struct fcx_peers *peers, const struct fcx_peer *peer,
                          uint64_t incarnation)
{
    uint32_t id;
    if (peers->first_free == FABCTX_PEER_ANY) {
        id = (uint32_t)peers->count++;
    } else {
        id = (uint32_t)peers->first_free;
        peers->first_free = peers->table[id].handle;
    }
    peers->table[id] = *peer;
    enter(peers, FCX_BY_RANK, id);
    fcx_peers_set_incarnation(peers, id, incarnation);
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
    fcx_peers_forget(peers, id);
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
