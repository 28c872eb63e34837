/* What fabctx reads and writes in shm's regions, which are the mapped files of endpoints.
 *
 * An endpoint has 256 places for the peers that it has added or heard from. shm frees a place when
 * its address is removed, but leaves it marked as connected, does not look whether a message from
 * there is still unmatched, and waits for a dead peer's responses for ever. No call mends that. So
 * these functions know the layouts of libfabric 1.17 to 2.6, and check them against the file. */
#ifndef FCX_OFI_SHM_REGION_H
#define FCX_OFI_SHM_REGION_H

#include "core/list.h"
#include "transport.h"

#define SHM_PLACES 256

/* The region of one of our endpoints. Those of its peers have the same layout. */
struct shm_region {
    struct fcx_link link;
    char *base; /* of a mapping of ours; NULL if the layout is unknown */
    size_t size;
    size_t name_word; /* the index, in the head, of the offset of the name */
    char *peers;      /* the provider's table of places, in layouts that point to it; else NULL */
    size_t peer_size;
};

/* `first` is the endpoint whose address vector this one shares, or NULL before any insert. */
void fcx_shm_region_open(struct shm_region *region, const char *address,
                         const struct shm_region *first);
void fcx_shm_region_close(struct shm_region *region);

/* The provider's mapping of the peer at a place, or NULL. */
const char *fcx_shm_peer_at(const struct shm_region *own, size_t place);
/* Makes messages from the peer with this handle match receives that name `source` instead. Returns
 * whether the layout allows that. */
bool fcx_shm_set_source(const struct shm_region *own, uint64_t handle, uint64_t source);
/* The name of a peer's file. */
const char *fcx_shm_peer_name(const struct shm_region *own, const char *peer);
/* Whether the peer has sent a long message that still points into its region or its process. */
bool fcx_shm_peer_is_sending(const struct shm_region *own, const char *peer);
/* Whether the endpoint of `base` has asked the peer at a place to connect, and has no answer yet.
 */
bool fcx_shm_is_asking(const struct shm_region *own, const char *base, size_t place);
/* Makes the next peer at the place start with a connection request. */
void fcx_shm_reset_place(const struct shm_region *own, size_t place);

/* Whether the provider crashes on a connection request from an endpoint whose file is gone. */
bool fcx_shm_needs_askers_file(const struct shm_region *own);
/* The mark tells peers that an endpoint has closed, though its file has had to stay. */
void fcx_shm_mark_closed(const struct shm_region *own);
bool fcx_shm_is_marked_closed(const char *peer);

/* Whether operations wait in a queue of responses, which fcx_shm_fail can reach. */
bool fcx_shm_has_responses(const struct shm_region *own);
/* Answers a request in place of its peer, with an error, if this endpoint has it. */
void fcx_shm_fail(const struct shm_region *own, const struct fabctx_req *req);

#endif
