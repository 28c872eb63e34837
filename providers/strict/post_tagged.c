/* The checked calls for tagged messages. See post.h. */
#include "post.h"

#include <rdma/fi_tagged.h>

static ssize_t checked_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
                            uint64_t tag, uint64_t ignore, void *context)
{
    struct post post = POST(ep, "fi_trecv", FI_TAGGED | FI_RECV, context);

    buf = post_buffer(&post, buf, len, &desc, FI_RECV);
    return FORWARD(&post, fi_trecv(post.real, buf, len, desc, from, tag, ignore, post.context));
}

static ssize_t checked_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                             fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    struct post post = POST(ep, "fi_trecvv", FI_TAGGED | FI_RECV, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_RECV);
    return FORWARD(
        &post, fi_trecvv(post.real, local.iov, local.desc, count, from, tag, ignore, post.context));
}

static ssize_t checked_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                            fi_addr_t to, uint64_t tag, void *context)
{
    struct post post = POST(ep, "fi_tsend", FI_TAGGED | FI_SEND, context);

    buf = post_buffer(&post, buf, len, &desc, FI_SEND);
    return FORWARD(&post, fi_tsend(post.real, buf, len, desc, to, tag, post.context));
}

static ssize_t checked_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                             fi_addr_t to, uint64_t tag, void *context)
{
    struct post post = POST(ep, "fi_tsendv", FI_TAGGED | FI_SEND, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_SEND);
    return FORWARD(&post,
                   fi_tsendv(post.real, local.iov, local.desc, count, to, tag, post.context));
}

static ssize_t checked_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                                uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
    struct post post = POST(ep, "fi_tsenddata", FI_TAGGED | FI_SEND, context);

    buf = post_buffer(&post, buf, len, &desc, FI_SEND);
    return FORWARD(&post, fi_tsenddata(post.real, buf, len, desc, data, to, tag, post.context));
}

static ssize_t checked_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
                              uint64_t tag)
{
    struct post post = POST_INJECT(ep, "fi_tinject", FI_TAGGED | FI_SEND);

    buf = post_buffer(&post, buf, len, NULL, FI_SEND);
    return FORWARD(&post, fi_tinject(post.real, buf, len, to, tag));
}

static ssize_t checked_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
                                  fi_addr_t to, uint64_t tag)
{
    struct post post = POST_INJECT(ep, "fi_tinjectdata", FI_TAGGED | FI_SEND);

    buf = post_buffer(&post, buf, len, NULL, FI_SEND);
    return FORWARD(&post, fi_tinjectdata(post.real, buf, len, data, to, tag));
}

static ssize_t post_message(struct post post, const struct fi_msg_tagged *msg, uint64_t flags)
{
    struct fi_msg_tagged translated = *msg;
    struct vector local;

    post_vector(&post, &local, msg->msg_iov, msg->desc, msg->iov_count,
                post.kind & (FI_SEND | FI_RECV));
    if (!post_begin(&post))
        return post.result;
    translated.msg_iov = local.iov;
    translated.desc = local.desc;
    translated.context = post.context;
    if (post.kind & FI_RECV)
        return post_end(&post, fi_trecvmsg(post.real, &translated, flags));
    return post_end(&post, fi_tsendmsg(post.real, &translated, flags));
}

static ssize_t checked_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_trecvmsg", FI_TAGGED | FI_RECV, msg->context, flags), msg,
                        flags);
}

static ssize_t checked_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_tsendmsg", FI_TAGGED | FI_SEND, msg->context, flags), msg,
                        flags);
}

struct fi_ops_tagged tagged_ops = {
    .size = sizeof tagged_ops,
    .recv = checked_recv,
    .recvv = checked_recvv,
    .recvmsg = checked_recvmsg,
    .send = checked_send,
    .sendv = checked_sendv,
    .sendmsg = checked_sendmsg,
    .inject = checked_inject,
    .senddata = checked_senddata,
    .injectdata = checked_injectdata,
};
