/* Messages in the order of a CUDA stream. The host never synchronises; it only makes progress. */
#ifndef FABCTX_STREAM_H
#define FABCTX_STREAM_H

#include <fabctx/req.h>

#ifdef __cplusplus
extern "C" {
#endif

/** What cudaStream_t and CUstream point to. */
struct CUstream_st;

/** The most receives and exchanges of an endpoint that one stream waits for at a time. */
#define FABCTX_STREAM_DEPTH 64
/** The most calls in stream order that an endpoint has waiting, on all streams together. */
#define FABCTX_STREAM_CALLS 256
/** The most messages in one exchange. */
#define FABCTX_EXCHANGE_MAX 256

/**
 * Like fabctx_send, starting when the work already queued on `stream` has finished.
 *
 * Later sends to the peer wait behind it. Later work on the stream does not: to write the buffer
 * again from the stream, without waiting for `complete`, use fabctx_stream_exchange.
 *
 * Ownership: as fabctx_send. The stream must last until `complete`.
 * Threads: as fabctx_send. A default stream needs a current context.
 * Errors: as fabctx_send; -EINVAL for a stream that is being captured into a graph; -ENOBUFS past
 * FABCTX_STREAM_CALLS: make progress, then post again; -EOPNOTSUPP without FABCTX_DEVICE.
 */
FABCTX_API int fabctx_stream_send(struct fabctx_ep *ep, struct CUstream_st *stream, fabctx_peer to,
                                  uint64_t tag, const void *buf, size_t len, struct fabctx_mem *mem,
                                  struct fabctx_req *req);

/**
 * Like fabctx_recv, between the work already queued on `stream` and the work queued later.
 *
 * The receive takes its place in the matching order now. The buffer is written only after the
 * earlier work has finished. A cancel, a failure, a time-out and a close all let the later work go
 * on, with a buffer whose contents are undefined, and the record says why.
 *
 * Ownership: as fabctx_stream_send.
 * Threads: as fabctx_stream_send. Only progress releases the stream, so the thread that makes it
 * must not wait for the stream or for the whole GPU meanwhile.
 * Errors: as fabctx_recv and fabctx_stream_send; -ENOBUFS also past FABCTX_STREAM_DEPTH;
 * -EOPNOTSUPP if the path is forced to FABCTX_PATH_DIRECT, or on ucx with CUDA and FABCTX_RMA.
 */
FABCTX_API int fabctx_stream_recv(struct fabctx_ep *ep, struct CUstream_st *stream,
                                  fabctx_peer from, uint64_t tag, uint64_t ignore, void *buf,
                                  size_t len, struct fabctx_mem *mem, struct fabctx_req *req);

/** One message of an exchange: the arguments of fabctx_send or fabctx_recv. */
struct fabctx_message {
    fabctx_peer peer;
    uint64_t tag;
    uint64_t ignore; /* receives only */
    void *buf;
    size_t len;
    struct fabctx_mem *mem;
    struct fabctx_req *req;
};

/**
 * Post several sends and receives that run side by side, at one point of `stream`.
 *
 * All start when the work already queued has finished. Later work waits until every receive has
 * its data and every send has been read, so it may use all the buffers. Each record completes by
 * itself, and ends its share of the wait as in fabctx_stream_recv.
 *
 * Ownership: the lists are copied. On failure nothing is posted, and no callback runs.
 * Threads: as fabctx_stream_recv.
 * Errors: as fabctx_stream_recv; -EINVAL past FABCTX_EXCHANGE_MAX.
 */
FABCTX_API int fabctx_stream_exchange(struct fabctx_ep *ep, struct CUstream_st *stream,
                                      const struct fabctx_message *sends, size_t send_count,
                                      const struct fabctx_message *recvs, size_t recv_count);

#ifdef __cplusplus
}
#endif

#endif
