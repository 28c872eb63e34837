#include "match/unexpected.h"

#include <fabctx/base.h>

/* To pass this many messages costs no more than a look-up. */
#define SHORT_SEARCH 8
/* Building an index costs about as much as passing all messages this often. */
#define PASSES_PER_INDEX 3

static uint64_t bits_of(const struct fcx_message *message, const struct fcx_search *search)
{
    return search->by_id ? message->id : message->tag;
}

static struct fcx_message *message_of(const struct fcx_message_index *index,
                                      const struct fcx_hash_node *node)
{
    return fabctx_container_of(node - index->number, struct fcx_message, nodes);
}

static struct fcx_hash_key key_of(const struct fcx_hash_index *hash,
                                  const struct fcx_hash_node *node)
{
    const struct fcx_message_index *index = (const struct fcx_message_index *)hash;
    const struct fcx_message *message = message_of(index, node);
    return (struct fcx_hash_key){bits_of(message, &index->pattern) & ~index->pattern.ignore,
                                 index->pattern.sender ? (uintptr_t)message->sender : 0};
}

void fcx_unexpected_init(struct fcx_unexpected *unexpected)
{
    *unexpected = (struct fcx_unexpected){0};
    fcx_list_init(&unexpected->list);
    for (unsigned i = 0; i < FCX_MESSAGE_INDEXES; i++) {
        fcx_hash_init(&unexpected->indexes[i].hash, key_of);
        unexpected->indexes[i].number = i;
    }
}

void fcx_unexpected_append(struct fcx_unexpected *unexpected, struct fcx_message *message)
{
    fcx_list_append(&unexpected->list, &message->link);
    unexpected->count++;
    for (unsigned i = 0; i < unexpected->indexes_used; i++)
        fcx_hash_append(&unexpected->indexes[i].hash, &message->nodes[i]);
}

void fcx_unexpected_remove(struct fcx_unexpected *unexpected, struct fcx_message *message)
{
    fcx_list_remove(&message->link);
    for (unsigned i = 0; i < unexpected->indexes_used; i++)
        fcx_hash_remove(&unexpected->indexes[i].hash, &message->nodes[i]);
    if (!--unexpected->count)
        fcx_unexpected_drop_indexes(unexpected);
}

void fcx_unexpected_drop_indexes(struct fcx_unexpected *unexpected)
{
    unexpected->passed = 0;
    while (unexpected->indexes_used)
        fcx_hash_clear(&unexpected->indexes[--unexpected->indexes_used].hash);
}

static void build_index(struct fcx_unexpected *unexpected, const struct fcx_search *search)
{
    struct fcx_message_index *index = unexpected->indexes;
    if (unexpected->indexes_used < FCX_MESSAGE_INDEXES) {
        index += unexpected->indexes_used++;
    } else {
        for (unsigned i = 1; i < FCX_MESSAGE_INDEXES; i++)
            if (unexpected->indexes[i].last_search < index->last_search)
                index = &unexpected->indexes[i];
        fcx_hash_clear(&index->hash);
    }
    index->pattern = *search;
    index->last_search = unexpected->searches;
    FCX_FOR_EACH (link, &unexpected->list)
        fcx_hash_append(&index->hash, &fcx_message_at(link)->nodes[index->number]);
    unexpected->passed = 0;
}

static struct fcx_message *search_list(struct fcx_unexpected *unexpected,
                                       const struct fcx_search *search)
{
    struct fcx_link *link = unexpected->list.next;
    size_t passed = 0;
    for (; link != &unexpected->list; link = link->next, passed++) {
        const struct fcx_message *message = fcx_message_at(link);
        if (!((bits_of(message, search) ^ search->bits) & ~search->ignore) &&
            (!search->sender || search->sender == message->sender))
            break;
    }
    if (passed > SHORT_SEARCH) {
        unexpected->passed += passed;
        if (unexpected->passed > PASSES_PER_INDEX * unexpected->count)
            build_index(unexpected, search);
    }
    return link == &unexpected->list ? NULL : fcx_message_at(link);
}

struct fcx_message *fcx_unexpected_find(struct fcx_unexpected *unexpected,
                                        const struct fcx_search *search)
{
    for (unsigned i = 0; i < unexpected->indexes_used; i++) {
        struct fcx_message_index *index = &unexpected->indexes[i];
        if (index->pattern.ignore != search->ignore || index->pattern.by_id != search->by_id ||
            !index->pattern.sender != !search->sender)
            continue;
        index->last_search = ++unexpected->searches;
        const struct fcx_hash_node *node =
            fcx_hash_find(&index->hash, (struct fcx_hash_key){search->bits & ~search->ignore,
                                                              (uintptr_t)search->sender});
        return node ? message_of(index, node) : NULL;
    }
    return search_list(unexpected, search);
}
