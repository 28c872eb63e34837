/* Guards tell peers whether a revocable registration still exists. Providers answer a stale key
 * with silence, a hang or a dropped connection, so a peer reads the guard instead of trying.
 *
 * A guard is a word in a page that stays registered as long as the domain. It holds a value that no
 * other registration of the domain ever has, and 0 from the release on. */
#ifndef FCX_GUARD_H
#define FCX_GUARD_H

#include "transport.h"

#include <pthread.h>

struct fcx_guard {
    uint64_t value; /* little-endian */
    struct fcx_guard_page *page;
    struct fcx_guard *next_free;
};

struct fcx_guards {
    pthread_mutex_t mutex;
    struct fcx_guard_page *pages;
    struct fcx_guard *free;
    uint64_t last_value;
};

void fcx_guards_init(struct fcx_guards *guards);
void fcx_guards_destroy(struct fcx_guards *guards, struct fcx_fabric *fabric);

/* Sets `*guard`, unless it is set already. */
int fcx_guard_take(struct fcx_guards *guards, struct fcx_fabric *fabric, struct fcx_guard **guard);
void fcx_guard_revoke(struct fcx_guards *guards, struct fcx_guard *guard);
/* The registration that holds the guard's value, and where. */
const struct fcx_mr *fcx_guard_locate(const struct fcx_guard *guard, uint64_t *offset);

#endif
