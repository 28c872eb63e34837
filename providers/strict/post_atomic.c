/* The checked calls for atomics. See post.h. */
#include "post.h"

#include <rdma/fi_atomic.h>

/* An atomic counts elements where the other calls count bytes. */
struct elements {
    struct fi_ioc ioc[VECTOR_LIMIT];
    void *descs[VECTOR_LIMIT];
    void **desc;
    size_t count;
};

static size_t size_of(enum fi_datatype datatype)
{
    static const size_t sizes[] = {
        [FI_INT8] = 1,
        [FI_UINT8] = 1,
        [FI_INT16] = 2,
        [FI_UINT16] = 2,
        [FI_INT32] = 4,
        [FI_UINT32] = 4,
        [FI_INT64] = 8,
        [FI_UINT64] = 8,
        [FI_FLOAT] = sizeof(float),
        [FI_DOUBLE] = sizeof(double),
        [FI_FLOAT_COMPLEX] = 2 * sizeof(float),
        [FI_DOUBLE_COMPLEX] = 2 * sizeof(double),
        [FI_LONG_DOUBLE] = sizeof(long double),
        [FI_LONG_DOUBLE_COMPLEX] = 2 * sizeof(long double),
        /* The oldest supported headers lack the names of the rest. */
        16, /* FI_INT128 */
        16, /* FI_UINT128 */
        2,  /* FI_FLOAT16 */
        2,  /* FI_BFLOAT16 */
        1,  /* FI_FLOAT8_E4M3 */
        1,  /* FI_FLOAT8_E5M2 */
    };

    return (size_t)datatype < COUNT_OF(sizes) ? sizes[datatype] : 0;
}

/* FI_ATOMIC_READ ignores its operand. */
static size_t operand_size(enum fi_datatype datatype, enum fi_op op)
{
    return op == FI_ATOMIC_READ ? 0 : size_of(datatype);
}

/* libfabric's manual does not say whether the operands of a fetching atomic need FI_WRITE or
 * FI_READ, so either will do. */
static uint64_t operand_access(const struct post *post)
{
    return FI_WRITE | (post->kind & FI_READ);
}

static uint64_t check_remote(struct post *post, uint64_t addr, size_t count, uint64_t key,
                             enum fi_datatype datatype, enum fi_op op)
{
    uint64_t access =
        (post->kind & FI_READ ? FI_REMOTE_READ : 0) | (op == FI_ATOMIC_READ ? 0 : FI_REMOTE_WRITE);

    return post_remote_range(post, addr, count * size_of(datatype), key, access);
}

static void translate_elements(struct post *post, struct elements *translated,
                               const struct fi_ioc *ioc, void **desc, size_t count, size_t size,
                               uint64_t access)
{
    *translated = (struct elements){.desc = desc ? translated->descs : NULL};
    if (!ioc || !post_fits(post, count))
        return;
    for (size_t i = 0; i < count; i++) {
        translated->descs[i] = desc ? desc[i] : NULL;
        translated->ioc[i].addr =
            post_buffer(post, ioc[i].addr, ioc[i].count * size, &translated->descs[i], access);
        translated->ioc[i].count = ioc[i].count;
        translated->count += ioc[i].count;
    }
}

struct message {
    struct fi_msg_atomic msg;
    struct elements operands;
    struct fi_rma_ioc remote[VECTOR_LIMIT];
};

static void translate_message(struct post *post, struct message *translated,
                              const struct fi_msg_atomic *msg)
{
    translated->msg = *msg;
    if (!post_fits(post, msg->rma_iov_count))
        return;
    translate_elements(post, &translated->operands, msg->msg_iov, msg->desc, msg->iov_count,
                       operand_size(msg->datatype, msg->op), operand_access(post));
    for (size_t i = 0; i < msg->rma_iov_count; i++) {
        struct fi_rma_ioc *range = &translated->remote[i];

        *range = msg->rma_iov[i];
        range->addr =
            check_remote(post, range->addr, range->count, range->key, msg->datatype, msg->op);
    }
    translated->msg.msg_iov = translated->operands.ioc;
    translated->msg.desc = translated->operands.desc;
    translated->msg.rma_iov = translated->remote;
}

static ssize_t checked_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
                             fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
                             enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_atomic", FI_ATOMIC | FI_WRITE, context);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), &desc, operand_access(&post));
    addr = check_remote(&post, addr, count, key, datatype, op);
    return FORWARD(
        &post, fi_atomic(post.real, buf, count, desc, peer, addr, key, datatype, op, post.context));
}

static ssize_t checked_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                              size_t count, fi_addr_t peer, uint64_t addr, uint64_t key,
                              enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_atomicv", FI_ATOMIC | FI_WRITE, context);
    struct elements operands;

    translate_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                       operand_access(&post));
    addr = check_remote(&post, addr, operands.count, key, datatype, op);
    return FORWARD(&post, fi_atomicv(post.real, operands.ioc, operands.desc, count, peer, addr, key,
                                     datatype, op, post.context));
}

static ssize_t checked_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
    struct post post = POST_MSG(ep, "fi_atomicmsg", FI_ATOMIC | FI_WRITE, msg->context, flags);
    struct message translated;

    translate_message(&post, &translated, msg);
    if (!post_begin(&post))
        return post.result;
    translated.msg.context = post.context;
    return post_end(&post, fi_atomicmsg(post.real, &translated.msg, flags));
}

static ssize_t checked_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
                                 void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
                                 uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                 void *context)
{
    struct post post = POST(ep, "fi_fetch_atomic", FI_ATOMIC | FI_READ, context);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), &desc, operand_access(&post));
    result = post_buffer(&post, result, count * size_of(datatype), &result_desc, FI_READ);
    addr = check_remote(&post, addr, count, key, datatype, op);
    return FORWARD(&post, fi_fetch_atomic(post.real, buf, count, desc, result, result_desc, peer,
                                          addr, key, datatype, op, post.context));
}

static ssize_t checked_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                                  size_t count, struct fi_ioc *resultv, void **result_desc,
                                  size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                  enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_fetch_atomicv", FI_ATOMIC | FI_READ, context);
    struct elements operands, results;

    translate_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                       operand_access(&post));
    translate_elements(&post, &results, resultv, result_desc, result_count, size_of(datatype),
                       FI_READ);
    addr = check_remote(&post, addr, results.count, key, datatype, op);
    return FORWARD(&post, fi_fetch_atomicv(post.real, operands.ioc, operands.desc, count,
                                           results.ioc, results.desc, result_count, peer, addr, key,
                                           datatype, op, post.context));
}

static ssize_t checked_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                                    struct fi_ioc *resultv, void **result_desc, size_t result_count,
                                    uint64_t flags)
{
    struct post post = POST_MSG(ep, "fi_fetch_atomicmsg", FI_ATOMIC | FI_READ, msg->context, flags);
    struct message translated;
    struct elements results;

    translate_message(&post, &translated, msg);
    translate_elements(&post, &results, resultv, result_desc, result_count, size_of(msg->datatype),
                       FI_READ);
    if (!post_begin(&post))
        return post.result;
    translated.msg.context = post.context;
    return post_end(&post, fi_fetch_atomicmsg(post.real, &translated.msg, results.ioc, results.desc,
                                              result_count, flags));
}

static ssize_t checked_compwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
                                 const void *compare, void *compare_desc, void *result,
                                 void *result_desc, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_compare_atomic", FI_ATOMIC | FI_READ, context);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), &desc, operand_access(&post));
    compare = post_buffer(&post, compare, count * size_of(datatype), &compare_desc,
                          operand_access(&post));
    result = post_buffer(&post, result, count * size_of(datatype), &result_desc, FI_READ);
    addr = check_remote(&post, addr, count, key, datatype, op);
    return FORWARD(&post,
                   fi_compare_atomic(post.real, buf, count, desc, compare, compare_desc, result,
                                     result_desc, peer, addr, key, datatype, op, post.context));
}

static ssize_t checked_compwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                                  size_t count, const struct fi_ioc *comparev, void **compare_desc,
                                  size_t compare_count, struct fi_ioc *resultv, void **result_desc,
                                  size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                  enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_compare_atomicv", FI_ATOMIC | FI_READ, context);
    struct elements operands, compares, results;

    translate_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                       operand_access(&post));
    translate_elements(&post, &compares, comparev, compare_desc, compare_count, size_of(datatype),
                       operand_access(&post));
    translate_elements(&post, &results, resultv, result_desc, result_count, size_of(datatype),
                       FI_READ);
    addr = check_remote(&post, addr, results.count, key, datatype, op);
    return FORWARD(&post,
                   fi_compare_atomicv(post.real, operands.ioc, operands.desc, count, compares.ioc,
                                      compares.desc, compare_count, results.ioc, results.desc,
                                      result_count, peer, addr, key, datatype, op, post.context));
}

static ssize_t checked_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                                    const struct fi_ioc *comparev, void **compare_desc,
                                    size_t compare_count, struct fi_ioc *resultv,
                                    void **result_desc, size_t result_count, uint64_t flags)
{
    struct post post =
        POST_MSG(ep, "fi_compare_atomicmsg", FI_ATOMIC | FI_READ, msg->context, flags);
    struct message translated;
    struct elements compares, results;

    translate_message(&post, &translated, msg);
    translate_elements(&post, &compares, comparev, compare_desc, compare_count,
                       size_of(msg->datatype), operand_access(&post));
    translate_elements(&post, &results, resultv, result_desc, result_count, size_of(msg->datatype),
                       FI_READ);
    if (!post_begin(&post))
        return post.result;
    translated.msg.context = post.context;
    return post_end(&post, fi_compare_atomicmsg(post.real, &translated.msg, compares.ioc,
                                                compares.desc, compare_count, results.ioc,
                                                results.desc, result_count, flags));
}

static ssize_t checked_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
                              uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
    struct post post = POST_INJECT(ep, "fi_inject_atomic", FI_ATOMIC | FI_WRITE);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), NULL, operand_access(&post));
    addr = check_remote(&post, addr, count, key, datatype, op);
    return FORWARD(&post, fi_inject_atomic(post.real, buf, count, peer, addr, key, datatype, op));
}

static int write_is_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
                          size_t *count)
{
    return fi_atomicvalid(real_ep(ep), datatype, op, count);
}

static int readwrite_is_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
                              size_t *count)
{
    return fi_fetch_atomicvalid(real_ep(ep), datatype, op, count);
}

static int compwrite_is_valid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
                              size_t *count)
{
    return fi_compare_atomicvalid(real_ep(ep), datatype, op, count);
}

struct fi_ops_atomic atomic_ops = {
    .size = sizeof atomic_ops,
    .write = checked_write,
    .writev = checked_writev,
    .writemsg = checked_writemsg,
    .inject = checked_inject,
    .readwrite = checked_readwrite,
    .readwritev = checked_readwritev,
    .readwritemsg = checked_readwritemsg,
    .compwrite = checked_compwrite,
    .compwritev = checked_compwritev,
    .compwritemsg = checked_compwritemsg,
    .writevalid = write_is_valid,
    .readwritevalid = readwrite_is_valid,
    .compwritevalid = compwrite_is_valid,
};
