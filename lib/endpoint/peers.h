/* An endpoint's table of peers, in which a peer's number is its place, and its indexes.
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

#include <fabctx/ep.h>

#define FCX_LAYER_SLOTS 4

/* These give a rank its meaning, and so both ends must agree on them. */
#define FCX_RANKED_FEATURES (FABCTX_SOURCE | FABCTX_AM | FABCTX_DEVICE)

/* Any of these keeps a peer's sends off the fast path. Each is set by the file that it names. */
enum {
    FCX_PEER_UNCONNECTED = 1,   /* join.c; contact.c clears it when the provider accepts a post */
    FCX_PEER_BACKLOGGED = 2,    /* backlog.c */
    FCX_PEER_FAILED = 4,        /* failure.c */
    FCX_PEER_REMOVED = 8,       /* failure.c; the table gives it to free places too */
    FCX_PEER_NARROW_TAGS = 16,  /* join.c: it gets only tags within `narrow_peer_mask` */
    FCX_PEER_UNINTRODUCED = 32, /* join.c: the layers must introduce us before the first post */
    FCX_PEER_UNACCEPTED = 64,   /* join.c: only untagged messages leave until it has accepted us */
    FCX_PEER_ALIASED = 128,     /* contact.c: tagged messages to it carry `alias` as our rank */
    FCX_PEER_GONE = FCX_PEER_FAILED | FCX_PEER_REMOVED
};

/* A peer's extension: what an idle peer does not need. It is made on demand, and then kept. */
struct fcx_peer_ext {
    uint32_t id;
    unsigned references; /* of layers' slots, inject copies, and records with FCX_PEER_LOST */
    size_t max_message;  /* if it is known to differ from ours, else 0 */
    void *slots[FCX_LAYER_SLOTS];
    void *data;           /* the user's */
    uint64_t socket_hash; /* of its port; 0 if it has none, or came by fabctx_connect_all */

    /* backlog.c */
    struct fcx_link backlog; /* its operations, in the order of posting */
    struct fcx_link blocked; /* on the endpoint's list while the backlog is not empty */

    /* contact.c */
    int64_t last_refusal; /* of a post; FCX_NEVER if none is being refused */
    int64_t refused_for;  /* since the provider last took one */
    int64_t port_open_at; /* the `refused_for` at which its port was last found open */
    int64_t next_probe;   /* its process is not looked for again before this */
    uint32_t alias;

    /* failure.c */
    struct fcx_link gone; /* on the endpoint's list of failed or of removed peers, until handled */
    const char *failure_cause;
    bool unreachable; /* it has failed in such a way that no farewell could reach it */

    /* give_up.c: the last tick at which it had operations left, and the first at which it was gone
     */
    uint64_t give_up_tick, gone_tick;

    /* farewell.c */
    struct fcx_farewell *farewell; /* one that still uses its handle */

    /* inject.c: copies that have not left yet */
    unsigned injections, intercepted_injections;
};

struct fcx_peer {
    uint64_t handle; /* the transport's; in a free place, the next free one */
    struct fcx_peer_ext *ext;
    /* With an envelope, a peer that has no rank, or an unknown one, gets an alias from us here. */
    uint32_t rank;
    uint32_t pid;       /* if it runs on this host, else 0 */
    uint32_t domain_id; /* tells its keys from others'; 0 if it does not use fabctx */
    struct fcx_token token;
    uint8_t flags; /* FCX_PEER_* */
};

_Static_assert(sizeof(struct fcx_peer) <= 32, "the fast paths index the table by a shift");

enum fcx_peer_key {
    FCX_BY_RANK, /* peers whose number is their rank are left out */
    FCX_BY_INCARNATION,
    FCX_PEER_KEYS
};

/* Open addressing, of peer numbers plus one. An entry is trusted only if its peer has the key, so a
 * removal need not touch it. */
struct fcx_peer_index {
    uint32_t *slots;
    size_t size, used;
    bool wanted;
};

struct fcx_peers {
    struct fcx_peer *table;
    size_t count, capacity;
    uint64_t first_free;
    /* They follow `table` in its allocation, and are 0 where unknown. A peer that was looked up by
     * its port has its `socket_hash` here until it answers. */
    uint64_t *incarnations;
    struct fcx_peer_index indexes[FCX_PEER_KEYS];
};

void fcx_peers_init(struct fcx_peers *peers);
void fcx_peers_destroy(struct fcx_peers *peers);
/* From now on peers can be searched for by this key. */
int fcx_peers_want_index(struct fcx_peers *peers, enum fcx_peer_key key);
/* Makes sure that the next insert, or the next change of a peer's keys, cannot fail. */
int fcx_peers_reserve(struct fcx_peers *peers);
uint32_t fcx_peers_insert(struct fcx_peers *peers, const struct fcx_peer *peer,
                          uint64_t incarnation);
void fcx_peers_set_incarnation(struct fcx_peers *peers, uint32_t id, uint64_t incarnation);
/* Frees the place of a removed peer. */
void fcx_peers_vacate(struct fcx_peers *peers, uint32_t id);
/* Undoes an insert, before anything refers to the peer. */
void fcx_peers_withdraw(struct fcx_peers *peers, uint32_t id);
/* NULL, described, without memory. */
struct fcx_peer_ext *fcx_peers_ext_get(struct fcx_peers *peers, uint32_t id);
/* FABCTX_PEER_ANY if no peer has this value. */
fabctx_peer fcx_peers_search(const struct fcx_peers *peers, enum fcx_peer_key key, uint64_t value);

static inline fabctx_peer fcx_peers_by_rank(const struct fcx_peers *peers, uint32_t rank)
{
    if (fcx_likely(rank < peers->count && peers->table[rank].rank == rank))
        return rank;
    return fcx_peers_search(peers, FCX_BY_RANK, rank);
}

/* Takes a removed peer's keys out of use. */
static inline void fcx_peers_forget(struct fcx_peers *peers, uint32_t id)
{
    peers->table[id].rank = FABCTX_RANK_NONE;
    peers->incarnations[id] = 0;
}

#endif
