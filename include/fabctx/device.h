/* Messages in GPU memory: their paths, their counters, and completions that a kernel can see. */
#ifndef FABCTX_DEVICE_H
#define FABCTX_DEVICE_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/** How GPU memory travels: the values of `device_path` in struct fabctx_ep_opts. */
enum {
    FABCTX_PATH_AUTO = 0,   /* chosen for each message */
    FABCTX_PATH_DIRECT = 1, /* the provider takes the memory itself */
    FABCTX_PATH_IPC = 2,    /* the receiver maps the sender's registered memory, on one host */
    FABCTX_PATH_STAGED = 3  /* through the endpoint's pinned host memory */
};

/** Totals since open. Each end counts the messages whose buffer there is GPU memory. */
struct fabctx_device_counters {
    size_t size; /* sizeof this struct, set by the caller */
    uint64_t sent_direct, sent_ipc, sent_staged;
    uint64_t received_direct, received_ipc, received_staged;
    uint64_t ipc_fallbacks;     /* messages that were staged because no mapping could be made */
    uint64_t unpinned_receives; /* receives that found pinned memory used up, and did without */
    uint64_t malformed;         /* control messages that made no sense */
    uint64_t pinned_bytes;      /* now */
    uint64_t ipc_mappings, ipc_bytes; /* of peers' memory, now */
};

/**
 * Read the counters of GPU transfers.
 *
 * Ownership: the struct stays the caller's.
 * Threads: as fabctx_send.
 * Errors: -EINVAL if `counters->size` is not set; -EOPNOTSUPP without FABCTX_DEVICE.
 */
FABCTX_API int fabctx_ep_device_counters(struct fabctx_ep *ep,
                                         struct fabctx_device_counters *counters);

/**
 * Make the driver calls that an endpoint puts off because they wait for the whole GPU.
 *
 * It unmaps the peers' memory that no transfer is reading, and frees the pinned memory if no
 * transfer is in flight. It does not return while a kernel is resident.
 *
 * Ownership: unchanged.
 * Threads: as fabctx_send. Other calls on the endpoint wait for it.
 * Errors: -EBUSY while an operation in stream order is waiting, and nothing is done; -EOPNOTSUPP
 * without FABCTX_DEVICE; -ESHUTDOWN; -EINVAL.
 */
FABCTX_API int fabctx_ep_trim(struct fabctx_ep *ep);

/**
 * Like fabctx_recv, and store `value` in `*word` once running kernels can see the whole message.
 *
 * `word` is in device memory or in mapped host memory. It is written before `complete` runs, and
 * only if the status is 0. A kernel waits for it with fabctx_signal_wait of <fabctx/signal.cuh>.
 *
 * Ownership: as fabctx_recv. The word must last until `complete`.
 * Threads: as fabctx_send.
 * Errors: as fabctx_recv; -EINVAL for a word that is NULL, misaligned, or in memory of another
 * kind; -EFAULT for a freed one; -EOPNOTSUPP without FABCTX_DEVICE.
 */
FABCTX_API int fabctx_recv_signal(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag,
                                  uint64_t ignore, void *buf, size_t len, struct fabctx_mem *mem,
                                  uint32_t *word, uint32_t value, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
