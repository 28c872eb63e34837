/* The messages that wait for a receive, in the order of arrival.
 *
 * They are on a plain list. A pattern of search gets a hash index once passing messages has cost
 * more than building one would, and keeps it until the list is empty or another needs its place. */
#ifndef FCX_MATCH_UNEXPECTED_H
#define FCX_MATCH_UNEXPECTED_H

#include "core/record.h"
#include "match/index.h"

#define FCX_MESSAGE_INDEXES 3

struct fcx_match_peer;

/* A message that has arrived or been announced. */
struct fcx_message {
    struct fcx_link link;
    struct fcx_match_peer *sender; /* NULL in a claim that has outlasted its channel */
    uint64_t tag;
    uint64_t id; /* 0 unless its sender waits for an answer */
    size_t len;
    uint32_t stored;  /* how many of its bytes are here */
    bool has_payload; /* there is room for all of them */
    bool indirect;    /* only its sender's mover can read its bytes */
    uint8_t answer;   /* enum fcx_match_kind */
    union {
        struct fcx_hash_node nodes[FCX_MESSAGE_INDEXES];
        struct {
            struct fcx_hash_node node;
            uintptr_t handle;
        } claim;
        /* An announcement that has matched. */
        struct {
            struct fcx_record *receive;
            uint64_t count, data_tag;
        };
    };
    char bytes[];
};

struct fcx_search {
    uint64_t bits, ignore;
    const struct fcx_match_peer *sender; /* NULL for any */
    bool by_id;                          /* `bits` is an id, and not a tag */
};

struct fcx_unexpected {
    struct fcx_link list;
    size_t count;
    size_t passed; /* by the long searches since an index was last built */
    uint64_t searches;
    unsigned indexes_used;
    struct fcx_message_index {
        struct fcx_hash_index hash;
        struct fcx_search pattern; /* any search that it serves */
        unsigned number;
        uint64_t last_search;
    } indexes[FCX_MESSAGE_INDEXES];
};

static inline struct fcx_message *fcx_message_at(struct fcx_link *link)
{
    return (struct fcx_message *)link;
}

void fcx_unexpected_init(struct fcx_unexpected *unexpected);
void fcx_unexpected_append(struct fcx_unexpected *unexpected, struct fcx_message *message);
/* Removing the last one frees all that the indexes have allocated. */
void fcx_unexpected_remove(struct fcx_unexpected *unexpected, struct fcx_message *message);
/* For before a message's sender changes. Searches build them anew. */
void fcx_unexpected_drop_indexes(struct fcx_unexpected *unexpected);
/* The oldest that matches, or NULL. */
struct fcx_message *fcx_unexpected_find(struct fcx_unexpected *unexpected,
                                        const struct fcx_search *search);

#endif
