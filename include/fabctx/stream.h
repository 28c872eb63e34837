/*
 * This header sends and receives in the order of a CUDA stream, so that the host only makes
 * progress and never synchronises with the GPU. The calls need FABCTX_DEVICE.
 */
#ifndef FABCTX_STREAM_H
#define FABCTX_STREAM_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/* cudaStream_t and CUstream both point to this, so no CUDA header is needed here. */
struct CUstream_st;

/** The greatest number of an endpoint's receives and exchanges for which one stream can wait. */
#define FABCTX_STREAM_DEPTH 64

/** The greatest number of calls in stream order that can be waiting on one endpoint. */
#define FABCTX_STREAM_CALLS 256

/** The greatest number of messages in one exchange, counting both sends and receives. */
#define FABCTX_EXCHANGE_MAX 256

/**
 * Send a message once the work that is already queued on `stream` has finished.
 *
 * In all else it is the same as fabctx_send. Later sends to the same peer wait behind this one, but
 * later work on the stream does not. If that work writes the buffer before the request has
 * completed, use fabctx_stream_exchange instead.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts,
 * and the stream must last as long.
 * Threads: To use a default stream, the calling thread needs a current CUDA context.
 * Errors:
 *   -EINVAL: The stream is being captured into a graph.
 *   -ENOBUFS: FABCTX_STREAM_CALLS calls are already waiting. Make progress, and then post again.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_DEVICE.
 *   Any error of fabctx_send.
 */
FABCTX_API int fabctx_stream_send(struct fabctx_ep *ep, struct CUstream_st *stream, fabctx_peer to,
                                  uint64_t tag, const void *buf, size_t len, struct fabctx_mem *mem,
                                  struct fabctx_req *req);

/**
 * Receive a message after the work that is already queued on `stream`, and before any later work.
 *
 * In all else it is the same as fabctx_recv. The receive takes its place in the matching order at
 * once, but the buffer is written only when the earlier work has finished. A cancel, a failure, a
 * time-out or a close also lets the later work proceed. The contents of the buffer are then
 * undefined, and the event's status gives the reason.
 *
 * Ownership: On success, the request and the buffer belong to the library until `complete` starts,
 * and the stream must last as long.
 * Threads: Only progress lets the stream continue. Until then, the thread that makes progress must
 * not wait for the stream or for the whole GPU. To use a default stream, the calling thread needs a
 * current CUDA context.
 * Errors:
 *   -ENOBUFS: The stream already waits for FABCTX_STREAM_DEPTH calls, or FABCTX_STREAM_CALLS calls
 *     are waiting on the endpoint. Make progress, and then post again.
 *   -EOPNOTSUPP: The endpoint lacks FABCTX_DEVICE. Or the provider's own CUDA calls would deadlock
 *     with a waiting stream, which is so if FABCTX_PATH_DIRECT is forced, and with FABCTX_RMA on a
 *     UCX that has CUDA support.
 *   -EINVAL: The stream is being captured into a graph.
 *   Any error of fabctx_recv.
 */
FABCTX_API int fabctx_stream_recv(struct fabctx_ep *ep, struct CUstream_st *stream,
                                  fabctx_peer from, uint64_t tag, uint64_t ignore, void *buf,
                                  size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/**
 * One send or receive of fabctx_stream_exchange.
 *
 * The fields are the arguments of fabctx_send or fabctx_recv.
 */
struct fabctx_message {
    /** The destination of a send. For a receive, the sender or FABCTX_PEER_ANY. */
    fabctx_peer peer;
    /** The tag to send, or to match. */
    uint64_t tag;
    /** The bits of the tag that a receive ignores. A send does not use this field. */
    uint64_t ignore;
    /** The buffer, in host or GPU memory. */
    void *buf;
    /** The length of the buffer, in bytes. */
    size_t len;
    /** A registration that covers the buffer, or NULL. */
    struct fabctx_mem *mem;
    /** The request that reports this message's completion. */
    struct fabctx_req *req;
};

/**
 * Post several sends and receives that run concurrently at one point of `stream`.
 *
 * They all start when the work that is already queued has finished. Later work waits until every
 * receive has its data and every send buffer has been read, so it may use all the buffers. Each
 * request completes separately. One that is cancelled or fails stops holding up the stream, as in
 * fabctx_stream_recv.
 *
 * Ownership: The two arrays are copied. On success, each request and buffer belongs to the library
 * until its `complete` starts, and the stream must last as long. On failure, nothing has been
 * posted.
 * Threads: The rules of fabctx_stream_recv apply.
 * Errors: It fails as fabctx_stream_send and fabctx_stream_recv do. It also returns -EINVAL if
 * there are more than FABCTX_EXCHANGE_MAX messages.
 */
FABCTX_API int fabctx_stream_exchange(struct fabctx_ep *ep, struct CUstream_st *stream,
                                      const struct fabctx_message *sends, size_t send_count,
                                      const struct fabctx_message *recvs, size_t recv_count);

#ifdef __cplusplus
}
#endif

#endif
