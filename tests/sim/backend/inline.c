/* Just enough of a libfabric endpoint and queue for the library's inline calls, which are the fast
 * paths of the real providers. Errors pass through as the transport's own. */
#include "backend/backend.h"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

/* It stands for the second piece of each receive, and nothing is written to it. */
static char spill_area;

static struct fcx_transport *transport_of(struct fid_ep *ep)
{
    return &fabctx_container_of(ep, struct port, inline_ep)->base;
}

/* fi_tsend always reports a completion. */
static ssize_t tsend(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
                     uint64_t tag, void *context)
{
    struct fcx_transport *transport = transport_of(ep);
    (void)desc;
    SIM_REACHED("an inline send");
    int result = transport->ops.send(transport, to, tag, buf, len, context);
    if (result != FCX_DONE)
        return result;
    struct port *port = (struct port *)transport;
    struct fcx_op op = {.code = FCX_OP_SEND};
    work_finish(work_create(port, port_connection(port, to), &op, context), 0);
    return 0;
}

static ssize_t tinject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to, uint64_t tag)
{
    struct fcx_transport *transport = transport_of(ep);
    SIM_REACHED("an inline inject");
    int result = transport->ops.inject(transport, to, tag, buf, len);
    return result == FCX_DONE ? 0 : result;
}

static ssize_t trecv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
                     uint64_t tag, uint64_t ignore, void *context)
{
    struct fcx_transport *transport = transport_of(ep);
    (void)desc;
    SIM_CHECK(from == FI_ADDR_UNSPEC, "an inline receive names its sender");
    return transport->ops.recv(transport, tag, ignore, buf, len, context);
}

static ssize_t trecvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                      fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    SIM_CHECK(count == 2 && iov[1].iov_base == &spill_area, "a receive lacks the spill area");
    return trecv(ep, iov[0].iov_base, iov[0].iov_len, desc, from, tag, ignore, context);
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t max)
{
    struct port *port = fabctx_container_of(cq, struct port, inline_cq);
    int count = port_poll(&port->base, entries, (int)max);
    if (count >= 0)
        return count ? count : -FI_EAGAIN;
    port->inline_failure = *(struct fcx_completion *)entries;
    port->inline_status = count;
    return -FI_EAVAIL;
}

static int read_failure(struct fcx_transport *transport, struct fcx_completion *out, ssize_t result)
{
    struct port *port = (struct port *)transport;
    SIM_CHECK(result == -FI_EAVAIL, "a read's result has changed");
    *out = port->inline_failure;
    return port->inline_status;
}

static int refusal(const struct fcx_transport *transport, const char *call, ssize_t result)
{
    (void)transport;
    (void)call;
    return (int)result;
}

void inline_calls_offer(struct port *port)
{
    static struct fi_ops_tagged tagged = {
        .send = tsend, .inject = tinject, .recv = trecv, .recvv = trecvv};
    static struct fi_ops_cq queue = {.read = cq_read};
    port->inline_ep.tagged = &tagged;
    port->inline_cq.ops = &queue;
    port->base.inline_calls = (struct fcx_inline_calls){
        .ep = &port->inline_ep,
        .cq = &port->inline_cq,
        .inject_limit = sim_provider.max_done ? sim_provider.max_inject : 0,
        .spill = {&spill_area, sim_provider.spills},
        .refusal = refusal,
        .read_failure = read_failure,
    };
}
