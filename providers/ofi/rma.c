/* One-sided operations. A flush must learn that all earlier writes have landed, so each write goes
 * one of two ways.
 *
 * - If a later read cannot pass it, it completes locally, and a flush is one small read of the
 *   peer's flush word.
 * - Otherwise it asks for FI_DELIVERY_COMPLETE, and completes only once it has landed. */
#include "ofi.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

size_t fcx_ofi_ordered_write_limit(const struct ofi_fabric *fabric)
{
    const struct fi_info *info = fabric->info;
    const char *stack = info->fabric_attr->prov_name;
    if (!(info->tx_attr->msg_order & FI_ORDER_RAW))
        return 0;
    /* These two promise order up to 4 KiB, but a write that exceeds one packet goes by their tagged
     * queue, which a read can pass. An adapter's packets may be much smaller than 4 KiB, so only
     * the inject size is trusted. They acknowledge the longer writes anyway. */
    if (fcx_stack_has(stack, "psm2") || fcx_stack_has(stack, "psm3"))
        return info->tx_attr->inject_size + 1;
    return info->ep_attr->max_order_raw_size;
}

static bool flushes_by_reading(const struct ofi_transport *transport, const struct fcx_rkey *rkey)
{
    return transport->ordered_write_limit && rkey->extra[OFI_FLUSH_ADDRESS] != OFI_NO_FLUSH_WORD;
}

static FCX_OUT_OF_LINE int write_acknowledged(struct ofi_transport *transport,
                                              const struct fcx_rkey *rkey, uint64_t offset,
                                              struct iovec from, void *desc, struct fabctx_req *req)
{
    struct fi_rma_iov to = {.addr = rkey->base + offset, .len = from.iov_len, .key = rkey->key};
    struct fi_msg_rma message = {.msg_iov = &from,
                                 .desc = &desc,
                                 .iov_count = 1,
                                 .addr = rkey->handle,
                                 .rma_iov = &to,
                                 .rma_iov_count = 1,
                                 .context = req};
    return ofi_outcome(transport, "fi_writemsg",
                       fi_writemsg(transport->ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE),
                       FCX_POSTED);
}

FCX_INLINE int write_from(struct ofi_transport *transport, const struct fcx_rkey *rkey,
                          uint64_t offset, const void *buf, size_t len, void *desc,
                          struct fabctx_req *req)
{
    uint64_t address = rkey->base + offset;
    if (fcx_unlikely(len >= transport->ordered_write_limit || !flushes_by_reading(transport, rkey)))
        return write_acknowledged(transport, rkey, offset, (struct iovec){(void *)buf, len}, desc,
                                  req);
    if (len < transport->inject_limit && !desc)
        return ofi_outcome(
            transport, "fi_inject_write",
            fi_inject_write(transport->ep, buf, len, rkey->handle, address, rkey->key), FCX_DONE);
    return ofi_outcome(
        transport, "fi_write",
        fi_write(transport->ep, buf, len, desc, rkey->handle, address, rkey->key, req), FCX_POSTED);
}

int fcx_ofi_put(struct fcx_transport *base, const struct fcx_rkey *rkey, uint64_t offset,
                const void *buf, size_t len, struct fabctx_req *req)
{
    return write_from(ofi_transport_of(base), rkey, offset, buf, len, NULL, req);
}

static int flush(struct ofi_transport *transport, const struct fcx_rkey *rkey,
                 struct fabctx_req *req)
{
    struct ofi_fabric *fabric = transport->fabric;
    if (!flushes_by_reading(transport, rkey))
        return FCX_DONE;
    return ofi_outcome(transport, "fi_read",
                       fi_read(transport->ep, &fabric->flush_words[1], sizeof(uint64_t),
                               fabric->flush_mr->base.desc, rkey->handle,
                               rkey->extra[OFI_FLUSH_ADDRESS], rkey->extra[OFI_FLUSH_KEY], req),
                       FCX_POSTED);
}

static enum fi_datatype type_of(size_t width)
{
    return width == sizeof(uint32_t) ? FI_UINT32 : FI_UINT64;
}

static enum fi_op fi_op_of(enum fabctx_atomic_op op)
{
    return op == FABCTX_COMPARE_SWAP ? FI_CSWAP : op == FABCTX_SWAP ? FI_ATOMIC_WRITE : FI_SUM;
}

/* For providers that do not order reads after writes. cxi would otherwise answer an atomic from its
 * NIC's cache, before the target's CPU can see the new value. */
static FCX_OUT_OF_LINE int atomic_acknowledged(struct ofi_transport *transport,
                                               const struct fcx_op *op, void *desc,
                                               struct fabctx_req *req)
{
    const uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    struct fcx_atomic_words *words = op->buf;
    struct fi_ioc operand = {&words->operand, 1}, compare = {&words->compare, 1},
                  result = {&words->result, 1};
    struct fi_rma_ioc word = {
        .addr = op->rkey->base + op->offset, .count = 1, .key = op->rkey->key};
    struct fi_msg_atomic message = {.msg_iov = &operand,
                                    .desc = &desc,
                                    .iov_count = 1,
                                    .addr = op->handle,
                                    .rma_iov = &word,
                                    .rma_iov_count = 1,
                                    .datatype = type_of(op->len),
                                    .op = fi_op_of(op->atomic),
                                    .context = req};
    if (op->atomic == FABCTX_COMPARE_SWAP)
        return ofi_outcome(transport, "fi_compare_atomicmsg",
                           fi_compare_atomicmsg(transport->ep, &message, &compare, &desc, 1,
                                                &result, &desc, 1, flags),
                           FCX_POSTED);
    return ofi_outcome(transport, "fi_fetch_atomicmsg",
                       fi_fetch_atomicmsg(transport->ep, &message, &result, &desc, 1, flags),
                       FCX_POSTED);
}

/* Even a plain add is sent as a fetch-add. It needs an answer anyway, and shm 1.17 frees a buffer
 * twice if asked to acknowledge an atomic that does not fetch. */
static int atomic(struct ofi_transport *transport, const struct fcx_op *op, void *desc,
                  struct fabctx_req *req)
{
    struct fcx_atomic_words *words = op->buf;
    uint64_t address = op->rkey->base + op->offset;
    if (op->atomic == FABCTX_COMPARE_SWAP)
        return ofi_outcome(transport, "fi_compare_atomic",
                           fi_compare_atomic(transport->ep, &words->operand, 1, desc,
                                             &words->compare, desc, &words->result, desc,
                                             op->handle, address, op->rkey->key, type_of(op->len),
                                             FI_CSWAP, req),
                           FCX_POSTED);
    return ofi_outcome(transport, "fi_fetch_atomic",
                       fi_fetch_atomic(transport->ep, &words->operand, 1, desc, &words->result,
                                       desc, op->handle, address, op->rkey->key, type_of(op->len),
                                       fi_op_of(op->atomic), req),
                       FCX_POSTED);
}

int fcx_ofi_post_one_sided(struct ofi_transport *transport, const struct fcx_op *op,
                           struct fabctx_req *req)
{
    const struct fcx_rkey *rkey = op->rkey;
    void *desc = op->mr ? op->mr->desc : NULL;
    switch (op->code) {
    case FCX_OP_PUT:
        return write_from(transport, rkey, op->offset, op->buf, op->len, desc, req);
    case FCX_OP_GET:
        return ofi_outcome(transport, "fi_read",
                           fi_read(transport->ep, op->buf, op->len, desc, op->handle,
                                   rkey->base + op->offset, rkey->key, req),
                           FCX_POSTED);
    case FCX_OP_ATOMIC:
        return fcx_likely(transport->ordered_write_limit)
                   ? atomic(transport, op, desc, req)
                   : atomic_acknowledged(transport, op, desc, req);
    default:
        return flush(transport, rkey, req);
    }
}

int fcx_ofi_check_atomics(const struct ofi_transport *transport)
{
    const struct ofi_fabric *fabric = transport->fabric;
    for (size_t width = sizeof(uint32_t), count; width <= sizeof(uint64_t); width *= 2)
        if (fi_fetch_atomicvalid(transport->ep, type_of(width), FI_SUM, &count) ||
            fi_fetch_atomicvalid(transport->ep, type_of(width), FI_ATOMIC_WRITE, &count) ||
            fi_compare_atomicvalid(transport->ep, type_of(width), FI_CSWAP, &count))
            return fcx_services.fail(
                -EOPNOTSUPP, "%s lacks some atomics on %zu-bit words; do without FABCTX_ATOMIC",
                fabric->base.provider, CHAR_BIT * width);
    return 0;
}
