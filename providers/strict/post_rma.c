/* The checked calls for reads and writes. See post.h. */
#include "post.h"

static ssize_t checked_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t peer,
                            uint64_t addr, uint64_t key, void *context)
{
    struct post post = POST(ep, "fi_read", FI_RMA | FI_READ, context);

    buf = post_buffer(&post, buf, len, &desc, FI_READ);
    addr = post_remote_range(&post, addr, len, key, FI_REMOTE_READ);
    return FORWARD(&post, fi_read(post.real, buf, len, desc, peer, addr, key, post.context));
}

static ssize_t checked_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                             fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
    struct post post = POST(ep, "fi_readv", FI_RMA | FI_READ, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_READ);
    addr = post_remote_range(&post, addr, local.bytes, key, FI_REMOTE_READ);
    return FORWARD(
        &post, fi_readv(post.real, local.iov, local.desc, count, peer, addr, key, post.context));
}

static ssize_t checked_write(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                             fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
    struct post post = POST(ep, "fi_write", FI_RMA | FI_WRITE, context);

    buf = post_buffer(&post, buf, len, &desc, FI_WRITE);
    addr = post_remote_range(&post, addr, len, key, FI_REMOTE_WRITE);
    return FORWARD(&post, fi_write(post.real, buf, len, desc, peer, addr, key, post.context));
}

static ssize_t checked_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                              fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
    struct post post = POST(ep, "fi_writev", FI_RMA | FI_WRITE, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_WRITE);
    addr = post_remote_range(&post, addr, local.bytes, key, FI_REMOTE_WRITE);
    return FORWARD(
        &post, fi_writev(post.real, local.iov, local.desc, count, peer, addr, key, post.context));
}

static ssize_t checked_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                                 uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
                                 void *context)
{
    struct post post = POST(ep, "fi_writedata", FI_RMA | FI_WRITE, context);

    buf = post_buffer(&post, buf, len, &desc, FI_WRITE);
    addr = post_remote_range(&post, addr, len, key, FI_REMOTE_WRITE);
    return FORWARD(&post,
                   fi_writedata(post.real, buf, len, desc, data, peer, addr, key, post.context));
}

static ssize_t checked_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t peer,
                              uint64_t addr, uint64_t key)
{
    struct post post = POST_INJECT(ep, "fi_inject_write", FI_RMA | FI_WRITE);

    buf = post_buffer(&post, buf, len, NULL, FI_WRITE);
    addr = post_remote_range(&post, addr, len, key, FI_REMOTE_WRITE);
    return FORWARD(&post, fi_inject_write(post.real, buf, len, peer, addr, key));
}

static ssize_t checked_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
                                  fi_addr_t peer, uint64_t addr, uint64_t key)
{
    struct post post = POST_INJECT(ep, "fi_inject_writedata", FI_RMA | FI_WRITE);

    buf = post_buffer(&post, buf, len, NULL, FI_WRITE);
    addr = post_remote_range(&post, addr, len, key, FI_REMOTE_WRITE);
    return FORWARD(&post, fi_inject_writedata(post.real, buf, len, data, peer, addr, key));
}

static ssize_t post_message(struct post post, const struct fi_msg_rma *msg, uint64_t flags)
{
    bool reads = post.kind & FI_READ;
    struct fi_msg_rma translated = *msg;
    struct fi_rma_iov remote[VECTOR_LIMIT] = {0};
    struct vector local;

    if (!post_fits(&post, msg->rma_iov_count))
        return post.result;
    post_vector(&post, &local, msg->msg_iov, msg->desc, msg->iov_count, reads ? FI_READ : FI_WRITE);
    for (size_t i = 0; i < msg->rma_iov_count; i++) {
        remote[i] = msg->rma_iov[i];
        remote[i].addr = post_remote_range(&post, remote[i].addr, remote[i].len, remote[i].key,
                                           reads ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    }
    if (!post_begin(&post))
        return post.result;
    translated.msg_iov = local.iov;
    translated.desc = local.desc;
    translated.context = post.context;
    translated.rma_iov = remote;
    return post_end(&post, (reads ? fi_readmsg : fi_writemsg)(post.real, &translated, flags));
}

static ssize_t checked_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_readmsg", FI_RMA | FI_READ, msg->context, flags), msg,
                        flags);
}

static ssize_t checked_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_writemsg", FI_RMA | FI_WRITE, msg->context, flags), msg,
                        flags);
}

struct fi_ops_rma rma_ops = {
    .size = sizeof rma_ops,
    .read = checked_read,
    .readv = checked_readv,
    .readmsg = checked_readmsg,
    .write = checked_write,
    .writev = checked_writev,
    .writemsg = checked_writemsg,
    .inject = checked_inject,
    .writedata = checked_writedata,
    .injectdata = checked_injectdata,
};
