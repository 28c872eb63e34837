/* The completion entries that the provider has yielded and the program has not yet read, for one
 * queue. The list owns its entries. Every call needs the lock held.
 *
 * Time is counted in reads of the queue. A fault makes an entry due some reads later; those behind
 * it wait too, unless it `may_be_overtaken`. Entries with one context always keep their order. */
#ifndef STRICT_ENTRIES_H
#define STRICT_ENTRIES_H

#include "operation.h"

/* fi_cq_err_entry as of libfabric 1.20, whatever the headers. Every other format is a prefix. */
struct full_entry {
    struct fi_cq_tagged_entry tagged;
    size_t overflow;
    int error, provider_error;
    void *error_data;
    size_t error_data_size;
    fi_addr_t source;
};

enum {
    ERROR_DATA_LIMIT = 256
};

struct entry {
    struct full_entry full;
    bool failed;
    struct operation *ends; /* the operation whose last entry this is */
    uint64_t due;           /* the value of `reads` from which the program may see it */
    bool may_be_overtaken;
    TAILQ_ENTRY(entry) link;
    char error_data[];
};

struct entries {
    TAILQ_HEAD(, entry) list;
    uint64_t reads;
    bool may_hold; /* faults may delay entries */
};

/* Takes an entry as the provider gave it. Returns false for lack of memory. */
bool entries_add(struct entries *entries, const struct full_entry *full, bool failed);
/* The next that the program may see, or NULL. */
struct entry *entries_next(struct entries *entries);
/* For an entry that the program has read: completes its operation, and frees it. */
void entries_deliver(struct entries *entries, struct entry *entry);
/* Moves an error to the front once a read has returned -FI_EAVAIL, so that fi_cq_readerr finds
 * it. */
void entries_put_first(struct entries *entries, struct entry *entry);
/* Ends all delays. */
void entries_make_due(struct entries *entries);
void entries_clear(struct entries *entries);

#endif
