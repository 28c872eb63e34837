#include "post.h"

#include <rdma/fi_atomic.h>

/* An atomic counts elements where the other calls count bytes. */
struct elements {
    struct fi_ioc ioc[VECTOR_LIMIT];
    void *descriptors[VECTOR_LIMIT];
    void **desc;
    size_t count;
};

static size_t size_of(enum fi_datatype datatype)
{
    /* In the order of enum fi_datatype, whose last names the oldest headers lack. */
    static const size_t sizes[] = {1,
                                   1,
                                   2,
                                   2,
                                   4,
                                   4,
                                   8,
                                   8,
                                   sizeof(float),
                                   sizeof(double),
                                   2 * sizeof(float),
                                   2 * sizeof(double),
                                   sizeof(long double),
                                   2 * sizeof(long double),
                                   16,
                                   16,
                                   2,
                                   2,
                                   1,
                                   1};

    return (size_t)datatype < sizeof sizes / sizeof *sizes ? sizes[datatype] : 0;
}

/* FI_ATOMIC_READ ignores its operand. */
static size_t operand_size(enum fi_datatype datatype, enum fi_op op)
{
    return op == FI_ATOMIC_READ ? 0 : size_of(datatype);
}

/* The manual leaves open which of the two a fetching atomic's operands need. */
static uint64_t operand_access(const struct post *post)
{
    return FI_WRITE | (post->kind & FI_READ);
}

static uint64_t aim(struct post *post, uint64_t addr, size_t count, uint64_t key,
                    enum fi_datatype datatype, enum fi_op op)
{
    uint64_t access =
        (post->kind & FI_READ ? FI_REMOTE_READ : 0) | (op == FI_ATOMIC_READ ? 0 : FI_REMOTE_WRITE);

    return post_target(post, addr, count * size_of(datatype), key, access);
}

static void lower_elements(struct post *post, struct elements *lowered, const struct fi_ioc *ioc,
                           void **desc, size_t count, size_t size, uint64_t access)
{
    *lowered = (struct elements){.desc = desc ? lowered->descriptors : NULL};
    if (!ioc || !post_fits(post, count))
        return;
    for (size_t i = 0; i < count; i++) {
        lowered->descriptors[i] = desc ? desc[i] : NULL;
        lowered->ioc[i].addr =
            post_buffer(post, ioc[i].addr, ioc[i].count * size, &lowered->descriptors[i], access);
        lowered->ioc[i].count = ioc[i].count;
        lowered->count += ioc[i].count;
    }
}

struct message {
    struct fi_msg_atomic msg;
    struct elements operands;
    struct fi_rma_ioc remote[VECTOR_LIMIT];
};

static void lower_message(struct post *post, struct message *lowered,
                          const struct fi_msg_atomic *msg)
{
    lowered->msg = *msg;
    if (!post_fits(post, msg->rma_iov_count))
        return;
    lower_elements(post, &lowered->operands, msg->msg_iov, msg->desc, msg->iov_count,
                   operand_size(msg->datatype, msg->op), operand_access(post));
    for (size_t i = 0; i < msg->rma_iov_count; i++) {
        struct fi_rma_ioc *part = &lowered->remote[i];

        *part = msg->rma_iov[i];
        part->addr = aim(post, part->addr, part->count, part->key, msg->datatype, msg->op);
    }
    lowered->msg.msg_iov = lowered->operands.ioc;
    lowered->msg.desc = lowered->operands.desc;
    lowered->msg.rma_iov = lowered->remote;
}

static ssize_t checked_write(struct fid_ep *ep, const void *buf, size_t count, void *desc,
                             fi_addr_t peer, uint64_t addr, uint64_t key, enum fi_datatype datatype,
                             enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_atomic", FI_ATOMIC | FI_WRITE, context);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), &desc, operand_access(&post));
    addr = aim(&post, addr, count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(
        &post, fi_atomic(post.real, buf, count, desc, peer, addr, key, datatype, op, post.context));
}

static ssize_t checked_writev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                              size_t count, fi_addr_t peer, uint64_t addr, uint64_t key,
                              enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_atomicv", FI_ATOMIC | FI_WRITE, context);
    struct elements operands;

    lower_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                   operand_access(&post));
    addr = aim(&post, addr, operands.count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post, fi_atomicv(post.real, operands.ioc, operands.desc, count, peer, addr,
                                      key, datatype, op, post.context));
}

static ssize_t checked_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
    struct post post = POST_MSG(ep, "fi_atomicmsg", FI_ATOMIC | FI_WRITE, msg->context, flags);
    struct message lowered;

    lower_message(&post, &lowered, msg);
    if (!post_begin(&post))
        return post.result;
    lowered.msg.context = post.context;
    return post_end(&post, fi_atomicmsg(post.real, &lowered.msg, flags));
}

static ssize_t checked_readwrite(struct fid_ep *ep, const void *buf, size_t count, void *desc,
                                 void *result, void *result_desc, fi_addr_t peer, uint64_t addr,
                                 uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                 void *context)
{
    struct post post = POST(ep, "fi_fetch_atomic", FI_ATOMIC | FI_READ, context);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), &desc, operand_access(&post));
    result = post_buffer(&post, result, count * size_of(datatype), &result_desc, FI_READ);
    addr = aim(&post, addr, count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post, fi_fetch_atomic(post.real, buf, count, desc, result, result_desc, peer,
                                           addr, key, datatype, op, post.context));
}

static ssize_t checked_readwritev(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                                  size_t count, struct fi_ioc *resultv, void **result_desc,
                                  size_t result_count, fi_addr_t peer, uint64_t addr, uint64_t key,
                                  enum fi_datatype datatype, enum fi_op op, void *context)
{
    struct post post = POST(ep, "fi_fetch_atomicv", FI_ATOMIC | FI_READ, context);
    struct elements operands, results;

    lower_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                   operand_access(&post));
    lower_elements(&post, &results, resultv, result_desc, result_count, size_of(datatype), FI_READ);
    addr = aim(&post, addr, results.count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post, fi_fetch_atomicv(post.real, operands.ioc, operands.desc, count,
                                            results.ioc, results.desc, result_count, peer, addr,
                                            key, datatype, op, post.context));
}

static ssize_t checked_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                                    struct fi_ioc *resultv, void **result_desc, size_t result_count,
                                    uint64_t flags)
{
    struct post post = POST_MSG(ep, "fi_fetch_atomicmsg", FI_ATOMIC | FI_READ, msg->context, flags);
    struct message lowered;
    struct elements results;

    lower_message(&post, &lowered, msg);
    lower_elements(&post, &results, resultv, result_desc, result_count, size_of(msg->datatype),
                   FI_READ);
    if (!post_begin(&post))
        return post.result;
    lowered.msg.context = post.context;
    return post_end(&post, fi_fetch_atomicmsg(post.real, &lowered.msg, results.ioc, results.desc,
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
    addr = aim(&post, addr, count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post,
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

    lower_elements(&post, &operands, iov, desc, count, operand_size(datatype, op),
                   operand_access(&post));
    lower_elements(&post, &compares, comparev, compare_desc, compare_count, size_of(datatype),
                   operand_access(&post));
    lower_elements(&post, &results, resultv, result_desc, result_count, size_of(datatype), FI_READ);
    addr = aim(&post, addr, results.count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post,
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
    struct message lowered;
    struct elements compares, results;

    lower_message(&post, &lowered, msg);
    lower_elements(&post, &compares, comparev, compare_desc, compare_count, size_of(msg->datatype),
                   operand_access(&post));
    lower_elements(&post, &results, resultv, result_desc, result_count, size_of(msg->datatype),
                   FI_READ);
    if (!post_begin(&post))
        return post.result;
    lowered.msg.context = post.context;
    return post_end(&post, fi_compare_atomicmsg(post.real, &lowered.msg, compares.ioc,
                                                compares.desc, compare_count, results.ioc,
                                                results.desc, result_count, flags));
}

static ssize_t checked_inject(struct fid_ep *ep, const void *buf, size_t count, fi_addr_t peer,
                              uint64_t addr, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
    struct post post = POST_INJECT(ep, "fi_inject_atomic", FI_ATOMIC | FI_WRITE);

    buf = post_buffer(&post, buf, count * operand_size(datatype, op), NULL, operand_access(&post));
    addr = aim(&post, addr, count, key, datatype, op);
    if (!post_begin(&post))
        return post.result;
    return post_end(&post, fi_inject_atomic(post.real, buf, count, peer, addr, key, datatype, op));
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
