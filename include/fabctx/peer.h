/*
 * This header exchanges addresses, and adds, finds and removes an endpoint's peers. services.md
 * explains peers that come and go.
 */
#ifndef FABCTX_PEER_H
#define FABCTX_PEER_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** No address is longer than this many bytes. */
#define FABCTX_ADDRESS_MAX 4096

/** No name is longer than this many bytes, with its terminating null. */
#define FABCTX_NAME_MAX 5472

/**
 * Write the address of an endpoint into `buf`, for other processes to pass to fabctx_peer_add.
 *
 * On entry, `*len` is the size of `buf`, for which FABCTX_ADDRESS_MAX is always enough. On return,
 * it is the length of the address. An address has a version and a checksum, and does not depend on
 * the byte order of the host.
 *
 * Errors:
 *   -ENOSPC: `buf` is too small or NULL. `*len` has been set to the size that is needed.
 *   -ESHUTDOWN: A close has already shut the provider down.
 */
FABCTX_API int fabctx_ep_address(struct fabctx_ep *ep, void *buf, size_t *len);

/**
 * Add the endpoint that has `address` as a peer, and store its number in `*peer`.
 *
 * No connection is made until the first operation. `len` may be greater than the length of the
 * address. Both endpoints must have the same provider and job name, and must agree on
 * FABCTX_SOURCE, FABCTX_AM, FABCTX_DEVICE and FABCTX_MATCH. An endpoint may add itself.
 *
 * Errors:
 *   -EINVAL: The address is truncated or damaged, or is not an address of fabctx.
 *   -EPROTO: The address has another format version, channel version, provider, job name or set of
 *     features, or a setting of the provider differs that must be equal.
 *   -EEXIST: With one of those features, this endpoint is a peer already. With one of the first
 *     three, it may also be another with its rank. `*peer` has been set to its number.
 *   -ENOSPC: The provider's limit on peers has been reached.
 *   -ESHUTDOWN: The endpoint is being closed.
 */
FABCTX_API int fabctx_peer_add(struct fabctx_ep *ep, const void *address, size_t len,
                               fabctx_peer *peer);

/**
 * Write the name of an endpoint into `text`, for other processes to pass to fabctx_peer_lookup.
 *
 * A name is the endpoint's address as one word of letters, digits, hyphens and underscores, so it
 * needs no quoting in a file, a command line or a registry. It is valid until the endpoint closes.
 *
 * On entry, `*len` is the size of `text`, for which FABCTX_NAME_MAX is always enough. On return, it
 * is the length of the name with its terminating null.
 *
 * Errors: It fails as fabctx_ep_address does.
 */
FABCTX_API int fabctx_ep_name(struct fabctx_ep *ep, char *text, size_t *len);

/**
 * Add a peer by its name, or by the "host:port" at which it listens, and store its number in
 * `*peer`.
 *
 * `name` may have blanks and line ends around it. An IPv6 address goes in brackets, as in
 * "[::1]:4000". The call waits for no answer from the peer, though it does wait for the system's
 * resolver if the host is not numeric.
 *
 * With FABCTX_AM, FABCTX_DEVICE or FABCTX_MATCH, the endpoint introduces itself at the next
 * progress. Tagged sends and one-sided operations wait until the peer has accepted it. If the peer
 * refuses it, or has not accepted it within `connect_timeout_ms`, the peer fails with the cause.
 * Without those features nothing can be checked of a peer that is given as "host:port".
 *
 * Errors:
 *   -EINVAL: `name` is neither a whole name nor a "host:port", or its host is a wildcard.
 *   -EADDRNOTAVAIL: The host is unknown.
 *   -EAFNOSUPPORT: This endpoint cannot reach an address of that IP version.
 *   -EOPNOTSUPP: It is a "host:port", and the provider has no ports, or the endpoint has
 *     FABCTX_SOURCE with none of the three features above.
 *   Any error of fabctx_peer_add.
 */
FABCTX_API int fabctx_peer_lookup(struct fabctx_ep *ep, const char *name, fabctx_peer *peer);

/**
 * Find the peer that has `address`, and store its number in `*peer`.
 *
 * An address belongs to one opening of an endpoint, so that of a restarted process does not find
 * its predecessor. A peer that has failed is found until it is removed. One that was looked up by
 * "host:port" is found once it has answered.
 *
 * Errors:
 *   -ENOENT: No peer has this address.
 *   -EINVAL: The address is truncated or damaged, or is not an address of fabctx.
 *   -EPROTO: The address has another format version.
 */
FABCTX_API int fabctx_peer_find(struct fabctx_ep *ep, const void *address, size_t len,
                                fabctx_peer *peer);

/**
 * Keep a pointer of yours with a peer, until it is replaced or the peer is removed.
 *
 * Ownership: The library never follows or frees `data`.
 * Errors: It returns -ENOENT if there is no such peer.
 */
FABCTX_API int fabctx_peer_set_data(struct fabctx_ep *ep, fabctx_peer peer, void *data);

/**
 * Return the pointer that fabctx_peer_set_data has kept with a peer, even one that has failed.
 *
 * Errors: It returns NULL if none was set, or if there is no such peer.
 */
FABCTX_API void *fabctx_peer_data(struct fabctx_ep *ep, fabctx_peer peer);

/**
 * Write the provider's own address of an endpoint, for a peer that does not use fabctx.
 *
 * `buf` and `len` are used as in fabctx_ep_address.
 *
 * Errors: It fails as fabctx_ep_address does.
 */
FABCTX_API int fabctx_ep_native_address(struct fabctx_ep *ep, void *buf, size_t *len);

/**
 * Add a peer that does not use fabctx, by the address that its fi_getname returned.
 *
 * Such a peer can exchange tagged messages, but no active messages. `rank` is the rank that it
 * stands for, which matters only with FABCTX_SOURCE or FABCTX_AM. providers.md says what the peer
 * must do.
 *
 * Errors: It fails as fabctx_peer_add does, although it can check little of the address. It returns
 * -EOPNOTSUPP with FABCTX_DEVICE or FABCTX_MATCH. It also does so on PSM2 unless PSM2_KASSIST_MODE
 * is set, which must have the same value in both programs.
 */
FABCTX_API int fabctx_peer_add_native(struct fabctx_ep *ep, const void *address, size_t len,
                                      uint32_t rank, fabctx_peer *peer);

/**
 * Remove a peer, and fail the operations that wait for it.
 * At the next progress, the operations in its backlog and the receives that name it complete with
 * -ECONNRESET. Those that the provider still holds become overdue, and within a second it is made
 * to give them up, wherever services.md says that it can be. When all have completed, the peer's
 * number may be given to a new peer.
 *
 * Its active messages that have not been handled are dropped, and so are yours that have not left.
 * Its tagged messages may still match a receive from any peer; see matching.md for FABCTX_MATCH.
 *
 * With FABCTX_AM, FABCTX_DEVICE or FABCTX_MATCH, the peer is told. If either endpoint has no rank,
 * or came by lookup or arrival, the peer then takes this one for failed. Otherwise it does not, and
 * what it goes on to send is kept, as that of any sender which is not added yet.
 *
 * Ownership: You must still release the keys that you imported from the peer.
 * Errors: It returns -ENOENT if there is no such peer.
 */
FABCTX_API int fabctx_peer_remove(struct fabctx_ep *ep, fabctx_peer peer);

/**
 * The callback that reports a failed peer.
 *
 * `arg` is the argument that was given to fabctx_ep_on_peer_failure, and `status` is -ECONNRESET.
 * Inside the callback, fabctx_last_error says how the failure was detected.
 */
typedef void fabctx_peer_failure(void *arg, fabctx_peer peer, int status);

/**
 * Set the callback that progress runs once for each peer that has failed.
 *
 * A NULL `callback` removes it. A peer has failed in any of these cases:
 *   The provider reports that the connection is lost.
 *   The peer accepts no first message within `connect_timeout_ms` of struct fabctx_ep_opts.
 *   The peer ran on this host, and its process has ended.
 *   The peer runs on this host and has closed its endpoint, and an operation is waiting for it.
 *   With FABCTX_AM, FABCTX_DEVICE or FABCTX_MATCH, it has said goodbye or refused this endpoint.
 *   A pack of messages between the two was lost.
 *
 * Operations that wait for a failed peer end as described for fabctx_peer_remove, and new sends to
 * it fail with -ECONNRESET. Its messages that have already arrived can still be received.
 *
 * Ownership: The endpoint keeps `callback` and `arg` until they are replaced, or until it is
 * closed.
 * Errors: It returns -EINVAL if `ep` is NULL.
 */
FABCTX_API int fabctx_ep_on_peer_failure(struct fabctx_ep *ep, fabctx_peer_failure *callback,
                                         void *arg);

/**
 * The callback that decides on an endpoint which has made contact without having been added.
 *
 * `arg` is the argument that was given to fabctx_ep_on_peer_arrival. `peer` is a peer already, so
 * the callback may keep a pointer with it and post for it. Return 0 to keep it. Any other value
 * removes it, drops its messages and what was posted for it, and makes its sends fail.
 */
typedef int fabctx_peer_arrival(void *arg, fabctx_peer peer);

/**
 * Set the callback that progress runs when an endpoint that was not added first makes contact.
 *
 * It runs before any of that endpoint's messages. A NULL `accept` removes it. Without a callback
 * nobody is added, and the sender waits until you add it or set one.
 *
 * The callback does not run for an endpoint of another job, or for one whose rank a live peer has.
 * Those are refused. A job name is not authentication: anyone who can reach the endpoint can claim
 * it.
 *
 * A sender that has a rank, and has added this endpoint with fabctx_peer_add, does not wait to be
 * accepted. Its tagged messages and one-sided operations can therefore get through unasked.
 *
 * Ownership: The endpoint keeps `accept` and `arg` until they are replaced, or until it is closed.
 * Errors: It returns -EOPNOTSUPP if the endpoint has none of FABCTX_AM, FABCTX_DEVICE and
 * FABCTX_MATCH.
 */
FABCTX_API int fabctx_ep_on_peer_arrival(struct fabctx_ep *ep, fabctx_peer_arrival *accept,
                                         void *arg);

/**
 * The all-gather that you provide to fabctx_connect_all.
 *
 * Each rank contributes the `len` bytes at `mine`, and must store the contributions of all ranks at
 * `all`, in rank order. `len` is the same on every rank. The function returns 0 on success, and any
 * other value on failure.
 */
typedef int fabctx_allgather(void *arg, const void *mine, void *all, size_t len);

/**
 * Add all `ranks` ranks of a job as peers, including this one, so that peer i is rank i.
 *
 * Every rank must call it, with an endpoint that has no peers yet. It calls `allgather` up to three
 * times, equally often on every rank, and reports a failure of one rank on all of them. A rank
 * whose open failed should pass NULL for `ep`, so that the others do not wait for it.
 *
 * There is one exception. In a job of more than 16,384 ranks, a rank that cannot allocate four
 * bytes for each rank returns -ENOMEM without telling the others.
 *
 * Ownership: After a failure, close the endpoint.
 * Threads: No other thread may be using the endpoint. Do not call it inside a callback.
 * Errors:
 *   -EREMOTE: Another rank failed.
 *   -EIO: `allgather` failed.
 *   -EINVAL: `ep` is NULL or has peers, or `ranks` is 0 or above FABCTX_RANK_LIMIT.
 *   Any error of fabctx_peer_add.
 */
FABCTX_API int fabctx_connect_all(struct fabctx_ep *ep, size_t ranks, fabctx_allgather *allgather,
                                  void *arg);

#ifdef __cplusplus
}
#endif

#endif
