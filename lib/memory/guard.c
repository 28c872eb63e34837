#include "memory/guard.h"

#include "core/error.h"

#include <fabctx/mem.h>

#include <endian.h>
#include <stdlib.h>

#define GUARDS_PER_PAGE 256

struct fcx_guard_page {
    struct fcx_guard guards[GUARDS_PER_PAGE];
    struct fcx_mr *mr;
    struct fcx_guard_page *next;
};

void fcx_guards_init(struct fcx_guards *guards)
{
    *guards = (struct fcx_guards){0};
    pthread_mutex_init(&guards->mutex, NULL);
}

void fcx_guards_destroy(struct fcx_guards *guards, struct fcx_fabric *fabric)
{
    while (guards->pages) {
        struct fcx_guard_page *page = guards->pages;
        guards->pages = page->next;
        fabric->ops->mem_deregister(fabric, page->mr);
        free(page);
    }
    pthread_mutex_destroy(&guards->mutex);
}

static int add_page(struct fcx_guards *guards, struct fcx_fabric *fabric)
{
    struct fcx_guard_page *page = calloc(1, sizeof(*page));
    if (!page)
        return fcx_fail_memory("a key");
    struct fcx_region region = {.addr = page->guards,
                                .len = sizeof(page->guards),
                                .access = FABCTX_MEM_REMOTE_READ,
                                .dmabuf_fd = -1};
    int status = fabric->ops->mem_register(fabric, &region, &page->mr);
    if (status) {
        free(page);
        return status;
    }
    for (size_t i = 0; i < GUARDS_PER_PAGE; i++) {
        page->guards[i] = (struct fcx_guard){.page = page, .next_free = guards->free};
        guards->free = &page->guards[i];
    }
    page->next = guards->pages;
    guards->pages = page;
    return 0;
}

int fcx_guard_take(struct fcx_guards *guards, struct fcx_fabric *fabric, struct fcx_guard **guard)
{
    pthread_mutex_lock(&guards->mutex);
    int status = *guard || guards->free ? 0 : add_page(guards, fabric);
    if (!status && !*guard) {
        *guard = guards->free;
        guards->free = (*guard)->next_free;
        (*guard)->value = htole64(++guards->last_value);
    }
    pthread_mutex_unlock(&guards->mutex);
    return status;
}

void fcx_guard_revoke(struct fcx_guards *guards, struct fcx_guard *guard)
{
    pthread_mutex_lock(&guards->mutex);
    guard->value = 0;
    guard->next_free = guards->free;
    guards->free = guard;
    pthread_mutex_unlock(&guards->mutex);
}

const struct fcx_mr *fcx_guard_locate(const struct fcx_guard *guard, uint64_t *offset)
{
    *offset = (uint64_t)(guard - guard->page->guards) * sizeof(*guard);
    return guard->page->mr;
}
