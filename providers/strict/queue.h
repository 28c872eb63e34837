/* The wrapper of a completion queue. Entries pass from the provider's queue through a list of ours
 * (entries.h), where faults may delay them. An operation is in flight until the program has read
 * its last entry. No thread sleeps on the queue while that list has an entry. */
#ifndef STRICT_QUEUE_H
#define STRICT_QUEUE_H

#include "operation.h"

/* The prov_errno of an injected error entry. */
enum {
    INJECTED_PROV_ERRNO = 0xfab
};

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
               void *context);

/* Wait sets and poll sets see only the provider's queue, so their members get no faults. */
void queue_never_hold(struct queue *queue);
bool queue_may_hold(const struct queue *queue);

/* If our list has entries, ends their delays and returns false. Otherwise the caller may sleep, and
 * the next entry will signal the queue. */
bool queue_allows_sleep(struct queue *queue);

/* Yields an error entry for an operation that the provider never saw. Returns 0 or -FI_ENOMEM. */
int queue_fail(struct queue *queue, struct operation *operation, uint64_t flags);

#endif
