/* Messages and their completions. PSM2's tags have three 32-bit words: two hold our tag, and the
 * third keeps tagged and untagged messages apart. */
#include "native.h"

#include "psm/poll.h"

#include <string.h>

#define KIND_WORD 2

enum kind {
    TAGGED,
    UNTAGGED
};

/* One poll's arguments, which libpsm2 passes on to `report`. */
struct polling {
    struct fcx_completion *out;
    struct native_transport *transport;
};

_Static_assert(sizeof(struct native_context) <= sizeof(struct fi_context2), "it must fit");

static struct native_context *context_of(struct fabctx_req *req)
{
    return (struct native_context *)&req->context;
}

FCX_INLINE void set_tag(psm2_mq_tag_t *wide, uint64_t tag, uint32_t kind)
{
    memcpy(wide->tag, &tag, sizeof(tag));
    wide->tag[KIND_WORD] = kind;
}

FCX_INLINE int outcome(const struct native_transport *transport, const char *call,
                       psm2_error_t error, int success)
{
    return fcx_likely(error == PSM2_OK) ? success
                                        : fcx_native_fail(transport->services, call, error);
}

FCX_INLINE int start_send(struct native_transport *transport, psm2_epaddr_t to, psm2_mq_tag_t *wide,
                          const void *buf, size_t len, struct fabctx_req *req)
{
    return outcome(transport, "psm2_mq_isend2",
                   psm2_mq_isend2(transport->mq, to, 0, wide, buf, (uint32_t)len, req,
                                  &context_of(req)->request),
                   FCX_POSTED);
}

/* A short message is sent inside the call, so `req` may be NULL for it. */
FCX_INLINE int send_to(struct native_transport *transport, psm2_epaddr_t to, uint64_t tag,
                       enum kind kind, const void *buf, size_t len, struct fabctx_req *req)
{
    psm2_mq_tag_t wide;
    set_tag(&wide, tag, kind);
    if (fcx_likely(len <= NATIVE_MAX_INJECT))
        return outcome(transport, "psm2_mq_send2",
                       psm2_mq_send2(transport->mq, to, 0, &wide, buf, (uint32_t)len), FCX_DONE);
    return start_send(transport, to, &wide, buf, len, req);
}

FCX_INLINE int connect_and_send(struct fcx_transport *base, uint64_t handle, uint64_t tag,
                                enum kind kind, const void *buf, size_t len, struct fabctx_req *req)
{
    struct native_transport *transport = native_transport_of(base);
    struct native_peer *peer = native_peer_of(handle);
    int status = peer->epaddr ? 0 : fcx_native_connect(transport, peer);
    return status ? status : send_to(transport, peer->epaddr, tag, kind, buf, len, req);
}

static FCX_SAME_ARGUMENTS int send_first(struct fcx_transport *base, uint64_t handle, uint64_t tag,
                                         const void *buf, size_t len, struct fabctx_req *req)
{
    return connect_and_send(base, handle, tag, TAGGED, buf, len, req);
}

static int send_tagged(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                       size_t len, struct fabctx_req *req)
{
    psm2_epaddr_t to = native_peer_of(handle)->epaddr;
    if (fcx_unlikely(!to))
        return send_first(base, handle, tag, buf, len, req);
    return send_to(native_transport_of(base), to, tag, TAGGED, buf, len, req);
}

static int inject(struct fcx_transport *base, uint64_t handle, uint64_t tag, const void *buf,
                  size_t len)
{
    return send_tagged(base, handle, tag, buf, len, NULL);
}

_Static_assert(FCX_UNTAGGED_INJECT_MAX <= NATIVE_MAX_INJECT, "it must leave inside the call");

static bool inject_with_word(struct fcx_transport *base, uint64_t handle, uint64_t word,
                             const void *buf, size_t len)
{
    psm2_epaddr_t to = native_peer_of(handle)->epaddr;
    return to && send_to(native_transport_of(base), to, word, UNTAGGED, buf, len, NULL) == FCX_DONE;
}

static bool inject_untagged(struct fcx_transport *base, uint64_t handle, const void *buf,
                            size_t len)
{
    return inject_with_word(base, handle, 0, buf, len);
}

FCX_INLINE int receive(struct fcx_transport *base, uint64_t tag, uint64_t ignore, enum kind kind,
                       void *buf, size_t len, struct fabctx_req *req)
{
    struct native_transport *transport = native_transport_of(base);
    psm2_mq_tag_t wide, selector;
    set_tag(&wide, tag, kind);
    set_tag(&selector, ~ignore, UINT32_MAX);
    return outcome(transport, "psm2_mq_irecv2",
                   psm2_mq_irecv2(transport->mq, PSM2_MQ_ANY_ADDR, &wide, &selector, 0, buf,
                                  (uint32_t)len, req, &context_of(req)->request),
                   FCX_POSTED);
}

static int receive_tagged(struct fcx_transport *base, uint64_t tag, uint64_t ignore, void *buf,
                          size_t len, struct fabctx_req *req)
{
    return receive(base, tag, ignore, TAGGED, buf, len, req);
}

/* However short it is, a send from a GPU may wait for its receiver. */
static int send_from_gpu(struct native_transport *transport, const struct fcx_op *op,
                         struct fabctx_req *req)
{
    struct native_peer *peer = native_peer_of(op->handle);
    psm2_mq_tag_t wide;
    set_tag(&wide, op->tag, TAGGED);
    int status = peer->epaddr ? 0 : fcx_native_connect(transport, peer);
    return status ? status : start_send(transport, peer->epaddr, &wide, op->buf, op->len, req);
}

static int post(struct fcx_transport *base, const struct fcx_op *op, struct fabctx_req *req)
{
    switch (op->code) {
    case FCX_OP_SEND:
        if (op->on_device)
            return send_from_gpu(native_transport_of(base), op, req);
        return send_tagged(base, op->handle, op->tag, op->buf, op->len, req);
    case FCX_OP_RECV:
        return receive_tagged(base, op->tag, op->ignore, op->buf, op->len, req);
    case FCX_OP_SEND_UNTAGGED:
        return connect_and_send(base, op->handle, 0, UNTAGGED, op->buf, op->len, req);
    case FCX_OP_RECV_UNTAGGED:
        return receive(base, 0, UINT64_MAX, UNTAGGED, op->buf, op->len, req);
    default:
        return native_transport_of(base)->services->fail(-EOPNOTSUPP,
                                                         "psm2-native has only messages");
    }
}

static void queue_failure(struct native_transport *transport, struct fabctx_req *req,
                          psm2_error_t error)
{
    *context_of(req) = (struct native_context){.next_failed = transport->failed, .error = error};
    transport->failed = req;
}

/* libpsm2 calls this for each finished request, and it returns how many completions it stored. A
 * truncated receive is a success whose length exceeds its buffer. */
static int report(struct psm2_mq_req_user *request, void *arg, int index)
{
    const struct polling *polling = arg;
    if (fcx_unlikely(request->error_code) && request->error_code != PSM2_MQ_TRUNCATION) {
        queue_failure(polling->transport, request->context, request->error_code);
        return 0;
    }
    struct fcx_completion *out = &polling->out[index];
    out->req = request->context;
    out->len = request->send_msglen;
    /* Where a long message finds its receive posted, libpsm2 forgets the length that was sent. */
    if (fcx_unlikely(request->error_code) && out->len <= request->buf_len)
        out->len = (size_t)request->buf_len + 1;
    memcpy(&out->tag, request->tag.tag, sizeof(out->tag));
    return 1;
}

static FCX_OUT_OF_LINE int report_failure(struct native_transport *transport,
                                          struct fcx_completion *out)
{
    const struct native_context *context = context_of(transport->failed);
    out->req = transport->failed;
    transport->failed = context->next_failed;
    if (context->error == PSM2_OK)
        return -ECANCELED;
    fcx_native_fail(transport->services, "an operation", context->error);
    return -EIO;
}

static int poll_queue(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    struct polling polling = {out, native_transport_of(base)};
    int count = 0;
    if (fcx_likely(!polling.transport->failed)) {
        count = max;
        psm2_mq_ipeek_dequeue_multi(polling.transport->mq, &polling, report, &count);
    }
    if (count || fcx_likely(!polling.transport->failed))
        return count;
    return report_failure(polling.transport, polling.out);
}

/* libpsm2's request stays allocated until poll reports it, so it cannot belong to another receive
 * by now. */
static void cancel(struct fcx_transport *base, struct fabctx_req *req)
{
    psm2_mq_req_t *request = &context_of(req)->request;
    if (psm2_mq_cancel(request) != PSM2_OK)
        return;
    /* A cancelled request would come out of libpsm2's queue as a success, so it is taken out
     * here. */
    psm2_mq_test2(request, NULL);
    queue_failure(native_transport_of(base), req, PSM2_OK);
}

static int poll_packs(struct fcx_transport *base, struct fcx_completion *out, int max)
{
    return fcx_psm_poll(base, poll_queue, &native_transport_of(base)->was_idle, out, max);
}

void fcx_native_choose_message_ops(struct fcx_transport_ops *ops, uint64_t features)
{
    ops->send = send_tagged;
    ops->recv = receive_tagged;
    ops->inject = inject;
    ops->inject_untagged = inject_untagged;
    ops->inject_with_word = inject_with_word;
    ops->post = post;
    ops->poll = features & FABCTX_MATCH ? poll_packs : poll_queue;
    ops->cancel = cancel;
}
