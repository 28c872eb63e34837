/* An endpoint's table of peers, in which a peer's number is its place, and the index of ranks.
 *
 *     added (UNCONNECTED) -> connected -> FAILED -> REMOVED -> free
 *
 * Any state may lead to FAILED or REMOVED. A removed peer's place is freed when its last reference
 * is dropped, so a record or a layer never finds another peer under the number that it holds. */
#ifndef FCX_PEERS_H
#define FCX_PEERS_H

#include "core/compiler.h"
#include "core/list.h"
#include "core/process.h"

#include <fabctx/base.h>

#define FCX_LAYER_SLOTS 3

/* Any of these keeps a peer's sends off the fast path. Each is set by the file that it names. */
enum {
    FCX_PEER_UNCONNECTED = 1,  /* join.c; contact.c clears it when the provider accepts a post */
    FCX_PEER_BACKLOGGED = 2,   /* backlog.c */
    FCX_PEER_FAILED = 4,       /* failure.c */
    FCX_PEER_REMOVED = 8,      /* failure.c; the table gives it to free places too */
    FCX_PEER_NARROW_TAGS = 16, /* join.c: it gets only tags within `narrow_peer_mask` */
    FCX_PEER_GONE = FCX_PEER_FAILED | FCX_PEER_REMOVED
};

/* A peer's extension: what an idle peer does not need. It is made on demand, and then kept. */
struct fcx_peer_ext {
    uint32_t id;
    unsigned references; /* of layers' slots, inject copies, and records with FCX_PEER_LOST */
    size_t max_message;  /* if it is known to differ from ours, else 0 */
    void *slots[FCX_LAYER_SLOTS];

    /* backlog.c */
    struct fcx_link backlog; /* its operations, in the order of posting */
    struct fcx_link blocked; /* on the endpoint's list while the backlog is not empty */

    /* contact.c */
    int64_t last_refusal; /* of a first message; FCX_NEVER if none is being refused */
    int64_t refused_for;  /* what counts against the connect time-out */
    int64_t next_probe;   /* its process is not looked for again before this */

    /* failure.c */
    struct fcx_link gone; /* on the endpoint's list of failed or of removed peers, until handled */
    const char *failure_cause;

    /* inject.c: copies that have not left yet */
    unsigned injections, intercepted_injections;
};

struct fcx_peer {
    uint64_t handle; /* the transport's; in a free place, the next free one */
    struct fcx_peer_ext *ext;
    uint32_t rank;
    uint32_t pid;       /* if it runs on this host, else 0 */
    uint32_t domain_id; /* tells its keys from others'; 0 if it does not use fabctx */
    struct fcx_token token;
    uint8_t flags; /* FCX_PEER_* */
};

_Static_assert(sizeof(struct fcx_peer) <= 32, "with growth and the rank index, 64 bytes at most");

struct fcx_peers {
    struct fcx_peer *table;
    size_t count, capacity;
    uint64_t first_free;
    /* Open addressing, of peer numbers plus one. Peers whose number is their rank are left out. */
    uint32_t *by_rank;
    size_t rank_slots, rank_entries;
    bool ranked; /* ranks are unique, and can be searched for */
};

void fcx_peers_init(struct fcx_peers *peers, bool ranked);
void fcx_peers_destroy(struct fcx_peers *peers);
/* Makes sure that the next insert cannot fail. */
int fcx_peers_reserve(struct fcx_peers *peers);
uint32_t fcx_peers_insert(struct fcx_peers *peers, const struct fcx_peer *peer);
/* Frees the place of a removed peer. */
void fcx_peers_vacate(struct fcx_peers *peers, uint32_t id);
/* Undoes an insert, before anything refers to the peer. */
void fcx_peers_withdraw(struct fcx_peers *peers, uint32_t id);
/* NULL, described, without memory. */
struct fcx_peer_ext *fcx_peers_ext_get(struct fcx_peers *peers, uint32_t id);
fabctx_peer fcx_peers_search(const struct fcx_peers *peers, uint32_t rank);

/* FABCTX_PEER_ANY if no peer has this rank. */
static inline fabctx_peer fcx_peers_by_rank(const struct fcx_peers *peers, uint32_t rank)
{
    if (fcx_likely(rank < peers->count && peers->table[rank].rank == rank))
        return rank;
    return fcx_peers_search(peers, rank);
}

/* Takes a removed peer's rank out of use. */
static inline void fcx_peers_forget_rank(struct fcx_peers *peers, uint32_t id)
{
    peers->table[id].rank = UINT32_MAX;
}

#endif
