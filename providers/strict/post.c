#include "post.h"

#include "fault.h"
#include "queue.h"

#include <rdma/fi_tagged.h>
#include <string.h>

enum {
    MAX_BURST = 8
};

struct post post_with_flags(struct fid_ep *ep, struct call_site site, uint64_t kind, void *context,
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

struct post post_with_defaults(struct fid_ep *ep, struct call_site site, uint64_t kind,
                               void *context)
{
    const struct endpoint *endpoint = (struct endpoint *)ep;

    return post_with_flags(ep, site, kind, context,
                           (kind & FI_RECV ? endpoint->receive : endpoint->transmit).default_flags);
}

struct post post_injected(struct fid_ep *ep, struct call_site site, uint64_t kind)
{
    struct post post = post_with_flags(ep, site, kind, NULL, FI_INJECT);

    post.is_inject = true;
    return post;
}

static bool takes_claimed_message(const struct post *post)
{
    return (post->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
}

/* The provider ignores the context of a post without a completion. With FI_TRIGGER it reads the
 * context, so that must stay as it is. */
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
    if (direction->refusals_left == 0 && fault_inject_now(FAULT_EAGAIN))
        direction->refusals_left = fault_draw_length(FAULT_EAGAIN, MAX_BURST) + 1;
    return direction->refusals_left > 0 && --direction->refusals_left > 0;
}

/* Not where a counter would miss the error, nor on a peek or a claim, whose message would be
 * lost. */
static bool should_inject_error(const struct post *post)
{
    const struct direction *direction = post->direction;

    return post->operation && direction->queue && queue_may_hold(direction->queue) &&
           !post->operation->is_counted && !(post->flags & (FI_PEEK | FI_CLAIM)) &&
           fault_inject_now(post->kind & FI_RECV ? FAULT_RECV_ERROR : FAULT_ERROR);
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
    memcpy(post->operation->descs, post->descs, sizeof post->descs);
    post->context = &post->operation->provider_context;
    return 0;
}

/* Ends the operation if no completion will. One that the provider accepted may complete on another
 * thread at any moment, so it must not be touched here. */
static ssize_t finish_post(struct post *post, ssize_t result)
{
    if (result == 0)
        shared->operations++;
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
    /* How often the provider returns -FI_EAGAIN varies from run to run. A retry after that draws no
     * random number, so that a seed still gives the same faults. */
    bool is_retry = post->direction->provider_refused;
    post->direction->provider_refused = false;
    if (!refusal && !is_retry && is_in_burst(post->direction))
        refusal = -FI_EAGAIN;
    bool fails = !refusal && !is_retry && should_inject_error(post);
    checker_unlock();
    if (fails)
        refusal = queue_fail(post->direction->queue, post->operation,
                             post->kind | (post->flags & FI_MULTI_RECV));
    if (!refusal && !fails)
        return true;
    post->result = finish_post(post, refusal);
    return false;
}

ssize_t post_end(struct post *post, ssize_t result)
{
    if (result == -FI_EAGAIN) {
        checker_lock();
        post->direction->provider_refused = true;
        checker_unlock();
    }
    return finish_post(post, result);
}
