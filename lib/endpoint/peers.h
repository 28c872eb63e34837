/* An endpoint's table of peers. */
#ifndef FCX_PEERS_H
#define FCX_PEERS_H

#include "core/compiler.h"
#include "core/list.h"
#include "endpoint/process.h"

#include <fabctx/base.h>

/* Reasons why a peer's sends cannot take the hot path. */
enum {
    FCX_PEER_UNCONNECTED = 1, /* the provider has accepted nothing for it yet */
    FCX_PEER_BACKLOGGED = 2,
    FCX_PEER_FAILED = 4,
    FCX_PEER_REMOVED = 8, /* until nothing refers to it, and then until the slot is used again */
    FCX_PEER_NARROW_TAGS = 16, /* it has only FCX_NARROW_TAG_MASK of our tags */
    FCX_PEER_GONE = FCX_PEER_FAILED | FCX_PEER_REMOVED
};

#define FCX_NARROW_TAG_MASK (UINT64_MAX >> 4)

/* What only a peer in use needs. It is made on demand, and kept. */
struct fcx_peer_work {
    struct fcx_link blocked; /* on the endpoint's list while there is a backlog */
    struct fcx_link gone;    /* on the endpoint's list of failures or of removals, until handled */
    struct fcx_link backlog;
    uint32_t id;
    unsigned holds;       /* a removed peer stays until these are dropped */
    int64_t last_refusal; /* of a first message; FCX_NEVER if none was refused */
    int64_t refused_for;
    int64_t next_probe; /* while it refuses: when its endpoint is looked for again */
    const char *failure_cause;
    size_t max_message;                       /* if it is known to differ from ours, else 0 */
    unsigned injections, diverted_injections; /* copies that have not left yet */
    /* The layers' own. */
    struct fcx_rma_peer *rma;
    struct fcx_am_channel *am;
    struct fcx_staging_peer *staging;
};

struct fcx_peer {
    uint64_t handle; /* the transport's; in a free slot, the next free one */
    struct fcx_peer_work *work;
    uint32_t rank;
    uint32_t pid;       /* if it runs on this host, else 0 */
    uint32_t domain_id; /* tells its keys from others'; 0 if it does not use fabctx */
    struct fcx_token token;
    uint8_t obstacles; /* FCX_PEER_* */
};

_Static_assert(sizeof(struct fcx_peer) <= 32, "with growth and the rank index, 64 bytes at most");

struct fcx_peers {
    struct fcx_peer *table;
    size_t count, capacity;
    uint64_t first_free;
    /* Open addressing, of peer numbers plus one. Peers whose number is their rank are left out. */
    uint32_t *by_rank;
    size_t rank_slots, rank_entries;
    bool ranked;
};

void fcx_peers_init(struct fcx_peers *peers, bool ranked);
void fcx_peers_destroy(struct fcx_peers *peers);
/* Makes sure that the next insert cannot fail. */
int fcx_peers_reserve(struct fcx_peers *peers);
uint32_t fcx_peers_insert(struct fcx_peers *peers, const struct fcx_peer *peer);
/* Frees the slot of a removed peer. */
void fcx_peers_vacate(struct fcx_peers *peers, uint32_t id);
/* Undoes an insert, before anything refers to the peer. */
void fcx_peers_withdraw(struct fcx_peers *peers, uint32_t id);
/* NULL, described, without memory. */
struct fcx_peer_work *fcx_peers_work(struct fcx_peers *peers, uint32_t id);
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
