#include "match/posted.h"

#include <fabctx/base.h>

/* To pass this many receives costs less than to index them. */
#define SHORT_SEARCH 4

static struct fcx_posted_receive *receive_at(const struct fcx_hash_node *node)
{
    return fabctx_container_of(node, struct fcx_posted_receive, node);
}

static struct fcx_hash_key key_for(uint64_t tag, uint64_t ignore, uint32_t peer, unsigned pattern)
{
    return (struct fcx_hash_key){tag & ~ignore, (uint64_t)pattern << 32 | peer};
}

static struct fcx_hash_key key_of(const struct fcx_hash_index *index,
                                  const struct fcx_hash_node *node)
{
    const struct fcx_posted_receive *receive = receive_at(node);
    const struct fcx_record *record = (const struct fcx_record *)receive;
    (void)index;
    return key_for(record->tag, receive->ignore, record->peer, receive->pattern);
}

void fcx_posted_init(struct fcx_posted *posted)
{
    *posted = (struct fcx_posted){0};
    fcx_list_init(&posted->list);
    fcx_hash_init(&posted->index, key_of);
}

void fcx_posted_destroy(struct fcx_posted *posted)
{
    fcx_hash_clear(&posted->index);
}

/* FCX_PATTERNS if it is a new one, and none is free. */
static unsigned find_pattern(const struct fcx_posted *posted, uint64_t ignore, bool directed)
{
    unsigned vacant = posted->patterns_used;
    for (unsigned i = posted->patterns_used; i--;) {
        const struct fcx_pattern *pattern = &posted->patterns[i];
        if (!pattern->receives)
            vacant = i;
        else if (pattern->ignore == ignore && pattern->directed == directed)
            return i;
    }
    return vacant;
}

/* Returns whether it could. */
static bool index_oldest(struct fcx_posted *posted)
{
    struct fcx_posted_receive *receive = (struct fcx_posted_receive *)posted->list.next;
    bool directed = ((struct fcx_record *)receive)->peer != FCX_NO_PEER;
    receive->pattern = find_pattern(posted, receive->ignore, directed);
    if (receive->pattern == FCX_PATTERNS)
        return false;
    struct fcx_pattern *pattern = &posted->patterns[receive->pattern];
    *pattern = (struct fcx_pattern){receive->ignore, directed, pattern->receives + 1};
    posted->patterns_used += receive->pattern == posted->patterns_used;
    receive->serial = ++posted->last_serial;
    fcx_list_remove(&receive->link);
    fcx_hash_append(&posted->index, &receive->node);
    posted->indexed++;
    return true;
}

void fcx_posted_remove(struct fcx_posted *posted, struct fcx_record *record)
{
    struct fcx_posted_receive *receive = (struct fcx_posted_receive *)record;
    if (!receive->serial) {
        fcx_list_remove(&receive->link);
        return;
    }
    fcx_hash_remove(&posted->index, &receive->node);
    posted->indexed--;
    posted->patterns[receive->pattern].receives--;
    while (posted->patterns_used && !posted->patterns[posted->patterns_used - 1].receives)
        posted->patterns_used--;
}

static struct fcx_record *search_index(const struct fcx_posted *posted, uint64_t tag,
                                       uint32_t sender)
{
    struct fcx_posted_receive *oldest = NULL;
    for (unsigned i = 0; i < posted->patterns_used; i++) {
        const struct fcx_pattern *pattern = &posted->patterns[i];
        const struct fcx_hash_node *node =
            pattern->receives ? fcx_hash_find(&posted->index,
                                              key_for(tag, pattern->ignore,
                                                      pattern->directed ? sender : FCX_NO_PEER, i))
                              : NULL;
        if (node && (!oldest || receive_at(node)->serial < oldest->serial))
            oldest = receive_at(node);
    }
    return (struct fcx_record *)oldest;
}

static struct fcx_record *search_list(struct fcx_posted *posted, uint64_t tag, uint32_t sender)
{
    struct fcx_link *link = posted->list.next;
    size_t passed = 0;
    for (; link != &posted->list && !fcx_posted_matches(link, tag, sender); link = link->next)
        passed++;
    if (passed > SHORT_SEARCH)
        while (passed-- && index_oldest(posted))
            continue;
    return link == &posted->list ? NULL : (struct fcx_record *)link;
}

struct fcx_record *fcx_posted_find(struct fcx_posted *posted, uint64_t tag, uint32_t sender)
{
    struct fcx_record *record = search_index(posted, tag, sender);
    return record ? record : search_list(posted, tag, sender);
}

struct fcx_record *fcx_posted_search(struct fcx_posted *posted, uint64_t tag, uint32_t sender)
{
    struct fcx_record *record = fcx_posted_find(posted, tag, sender);
    if (record)
        fcx_posted_remove(posted, record);
    return record;
}
