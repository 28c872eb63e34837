/* The posts that will yield a completion. The provider gets an operation's `provider_context`, so
 * the program's own context is free to be poisoned: overwritten with a pattern, which is compared
 * later to see whether the program wrote there.
 *
 *   FREE      -> POSTED      operation_start
 *   POSTED    -> FINISHED    the provider yields the last entry
 *   FINISHED  -> FREE        the program reads it
 *   FINISHED  -> CLAIMED     the same, for a successful FI_PEEK | FI_CLAIM
 *   CLAIMED   -> POSTED      operation_resume; back again if that post fails
 *   POSTED    -> FREE        the post fails
 *   in use    -> ABANDONED   the endpoint is closed or shut down
 *   ABANDONED -> FREE        the queue is closed
 *
 * This module owns the operations, and never returns their memory, so a late entry always points to
 * one. Unless it says otherwise, each call needs the lock held. */
#ifndef STRICT_OPERATION_H
#define STRICT_OPERATION_H

#include "wrapper.h"

enum operation_state {
    OPERATION_FREE,
    OPERATION_POSTED,
    OPERATION_FINISHED,
    OPERATION_CLAIMED,
    OPERATION_ABANDONED /* the queue may still yield an entry for it */
};

enum {
    WATCHED_REGIONS = 4 /* this many of its regions are checked for being closed too early */
};

struct operation {
    struct fi_context2 provider_context;
    void *context;        /* the program's */
    size_t watched_bytes; /* of the context; 0 if it is not compared */
    const struct endpoint *owner;
    /* A counter counts it, so the program may know of its end before it reads the entry. */
    bool is_counted;
    uint64_t serial, flags;
    enum operation_state state;
    struct queue *queue;
    struct call_site site;
    void *descs[WATCHED_REGIONS];
    LIST_ENTRY(operation) in_owner, in_bucket;
    STAILQ_ENTRY(operation) in_quarantine;
};

struct post;

/* Checks the context and poisons it. Returns NULL for lack of memory. */
struct operation *operation_start(const struct post *post);
/* Continues the operation that claimed a message. Reports and returns NULL if there is none. */
struct operation *operation_resume(void *context, uint64_t flags, const struct call_site *site);
/* Gives the context back to the program. */
void operation_end(struct operation *operation);

/* Returns NULL if the pointer is not the `provider_context` of an operation. */
struct operation *operation_of_provider_context(void *provider_context);
/* The provider has yielded an entry. Returns whether it is the operation's last. */
bool operation_on_entry(struct operation *operation, uint64_t flags, int error);
/* The program reads that last entry. */
void operation_complete(struct operation *operation, int error);

/* The context for the provider's cancel, or NULL if it has finished already. Takes the lock
 * itself. */
void *operation_to_cancel(const struct endpoint *endpoint, void *context);
/* Gives all contexts of an endpoint back to the program. If one was written, the report says that
 * this happened "before `when`". */
void operations_abandon(struct endpoint *endpoint, const char *when);
/* For a queue that is closed. */
void operations_free_abandoned(const struct queue *queue);

#endif
