/* Operations in flight. The provider gets the `shadow` as its context, which leaves the program's
 * context to be overwritten and watched. Unless it says otherwise, each call needs the lock held.
 */
#ifndef STRICT_OPERATION_H
#define STRICT_OPERATION_H

#include "objects.h"

enum operation_state {
    OPERATION_FREE,
    OPERATION_POSTED,
    OPERATION_FINISHED, /* by the provider; the program has yet to read the entry */
    OPERATION_CLAIMED,  /* between a peek that claimed a message and the receive of it */
    OPERATION_ABANDONED /* its endpoint is closed or shut down, but its queue may still yield an
                           entry */
};

enum {
    WATCHED_REGIONS = 4
};

struct operation {
    struct fi_context2 shadow;
    void *context;
    size_t scribbled; /* bytes of the context that we watch */
    const struct endpoint *owner;
    bool
        is_counted; /* the program may learn of its end from a counter, before it reads the entry */
    uint64_t serial, flags;
    enum operation_state state;
    struct queue *queue;
    struct site site;
    void *descriptors[WATCHED_REGIONS];
    LIST_ENTRY(operation) in_owner, in_bucket;
    STAILQ_ENTRY(operation) in_quarantine;
};

struct post;

/* Checks the context and overwrites it. Returns NULL for lack of memory. */
struct operation *operation_start(const struct post *post);
/* Takes up the operation that claimed a message. Reports, and returns NULL, if none did. */
struct operation *operation_resume(void *context, uint64_t flags, const struct site *site);
/* Gives the context back to the program. */
void operation_end(struct operation *operation);

/* Returns NULL for a context that is not one of our shadows. */
struct operation *operation_of_shadow(void *shadow);
/* The provider has yielded an entry. Returns whether it is the operation's last. */
bool operation_note_entry(struct operation *operation, uint64_t flags, int error);
/* The program reads that last entry. */
void operation_complete(struct operation *operation, int error);

/* What to hand to the provider's cancel, or NULL if nothing. Takes the lock itself. */
void *operation_to_cancel(const struct endpoint *endpoint, void *context);
/* Gives all of its contexts back. `when` ends a sentence about one that was written before. */
void operations_abandon(struct endpoint *endpoint, const char *when);
void operations_forget(const struct queue *queue);

#endif
