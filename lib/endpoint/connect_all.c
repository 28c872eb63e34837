/* Connecting a whole job through the caller's all-gather. Every rank makes the same exchanges,
 * whatever fails on it, so that none is left waiting. */
#include "endpoint/private.h"

#include "core/blob.h"
#include "core/error.h"

#include <stdlib.h>

struct job {
    size_t ranks;
    fabctx_allgather *allgather;
    void *arg;
    uint8_t *words; /* one from each rank */
};

enum {
    WORD_SIZE = 4,
    /* Even to say that it has no memory, a rank needs room for a word from each. */
    RANKS_ON_STACK = 16384
};

static int gather(const struct job *job, const void *mine, void *all, size_t len)
{
    int result = job->allgather(job->arg, mine, all, len);
    return result ? fcx_fail(-EIO, "the all-gather function failed with %d", result) : 0;
}

/* All ranks exchange their `*size`, or 0 if their `status` is an error. Gives an error if any rank
 * has one, and else sets `*size` to the largest. */
static int agree(const struct job *job, int status, size_t *size)
{
    uint8_t mine[WORD_SIZE];
    fcx_write_number(&(struct fcx_writer){mine, mine}, status ? 0 : *size, WORD_SIZE);
    int exchanged = gather(job, mine, job->words, WORD_SIZE);
    if (exchanged || status)
        return exchanged ? exchanged : status;

    struct fcx_reader reader = {job->words, job->words + job->ranks * WORD_SIZE, false};
    for (size_t rank = 0; rank < job->ranks; rank++) {
        size_t theirs = fcx_read_number(&reader, WORD_SIZE);
        if (!theirs || theirs > FABCTX_ADDRESS_MAX)
            return fcx_fail(-EREMOTE, "rank %zu could not connect; its own error says why", rank);
        if (theirs > *size)
            *size = theirs;
    }
    return 0;
}

static int exchange(struct fabctx_ep *ep, const struct job *job)
{
    uint8_t mine[FABCTX_ADDRESS_MAX] = {0};
    size_t size = sizeof(mine);
    int status;
    if (!ep)
        status = fcx_fail(-EINVAL, "this rank has no endpoint: %s", fabctx_last_error());
    else if (ep->base.peers.count)
        status = fcx_fail(-EINVAL, "fabctx_connect_all needs an endpoint that has no peers yet");
    else
        status = fabctx_ep_address(ep, mine, &size);
    /* Allocated before the first exchange, so that the others can learn of a failure. Addresses
     * are far shorter than their limit, so most of its pages are never touched. */
    uint8_t *addresses = status ? NULL : malloc(job->ranks * FABCTX_ADDRESS_MAX);
    if (!status && !addresses)
        status = fcx_fail_memory("the ranks' addresses");

    status = agree(job, status, &size);
    if (!status)
        status = gather(job, mine, addresses, size);
    if (!status)
        status = agree(job, fcx_ep_add_all(ep, addresses, job->ranks, size), &size);
    free(addresses);
    return status;
}

int fabctx_connect_all(struct fabctx_ep *ep, size_t ranks, fabctx_allgather *allgather, void *arg)
{
    if (!allgather)
        return fcx_fail_null(__func__, "the all-gather function");
    if (!ranks || ranks > FABCTX_RANK_LIMIT)
        return fcx_fail(-EINVAL, "%s: a job has 1 to %u ranks, not %zu", __func__,
                        FABCTX_RANK_LIMIT, ranks);
    if (ranks <= RANKS_ON_STACK) {
        uint8_t words[ranks * WORD_SIZE];
        return exchange(ep, &(struct job){ranks, allgather, arg, words});
    }
    struct job job = {ranks, allgather, arg, malloc(ranks * WORD_SIZE)};
    if (!job.words)
        return fcx_fail(-ENOMEM,
                        "%s: out of memory even for the first all-gather, in which the other "
                        "ranks are waiting; abort the job",
                        __func__);
    int status = exchange(ep, &job);
    free(job.words);
    return status;
}
