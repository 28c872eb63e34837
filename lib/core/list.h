/* Circular, intrusive lists. They hold no state, so back ends may use them too. */
#ifndef FCX_LIST_H
#define FCX_LIST_H

#include <stdbool.h>

/* may_alias: links live inside the private bytes of callers' requests, which have another type. */
struct __attribute__((may_alias)) fcx_link {
    struct fcx_link *next, *prev;
};

/* The body may unlink `item`, and no other. */
#define FCX_FOR_EACH(item, list)                                                                   \
    for (struct fcx_link * (item) = (list)->next, *item##_next = (item)->next; (item) != (list);   \
         (item) = item##_next, item##_next = (item)->next)

static inline void fcx_list_init(struct fcx_link *list)
{
    list->next = list->prev = list;
}

static inline bool fcx_list_empty(const struct fcx_link *list)
{
    return list->next == list;
}

static inline void fcx_list_append(struct fcx_link *list, struct fcx_link *item)
{
    struct fcx_link *last = list->prev;
    item->prev = last;
    last->next = item;
    item->next = list;
    list->prev = item;
}

static inline void fcx_list_remove(struct fcx_link *item)
{
    struct fcx_link *next = item->next, *prev = item->prev;
    prev->next = next;
    next->prev = prev;
}

/* Makes `to` a list of all that `from` held, and `from` empty. */
static inline void fcx_list_move(struct fcx_link *to, struct fcx_link *from)
{
    fcx_list_append(from, to);
    fcx_list_remove(from);
    fcx_list_init(from);
}

/* Moves the items from `first` to `last` of another list to the end of this one. */
static inline void fcx_list_move_span(struct fcx_link *list, struct fcx_link *first,
                                      struct fcx_link *last)
{
    first->prev->next = last->next;
    last->next->prev = first->prev;
    first->prev = list->prev;
    list->prev->next = first;
    last->next = list;
    list->prev = last;
}

/* The next two are for items that point to themselves while they are on no list. */
static inline void fcx_list_append_once(struct fcx_link *list, struct fcx_link *item)
{
    if (fcx_list_empty(item))
        fcx_list_append(list, item);
}

static inline void fcx_list_detach(struct fcx_link *item)
{
    fcx_list_remove(item);
    fcx_list_init(item);
}

#endif
