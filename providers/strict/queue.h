/* Completion queues. Entries pass from the provider through a list of ours, where faults may hold
 * them back; an operation is in flight until the program has read its last one. */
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

/* If entries wait here, makes them readable and says no. Otherwise a later one wakes the sleeper.
 */
bool queue_allows_sleep(struct queue *queue);

/* Yields an error entry for an operation that the provider never saw. Returns 0 or -FI_ENOMEM. */
int queue_fail(struct queue *queue, struct operation *operation, uint64_t flags);

#endif
