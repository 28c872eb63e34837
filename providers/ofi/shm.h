/* What the files for the shm provider share. */
#ifndef FCX_OFI_SHM_H
#define FCX_OFI_SHM_H

#include "ofi.h"
#include "shm_region.h"

/* The handle of a peer whose file is missing, because it has ended or is on another host. It is
 * never inserted: before 2.6, shm would give its handle, and its messages, to the next peer too. */
#define SHM_NO_FILE SHM_PLACES

/* Each of these replaces or wraps some of an open transport's ops, if it applies. */
int fcx_ofi_shm_track_peers(struct ofi_transport *transport);
int fcx_ofi_use_auxiliaries(struct ofi_transport *transport, uint64_t features);
int fcx_ofi_track_siblings(struct ofi_transport *transport);

size_t fcx_ofi_shm_peer_count(const struct ofi_transport *transport);
/* What a receive names as its sender where it is matched by address. A handle is used again, while
 * its earlier peer's messages may still be unmatched, so this also counts the handle's uses. */
uint64_t fcx_ofi_shm_source(const struct ofi_transport *transport, uint64_t handle);
/* For each endpoint on the transport's address vector. It stays listed until the transport closes.
 */
void fcx_ofi_shm_add_region(struct ofi_transport *transport, struct shm_region *region,
                            const char *address);

#endif
