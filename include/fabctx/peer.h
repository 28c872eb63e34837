/* Addresses and peers. */
#ifndef FABCTX_PEER_H
#define FABCTX_PEER_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** No address is longer than this. */
#define FABCTX_ADDRESS_MAX 4096

/**
 * Write the endpoint's address, for a peer to add.
 *
 * `*len` is the room in `buf` on entry, and the address's length on return. Addresses are
 * versioned and checksummed bytes, the same on every byte order.
 *
 * Ownership: the buffer stays the caller's.
 * Threads: one at a time on an endpoint, or any with FABCTX_THREADS. Callbacks may call it.
 * Errors: -ENOSPC if the room is too small or `buf` is NULL, with the length in `*len`; -EINVAL.
 */
FABCTX_API int fabctx_ep_address(struct fabctx_ep *ep, void *buf, size_t *len);

/**
 * Add the endpoint at `address` as a peer. Nothing connects until the first use.
 *
 * Bytes after the address's end are ignored. Both endpoints must have the same provider and job,
 * and agree on FABCTX_SOURCE, FABCTX_AM and FABCTX_DEVICE. An endpoint may add itself.
 *
 * Ownership: the address is copied.
 * Threads: as fabctx_ep_address.
 * Errors: -EINVAL for a cut-off, damaged or foreign address; -EPROTO for one of another format
 * version, provider, job or feature set; -EEXIST if a peer has its rank, with that peer in
 * `*peer`; -ENOSPC past the provider's limit; -ESHUTDOWN; -ENOMEM.
 */
FABCTX_API int fabctx_peer_add(struct fabctx_ep *ep, const void *address, size_t len,
                               fabctx_peer *peer);

/**
 * Like fabctx_ep_address, but the provider's own address, for a peer that does not use fabctx.
 *
 * Ownership: the buffer stays the caller's.
 * Threads: as fabctx_ep_address.
 * Errors: as fabctx_ep_address.
 */
FABCTX_API int fabctx_ep_native_address(struct fabctx_ep *ep, void *buf, size_t *len);

/**
 * Add a peer that does not use fabctx, by the address that its fi_getname gave.
 *
 * Only tagged messages reach it. `rank` counts only where the endpoint's own does.
 *
 * Ownership: the address is copied.
 * Threads: as fabctx_ep_address.
 * Errors: as fabctx_peer_add, though little can be checked; -EOPNOTSUPP with FABCTX_DEVICE,
 * and on PSM2 unless PSM2_KASSIST_MODE is set, as it must be to one value in both programs.
 */
FABCTX_API int fabctx_peer_add_native(struct fabctx_ep *ep, const void *address, size_t len,
                                      uint32_t rank, fabctx_peer *peer);

/**
 * Remove a peer, and fail all that waits on it.
 *
 * Its backlog and the receives that name it complete with -ECONNRESET at the next progress. Work
 * that the provider still holds is reported through `overdue`. The number may be given to a new
 * peer once all of that has completed. Its messages may still match a receive from any peer. On
 * shm its address goes on counting against the provider's limit.
 *
 * Ownership: records return in their `complete`. Keys imported from the peer must still be
 * released.
 * Threads: as fabctx_ep_address.
 * Errors: -ENOENT for an unknown peer; -EINVAL; -ENOMEM.
 */
FABCTX_API int fabctx_peer_remove(struct fabctx_ep *ep, fabctx_peer peer);

/** Learns that `peer` has failed. fabctx_last_error says how that is known. */
typedef void fabctx_peer_failure(void *arg, fabctx_peer peer, int status);

/**
 * Set the callback that runs once, from progress, for each peer that is known to have failed.
 *
 * A peer has failed when the provider reports its connection lost, when it accepts no first
 * message within the connect time-out, or when it ran on this host and its process has ended,
 * or it has closed its endpoint and something waits on it. Work
 * that waits on it fails as in fabctx_peer_remove, and new sends give -ECONNRESET. Messages that
 * have already arrived can still be received. NULL clears the callback.
 *
 * Ownership: `arg` stays the caller's.
 * Threads: as fabctx_ep_address.
 * Errors: -EINVAL for a NULL endpoint.
 */
FABCTX_API int fabctx_ep_on_peer_failure(struct fabctx_ep *ep, fabctx_peer_failure *callback,
                                         void *arg);

/**
 * The caller's all-gather: every rank gives `len` bytes at `mine`, and gets those of all ranks, in
 * rank order, at `all`. `len` is the same on every rank. Returns 0 on success.
 */
typedef int fabctx_allgather(void *arg, const void *mine, void *all, size_t len);

/**
 * Add all `ranks` ranks of a job, this one included, so that peer i is rank i.
 *
 * Every rank calls it, on an endpoint that has no peers yet. It calls `allgather` up to three
 * times, the same on every rank, and a failure on one rank is reported on all. A rank whose open
 * failed passes NULL for `ep`, so that the others do not wait for it. Above 16,384 ranks, one that
 * cannot allocate four bytes for each gives -ENOMEM without telling the others.
 *
 * Ownership: `arg` stays the caller's. After a failure, close the endpoint.
 * Threads: one thread; not from a callback.
 * Errors: those of fabctx_peer_add; -EREMOTE if another rank failed; -EIO if `allgather` did.
 */
FABCTX_API int fabctx_connect_all(struct fabctx_ep *ep, size_t ranks, fabctx_allgather *allgather,
                                  void *arg);

#ifdef __cplusplus
}
#endif

#endif
