/* Endpoints: one contract on libfabric, PSM2 and UCX. */
#ifndef FABCTX_EP_H
#define FABCTX_EP_H

#include <fabctx/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Ranks are below this. */
#define FABCTX_RANK_LIMIT (1u << 24)

/** A result of fabctx_ep_close: it could not make sure that all that was sent arrives. */
#define FABCTX_UNCONFIRMED 1

/** Options of fabctx_ep_open. Zero means the default in every field but `size`. */
struct fabctx_ep_opts {
    size_t size; /* sizeof this struct */
    /* "psm2", "psm2-native", "shm", "tcp", "ucx" or another libfabric provider; else
     * FABCTX_PROVIDER; else the first that opens of the fabric hardware here and tcp. */
    const char *provider;
    const char *nic;   /* "hfi1_0", "lo", ...; else FABCTX_NIC; else the provider's choice */
    uint64_t features; /* FABCTX_*; tagged messages are always there */
    uint32_t rank;     /* unique in the job; needed only with SOURCE, AM or DEVICE */
    struct fabctx_domain *domain; /* share another endpoint's provider, NIC and registrations */
    /* Only endpoints with the same job name can be peers; else FABCTX_JOB; else the launcher's. */
    const char *job;
    /* A peer that accepts no first message for this long, while progress is made here, has failed;
     * else FABCTX_CONNECT_TIMEOUT_MS; else 60,000. Negative means no limit. Unless it is given
     * here, it spares a peer on this host whose endpoint is known to be open. */
    int64_t connect_timeout_ms;
    const char *trace_path; /* write a trace here at close; else FABCTX_TRACE */
    size_t trace_events;    /* events that the trace keeps; nonzero switches tracing on */
    size_t am_memory;       /* cap on active-message buffers; else FABCTX_AM_MEMORY; else 16 MiB */
    /* With FABCTX_DEVICE: */
    uint64_t device_path; /* force one of FABCTX_PATH_*; else FABCTX_DEVICE_PATH */
    size_t pinned_memory; /* cap on pinned memory; else FABCTX_PINNED_MEMORY; else 64 MiB */
    size_t ipc_memory; /* cap on peers' memory kept mapped; else FABCTX_IPC_MEMORY; else 16 GiB */
};

/** What an endpoint really is. The strings last as long as the endpoint. */
struct fabctx_ep_info {
    size_t size;          /* sizeof this struct, set by the caller */
    const char *provider; /* what was opened, such as "tcp;ofi_rxm" */
    const char *nic;
    uint64_t tag_mask; /* usable tag bits: the low 32, and all that provider and features leave */
    size_t max_message, max_inject, max_am;
    uint64_t features; /* what was granted */
    uint32_t rank;
    uint32_t wildcards;  /* nonzero if receives may ignore tag bits */
    const char *version; /* of the library underneath, such as "libfabric 1.17" */
    const char *medium;  /* what carries the bytes, such as "shared memory (no card)" */
    /* With no provider named: those that are listed before this one but did not open, and why. */
    const char *skipped; /* empty if there is none */
    /* How many the provider holds at a time, or 0 for any number. Further ones wait their turn, so
     * the earlier ones must not depend on them. */
    size_t max_receives, max_sends;
};

/**
 * Open an endpoint.
 *
 * Names are taken in any case, and with blanks around them. NULL options mean all defaults. It
 * sets a few provider variables in the environment unless they are set already, so call it while
 * no other thread uses the environment, and first before any fi_getinfo of your own.
 *
 * Ownership: the endpoint is the caller's until fabctx_ep_close. The options are copied.
 * Threads: any. Endpoints that share a domain count as one for every thread rule.
 * Errors: -ENODEV for an unknown provider or NIC, with those that exist in fabctx_last_error;
 * -EOPNOTSUPP for a feature that the provider lacks; -EBUSY if the provider allows no further
 * endpoint; -ENOSPC if /dev/shm is too small; -EMFILE; -EINVAL; -ENOMEM; -EIO.
 */
FABCTX_API int fabctx_ep_open(const struct fabctx_ep_opts *opts, struct fabctx_ep **ep);

/**
 * Learn what was opened, and its limits.
 *
 * Ownership: the strings are the endpoint's.
 * Threads: any.
 * Errors: -EINVAL if `info->size` is not set.
 */
FABCTX_API int fabctx_ep_query(struct fabctx_ep *ep, struct fabctx_ep_info *info);

/**
 * Close an endpoint, and give every record back.
 *
 * It cancels receives, makes progress until nothing is outstanding or `drain_ms` have passed,
 * shuts the provider, and completes what is left with -ECANCELED. A negative `drain_ms` has no
 * limit. Posts from the callbacks give -ESHUTDOWN. psm2 itself takes up to 2 s more if a peer
 * does not close too.
 *
 * Over TCP it also waits for the bytes of completed sends to leave this host, for at most 5 s if
 * `drain_ms` is negative. If those, injects or active messages have not left, it returns
 * FABCTX_UNCONFIRMED. With a `drain_ms` of 0 it does not check, and where it cancels a send, that
 * -ECANCELED may be the only sign. Providers do not name their sockets, so a full one of another
 * endpoint to the same peer, or on ucx any full one of the process, can cause the wait too.
 *
 * Ownership: `ep` is freed, and all records return to the caller.
 * Threads: no other thread may start a call on `ep` once this has begun. Waits in progress end.
 * Errors: -EDEADLK from a callback, and nothing is done. The error of writing the trace, after
 * the close. NULL gives 0.
 */
FABCTX_API int fabctx_ep_close(struct fabctx_ep *ep, int drain_ms);

/**
 * The endpoint's domain, for registering memory and for opening further endpoints.
 *
 * Ownership: borrowed. It lasts while one of its endpoints or registrations does.
 * Threads: any.
 * Errors: NULL for a NULL endpoint.
 */
FABCTX_API struct fabctx_domain *fabctx_ep_domain(struct fabctx_ep *ep);

#ifdef __cplusplus
}
#endif

#endif
