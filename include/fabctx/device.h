/*
 * This header declares the paths and counters of GPU messages, and receives whose completion a
 * kernel can see. They need FABCTX_DEVICE. gpu.md says when each path is chosen.
 */
#ifndef FABCTX_DEVICE_H
#define FABCTX_DEVICE_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The paths by which GPU memory travels, as values of `device_path` in struct fabctx_ep_opts. */
enum {
    /** fabctx chooses a path for each message. */
    FABCTX_PATH_AUTO = 0,
    /** The provider reads or writes the GPU memory itself, which is known as GPUDirect. */
    FABCTX_PATH_DIRECT = 1,
    /** The receiver maps the sender's registered memory with CUDA IPC. Both are on one host. */
    FABCTX_PATH_IPC = 2,
    /** The data is copied through fabctx's own memory. If forced, it also passes the provider. */
    FABCTX_PATH_STAGED = 3
};

/**
 * The counters of an endpoint's GPU messages.
 *
 * fabctx_ep_device_counters fills it. The counts are totals since the endpoint was opened, unless
 * they say "now". An endpoint counts a message if its own buffer for it is GPU memory.
 */
struct fabctx_device_counters {
    /** The caller sets this to the size of the struct, in bytes. */
    size_t size;
    /** The messages that were sent on the direct path. */
    uint64_t sent_direct;
    /** The messages that were sent on the ipc path. */
    uint64_t sent_ipc;
    /** The messages that were sent on the staged path. */
    uint64_t sent_staged;
    /** The messages that were received on the direct path. */
    uint64_t received_direct;
    /** The messages that were received on the ipc path. */
    uint64_t received_ipc;
    /** The messages that were received on the staged path. */
    uint64_t received_staged;
    /** The received messages that took a slower path because memory could not be mapped. */
    uint64_t ipc_fallbacks;
    /** The receives that used ordinary host memory because the pinned memory was all in use. */
    uint64_t unpinned_receives;
    /** The control messages from peers that made no sense. */
    uint64_t malformed;
    /** The size of the pinned host memory that is allocated now, in bytes. */
    uint64_t pinned_bytes;
    /** The allocations of peers that are mapped now. */
    uint64_t ipc_mappings;
    /** The total size of those allocations, in bytes. */
    uint64_t ipc_bytes;
    /** Those of the staged messages that were sent through the pinned ring. */
    uint64_t sent_pinned_ring;
    /** Those of the staged messages that were sent through the device ring. */
    uint64_t sent_device_ring;
    /** Those of the staged messages that were received from their sender's pinned ring. */
    uint64_t received_pinned_ring;
    /** Those of the staged messages that were received from their sender's device ring. */
    uint64_t received_device_ring;
    /** The long messages to this host that took a slower path, because a ring could not be had. */
    uint64_t ring_fallbacks;
    /** The size of the device ring that is allocated now, in bytes. */
    uint64_t device_ring_bytes;
    /** The puts and gets that their target's library has carried out for this endpoint. */
    uint64_t staged_accesses;
};

/**
 * Read the counters of an endpoint's GPU messages.
 *
 * Errors:
 *   -EINVAL: `counters->size` is not set.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_DEVICE.
 */
FABCTX_API int fabctx_ep_device_counters(struct fabctx_ep *ep,
                                         struct fabctx_device_counters *counters);

/**
 * Give back the pinned memory, the rings and the mappings that an endpoint keeps for GPU messages.
 *
 * It unmaps the peers' memory that no transfer is reading, and frees the pinned memory and the
 * rings if no transfer is in flight. An endpoint otherwise postpones both until it is closed,
 * because the CUDA driver waits for the whole GPU to do them. The call therefore does not return
 * while any kernel is running.
 *
 * Threads: With FABCTX_THREADS, other calls on the endpoint wait until it returns.
 * Errors:
 *   -EBUSY: An operation in stream order is waiting, so nothing was done.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_DEVICE.
 *   -ESHUTDOWN: The endpoint is being closed.
 */
FABCTX_API int fabctx_ep_trim(struct fabctx_ep *ep);

/**
 * Receive a message, and store `value` in `*word` when running kernels can see all of it.
 *
 * In all else it is the same as fabctx_recv. `word` points to GPU memory, or to pinned host memory
 * that is mapped for the GPU. The word is written before `complete` runs, and only if the receive
 * succeeds. A kernel waits for it with fabctx_signal_wait.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts,
 * and the word must last as long.
 * Errors:
 *   -EINVAL: `word` is NULL, is not aligned to 4 bytes, or is in another kind of memory.
 *   -EFAULT: `word` is GPU memory that has been freed.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_DEVICE.
 *   Any error of fabctx_recv.
 */
FABCTX_API int fabctx_recv_signal(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag,
                                  uint64_t ignore, void *buf, size_t len, struct fabctx_mem *mem,
                                  uint32_t *word, uint32_t value, struct fabctx_req *req);

#ifdef __cplusplus
}
#endif

#endif
