/* This header opens and closes endpoints, which behave the same on libfabric, PSM2 and UCX. */
#ifndef FABCTX_EP_H
#define FABCTX_EP_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Every rank is below this number. */
#define FABCTX_RANK_LIMIT (1u << 24)

/**
 * As the `rank` of struct fabctx_ep_opts, this says that the endpoint has none. Any number of peers
 * may have none.
 */
#define FABCTX_RANK_NONE UINT32_MAX

/** fabctx_ep_close returns this if messages that count as sent may never arrive. */
#define FABCTX_UNCONFIRMED 1

/** The options of fabctx_ep_open. */
struct fabctx_ep_opts {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /**
     * The provider: "psm2", "psm2-native", "shm", "tcp", "ucx", or another of libfabric's. The
     * default is the environment variable FABCTX_PROVIDER, or else the first provider for this
     * host's network adapters that opens, or else tcp.
     */
    const char *provider;
    /**
     * The NIC, such as "hfi1_0" or "lo". The default is the environment variable FABCTX_NIC, or
     * else the provider's choice.
     */
    const char *nic;
    /**
     * Any of FABCTX_THREADS, FABCTX_SLEEP, FABCTX_SOURCE, FABCTX_RMA, FABCTX_ATOMIC, FABCTX_AM,
     * FABCTX_DEVICE and FABCTX_MATCH; none by default. Tagged messages need no feature. Setting the
     * environment variable FABCTX_MATCHING to "fabctx" adds FABCTX_MATCH.
     */
    uint64_t features;
    /** A number below FABCTX_RANK_LIMIT that no other endpoint of the job has, or FABCTX_RANK_NONE.
     * It matters only with FABCTX_SOURCE, FABCTX_AM or FABCTX_DEVICE. With no rank, FABCTX_SOURCE
     * implies FABCTX_AM, unless there is FABCTX_DEVICE.
     */
    uint32_t rank;
    /**
     * Another endpoint's domain, from fabctx_ep_domain, whose provider, NIC and registrations this
     * endpoint will share. By default the endpoint gets a new domain.
     */
    struct fabctx_domain *domain;
    /**
     * The name of the job. Only endpoints with the same name can be peers. The default is the
     * environment variable FABCTX_JOB, or else the name that PMIx or Slurm gave the job, or else
     * none.
     */
    const char *job;
    /**
     * A peer has failed if it accepts no first message within this many milliseconds of progress
     * here. A negative value means no limit. The default is the environment variable
     * FABCTX_CONNECT_TIMEOUT_MS, or else 60,000. Unless this field is set, the limit does not apply
     * to a peer on this host whose endpoint is known to be open.
     */
    int64_t connect_timeout_ms;
    /**
     * The file to which a trace is written at close. Setting it switches tracing on. The default is
     * the environment variable FABCTX_TRACE, or else no file.
     */
    const char *trace_path;
    /**
     * The number of most recent events that the trace keeps. Setting it switches tracing on. The
     * default is the environment variable FABCTX_TRACE_EVENTS, or else 65,536.
     */
    size_t trace_events;
    /**
     * The limit on the buffers of active messages, in bytes. The default is the environment
     * variable FABCTX_AM_MEMORY, or else 16 MiB.
     */
    size_t am_memory;
    /**
     * With FABCTX_DEVICE, forces GPU messages onto FABCTX_PATH_DIRECT, FABCTX_PATH_IPC or
     * FABCTX_PATH_STAGED. The default is the environment variable FABCTX_DEVICE_PATH, or else
     * FABCTX_PATH_AUTO.
     */
    uint64_t device_path;
    /**
     * With FABCTX_DEVICE, the limit on pinned host memory, in bytes. The default is the environment
     * variable FABCTX_PINNED_MEMORY, or else 64 MiB.
     */
    size_t pinned_memory;
    /**
     * With FABCTX_DEVICE, the limit on peers' GPU memory that stays mapped, in bytes. The default
     * is the environment variable FABCTX_IPC_MEMORY, or else 16 GiB.
     */
    size_t ipc_memory;
    /**
     * Where the endpoint listens for fabctx_peer_lookup, as "host:port" or "[IPv6 address]:port".
     * Port 0 picks a free one. Only tcp and ucx have ports. By default the endpoint can be reached
     * only through its address or its name.
     */
    const char *listen;
    /**
     * With FABCTX_MATCH, the limit on the memory of messages that have arrived before their
     * receives, in bytes. The default is the environment variable FABCTX_UNEXPECTED_MEMORY, or else
     * 64 MiB. With FABCTX_DEVICE alone, neither this nor `announcements` has a default.
     */
    size_t unexpected_memory;
    /**
     * With FABCTX_MATCH, the number of announcements that may wait for their receives. The default
     * is the environment variable FABCTX_ANNOUNCEMENTS, or else 1,048,576.
     */
    size_t announcements;
    /**
     * With FABCTX_DEVICE, the size of the ring in GPU memory through which long messages reach
     * peers on this host, in bytes. The default is the environment variable
     * FABCTX_DEVICE_RING_MEMORY, or else 128 MiB.
     */
    size_t device_ring_memory;
};

/**
 * The provider, the features and the limits of an open endpoint.
 *
 * fabctx_ep_query fills it. The strings last until the endpoint is closed.
 */
struct fabctx_ep_info {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The provider that was opened, with any utility provider, such as "tcp;ofi_rxm". */
    const char *provider;
    /** The NIC that was opened. */
    const char *nic;
    /** The bits that a tag may use. They always include the low 32. */
    uint64_t tag_mask;
    /** The length of the longest tagged message that this endpoint can receive, in bytes. */
    size_t max_message;
    /** The length of the longest message of fabctx_inject, in bytes. */
    size_t max_inject;
    /** The length of the longest payload of fabctx_am_send, in bytes, or 0 without FABCTX_AM. */
    size_t max_am;
    /** The features that were asked for, and those that they imply. */
    uint64_t features;
    /** The rank that was given at open. */
    uint32_t rank;
    /** Nonzero if a receive may have a nonzero `ignore`. */
    uint32_t wildcards;
    /** The name and version of the underlying library, such as "libfabric 1.17". */
    const char *version;
    /** What carries the bytes, such as shared memory, in words that are meant for people. */
    const char *medium;
    /**
     * If no provider was named, the preferred providers that failed to open, with the reasons. It
     * is empty if there were none.
     */
    const char *skipped;
    /**
     * The number of receives that the provider holds at a time, or 0 if there is no limit. Further
     * receives wait in the backlog, so the earlier ones must not depend on them.
     */
    size_t max_receives;
    /** The number of sends that the provider holds at a time, in the same sense. */
    size_t max_sends;
    /**
     * With the option `listen`, the numeric "host:port" that clients can pass to
     * fabctx_peer_lookup. Otherwise it is empty.
     */
    const char *listen;
};

/**
 * Open an endpoint, and store the handle in `*ep`.
 *
 * If `opts` is NULL, every option has its default. The names of the provider and the NIC may be in
 * any case, and may have blanks around them.
 *
 * The call sets some of the providers' environment variables, which settings.md lists. libfabric
 * reads them only once, so open the first endpoint before you call fi_getinfo yourself.
 *
 * Ownership: The endpoint is yours until fabctx_ep_close. The options are copied.
 * Threads: Any thread may call it, while no other thread uses the environment.
 * Errors:
 *   -ENODEV: The provider or the NIC does not exist here. fabctx_last_error lists those that do.
 *   -EOPNOTSUPP: The provider, the host or the shared domain lacks a feature, or the provider has
 *     no ports to listen on.
 *   -EADDRINUSE: The port of `listen` is taken.
 *   -EADDRNOTAVAIL: The host of `listen` is unknown, or is not this one.
 *   -EACCES: This user may not listen on that port.
 *   -EBUSY: The provider allows no further endpoint.
 *   -ENOSPC: There is too little room in `/dev/shm`.
 *   -EMFILE: The process has no file descriptor left.
 *   -EINVAL: An option or an environment variable has a wrong value.
 *   -EIO: The provider failed in another way.
 *   Any errno of creating the trace file.
 */
FABCTX_API int fabctx_ep_open(const struct fabctx_ep_opts *opts, struct fabctx_ep **ep);

/**
 * Report which provider and NIC an endpoint uses, and its limits.
 *
 * Ownership: The strings in `*info` last until the endpoint is closed.
 * Threads: Any thread may call it at any time.
 * Errors: It returns -EINVAL if `info->size` is not set.
 */
FABCTX_API int fabctx_ep_query(struct fabctx_ep *ep, struct fabctx_ep_info *info);

/**
 * Close an endpoint, and complete all of its requests.
 *
 * It cancels the receives, and makes progress until nothing is outstanding or `drain_ms`
 * milliseconds have passed. A negative `drain_ms` means no limit. It then closes the provider, and
 * completes the remaining requests with -ECANCELED. Posts from these callbacks fail with
 * -ESHUTDOWN. psm2 can take longer if a peer does not close too; see psm.md. The call ignores NULL.
 *
 * Over TCP, it also waits for the bytes of completed sends to leave this host, for at most 5 s if
 * `drain_ms` is negative. Providers do not say which sockets are theirs. It may therefore also wait
 * for another endpoint's full socket to the same peer, or on ucx for any full socket of the
 * process.
 *
 * It returns FABCTX_UNCONFIRMED instead of 0 if completed sends, injected messages or active
 * messages had not left this host in time. It does not check that if `drain_ms` is 0. If it cancels
 * a send or a one-sided operation, that -ECANCELED may be the only sign of the loss.
 *
 * Ownership: `ep` is freed unless the result is -EDEADLK, and all its requests are yours again.
 * Threads: Once it has begun, no other thread may start a call on `ep`. Waits in other threads
 * return.
 * Errors:
 *   -EDEADLK: It was called inside a callback, and has done nothing.
 *   Any errno of writing the trace. The endpoint has been closed all the same.
 */
FABCTX_API int fabctx_ep_close(struct fabctx_ep *ep, int drain_ms);

/**
 * Return the domain of an endpoint, for registering memory or opening further endpoints.
 *
 * Ownership: The domain lasts as long as any of its endpoints or registrations. Do not release it.
 * Threads: Any thread may call it at any time.
 * Errors: It returns NULL if `ep` is NULL.
 */
FABCTX_API struct fabctx_domain *fabctx_ep_domain(struct fabctx_ep *ep);

#ifdef __cplusplus
}
#endif

#endif
