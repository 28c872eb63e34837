/* The receives that wait for a message, in the order of posting.
 *
 * Most messages match the oldest receive, so receives start on a plain list. Those that a message
 * has to pass move to a hash index, and are all older than those on the list. A message is looked
 * up there once for each pattern, which is an `ignore` mask with or without a named sender. */
#ifndef FCX_MATCH_POSTED_H
#define FCX_MATCH_POSTED_H

#include "core/record.h"
#include "match/index.h"

/* While this many are in the index, a receive of another pattern and all later ones stay listed. */
#define FCX_PATTERNS 16
#define FCX_MATCHED UINT64_MAX

/* In the `context` of a held receive. */
struct __attribute__((may_alias)) fcx_posted_receive {
    struct fcx_link link;
    uint64_t ignore;
    uint64_t serial; /* 0 while it is on the list, and FCX_MATCHED once it has `message` */
    union {
        struct fcx_hash_node node;
        struct fcx_message *message;
    };
    unsigned pattern;
};

struct fcx_posted {
    struct fcx_link list;
    size_t indexed;
    uint64_t last_serial;
    struct fcx_pattern {
        uint64_t ignore;
        bool directed;
        size_t receives; /* 0 if it is free */
    } patterns[FCX_PATTERNS];
    unsigned patterns_used; /* all from here on are free */
    struct fcx_hash_index index;
};

_Static_assert(sizeof(struct fcx_posted_receive) <= sizeof(struct fi_context2), "it must fit");

void fcx_posted_init(struct fcx_posted *posted);
void fcx_posted_destroy(struct fcx_posted *posted);
/* The oldest receive that such a message matches, or NULL. */
struct fcx_record *fcx_posted_find(struct fcx_posted *posted, uint64_t tag, uint32_t sender);
void fcx_posted_remove(struct fcx_posted *posted, struct fcx_record *record);
/* Removes and returns the oldest that matches, or gives NULL. `sender` may be FCX_NO_PEER. */
struct fcx_record *fcx_posted_search(struct fcx_posted *posted, uint64_t tag, uint32_t sender);

static inline bool fcx_posted_empty(const struct fcx_posted *posted)
{
    return !posted->indexed && fcx_list_empty(&posted->list);
}

FCX_INLINE void fcx_posted_append(struct fcx_posted *posted, struct fcx_record *record,
                                  uint64_t ignore)
{
    struct fcx_posted_receive *receive = (struct fcx_posted_receive *)record;
    receive->ignore = ignore;
    receive->serial = 0;
    fcx_list_append(&posted->list, &receive->link);
}

FCX_INLINE bool fcx_posted_matches(const struct fcx_link *link, uint64_t tag, uint32_t sender)
{
    const struct fcx_record *record = (const struct fcx_record *)link;
    return !((record->tag ^ tag) & ~((const struct fcx_posted_receive *)link)->ignore) &&
           (record->peer == FCX_NO_PEER || record->peer == sender);
}

/* As fcx_posted_search. */
FCX_INLINE struct fcx_record *fcx_posted_take(struct fcx_posted *posted, uint64_t tag,
                                              uint32_t sender)
{
    struct fcx_link *first = posted->list.next;
    if (fcx_unlikely(posted->indexed || first == &posted->list) ||
        fcx_unlikely(!fcx_posted_matches(first, tag, sender)))
        return fcx_posted_search(posted, tag, sender);
    fcx_list_remove(first);
    return (struct fcx_record *)first;
}

#endif
