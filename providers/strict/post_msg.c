/* The checked calls for untagged messages. See post.h. */
#include "post.h"

static ssize_t checked_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
                            void *context)
{
    struct post post = POST(ep, "fi_recv", FI_MSG | FI_RECV, context);

    buf = post_buffer(&post, buf, len, &desc, FI_RECV);
    return FORWARD(&post, fi_recv(post.real, buf, len, desc, from, post.context));
}

static ssize_t checked_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                             fi_addr_t from, void *context)
{
    struct post post = POST(ep, "fi_recvv", FI_MSG | FI_RECV, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_RECV);
    return FORWARD(&post, fi_recvv(post.real, local.iov, local.desc, count, from, post.context));
}

static ssize_t checked_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                            fi_addr_t to, void *context)
{
    struct post post = POST(ep, "fi_send", FI_MSG | FI_SEND, context);

    buf = post_buffer(&post, buf, len, &desc, FI_SEND);
    return FORWARD(&post, fi_send(post.real, buf, len, desc, to, post.context));
}

static ssize_t checked_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
                             fi_addr_t to, void *context)
{
    struct post post = POST(ep, "fi_sendv", FI_MSG | FI_SEND, context);
    struct vector local;

    post_vector(&post, &local, iov, desc, count, FI_SEND);
    return FORWARD(&post, fi_sendv(post.real, local.iov, local.desc, count, to, post.context));
}

static ssize_t checked_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
                                uint64_t data, fi_addr_t to, void *context)
{
    struct post post = POST(ep, "fi_senddata", FI_MSG | FI_SEND, context);

    buf = post_buffer(&post, buf, len, &desc, FI_SEND);
    return FORWARD(&post, fi_senddata(post.real, buf, len, desc, data, to, post.context));
}

static ssize_t checked_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
    struct post post = POST_INJECT(ep, "fi_inject", FI_MSG | FI_SEND);

    buf = post_buffer(&post, buf, len, NULL, FI_SEND);
    return FORWARD(&post, fi_inject(post.real, buf, len, to));
}

static ssize_t checked_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
                                  fi_addr_t to)
{
    struct post post = POST_INJECT(ep, "fi_injectdata", FI_MSG | FI_SEND);

    buf = post_buffer(&post, buf, len, NULL, FI_SEND);
    return FORWARD(&post, fi_injectdata(post.real, buf, len, data, to));
}

static ssize_t post_message(struct post post, const struct fi_msg *msg, uint64_t flags)
{
    struct fi_msg translated = *msg;
    struct vector local;

    post_vector(&post, &local, msg->msg_iov, msg->desc, msg->iov_count,
                post.kind & (FI_SEND | FI_RECV));
    if (!post_begin(&post))
        return post.result;
    translated.msg_iov = local.iov;
    translated.desc = local.desc;
    translated.context = post.context;
    if (post.kind & FI_RECV)
        return post_end(&post, fi_recvmsg(post.real, &translated, flags));
    return post_end(&post, fi_sendmsg(post.real, &translated, flags));
}

static ssize_t checked_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_recvmsg", FI_MSG | FI_RECV, msg->context, flags), msg,
                        flags);
}

static ssize_t checked_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
    return post_message(POST_MSG(ep, "fi_sendmsg", FI_MSG | FI_SEND, msg->context, flags), msg,
                        flags);
}

struct fi_ops_msg msg_ops = {
    .size = sizeof msg_ops,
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
