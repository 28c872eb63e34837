/* The entries of one queue that the program has yet to read. Each call needs the lock held. */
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
    uint64_t due;           /* the read from which it shows */
    bool may_be_overtaken;
    TAILQ_ENTRY(entry) link;
    char error_data[];
};

struct entries {
    TAILQ_HEAD(, entry) list;
    uint64_t reads;
    bool may_hold;
};

/* Takes an entry as the provider gave it. Returns false for lack of memory. */
bool entries_add(struct entries *entries, const struct full_entry *full, bool failed);
/* The next that the program may see, or NULL. */
struct entry *entries_next(struct entries *entries);
/* The program has seen it; this frees it. */
void entries_deliver(struct entries *entries, struct entry *entry);
/* Keeps an error that a read has announced at the front, for fi_cq_readerr. */
void entries_put_first(struct entries *entries, struct entry *entry);
void entries_release(struct entries *entries);
void entries_clear(struct entries *entries);

#endif
