#include "post.h"

#include "queue.h"

#include <rdma/fi_tagged.h>
#include <string.h>

enum {
    LONGEST_BURST = 8
};

struct post post_with_flags(struct fid_ep *ep, struct site site, uint64_t kind, void *context,
                            uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)ep;

    /* Tagged receives and all transmits ignore a default of FI_MULTI_RECV. */
    if (kind != (FI_MSG | FI_RECV))
        flags &= ~FI_MULTI_RECV;
    if (kind != (FI_TAGGED | FI_RECV))
        flags &= ~(FI_PEEK | FI_CLAIM);
    return (struct post){
        .endpoint = endpoint,
        .direction = kind & FI_RECV ? &endpoint->receive : &endpoint->transmit,
        .real = real_ep(ep),
        .site = site,
        .kind = kind,
        .flags = flags,
        .context = context,
    };
}

struct post post_with_defaults(struct fid_ep *ep, struct site site, uint64_t kind, void *context)
{
    const struct endpoint *endpoint = (struct endpoint *)ep;

    return post_with_flags(ep, site, kind, context,
                           (kind & FI_RECV ? endpoint->receive : endpoint->transmit).default_flags);
}

struct post post_injected(struct fid_ep *ep, struct site site, uint64_t kind)
{
    struct post post = post_with_flags(ep, site, kind, NULL, FI_INJECT);

    post.is_inject = true;
    return post;
}

static bool takes_claimed_message(const struct post *post)
{
    return (post->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
}

/* Without a completion the provider ignores the context. A triggered one it must read itself. */
static bool is_tracked(const struct post *post)
{
    if (post->is_inject || post->flags & FI_TRIGGER)
        return false;
    if (!post->direction->queue && post->real->fid.fclass != FI_CLASS_SRX_CTX)
        return false;
    return !post->direction->selective || post->flags & (FI_COMPLETION | FI_PEEK);
}

/* A burst always ends with one post that goes through, so that even a rate of 1 makes progress. */
static bool is_in_burst(struct direction *direction)
{
    if (direction->refusals_left == 0 && fault_strikes(FAULT_EAGAIN))
        direction->refusals_left = fault_size(FAULT_EAGAIN, LONGEST_BURST) + 1;
    return direction->refusals_left > 0 && --direction->refusals_left > 0;
}

/* A counter would miss the error, and a failed claim would leave its message in limbo. */
static bool is_to_fail(const struct post *post)
{
    const struct direction *direction = post->direction;

    return post->operation && direction->queue && queue_may_hold(direction->queue) &&
           !post->operation->is_counted && !(post->flags & (FI_PEEK | FI_CLAIM)) &&
           fault_strikes(post->kind & FI_RECV ? FAULT_RECV_ERROR : FAULT_ERROR);
}

static ssize_t track(struct post *post)
{
    /* The context of a buffered receive is the provider's own. */
    if (post->endpoint->has_buffered_receives && post->kind & FI_RECV)
        return 0;
    if (takes_claimed_message(post)) {
        post->operation = operation_resume(post->context, post->flags, &post->site);
        if (!post->operation)
            return -FI_EINVAL;
    } else if (is_tracked(post)) {
        post->operation = operation_start(post);
        if (!post->operation)
            return -FI_ENOMEM;
    } else {
        return 0;
    }
    post->operation->queue = post->direction->queue;
    memcpy(post->operation->descriptors, post->descriptors, sizeof post->descriptors);
    post->context = &post->operation->shadow;
    return 0;
}

/* Once accepted, a tracked operation may end on another thread at any moment. */
static ssize_t settle(struct post *post, ssize_t result)
{
    if (result == 0)
        run->operations++;
    if (!post->operation || (result == 0 && is_tracked(post)))
        return result;
    checker_lock();
    if (post->operation->state == OPERATION_POSTED) {
        if (result != 0 && takes_claimed_message(post))
            post->operation->state = OPERATION_CLAIMED;
        else
            operation_end(post->operation);
    }
    checker_unlock();
    return result;
}

bool post_begin(struct post *post)
{
    if (post->result)
        return false;
    checker_lock();
    ssize_t refusal = track(post);
    /* The provider's own refusals vary from run to run, so a retry after one throws no dice. */
    bool is_spared = post->direction->provider_refused;
    post->direction->provider_refused = false;
    if (!refusal && !is_spared && is_in_burst(post->direction))
        refusal = -FI_EAGAIN;
    bool fails = !refusal && !is_spared && is_to_fail(post);
    checker_unlock();
    if (fails)
        refusal = queue_fail(post->direction->queue, post->operation,
                             post->kind | (post->flags & FI_MULTI_RECV));
    if (!refusal && !fails)
        return true;
    post->result = settle(post, refusal);
    return false;
}

ssize_t post_end(struct post *post, ssize_t result)
{
    if (result == -FI_EAGAIN) {
        checker_lock();
        post->direction->provider_refused = true;
        checker_unlock();
    }
    return settle(post, result);
}
