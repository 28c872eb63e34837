/* The regions that peers may access, listed in shared memory for the whole process tree. A wrong
 * key or address can then be reported at the initiator's own call site.
 *
 * The list is a set-associative table by key. A slot is unused, open or closed, and only the
 * process that opened it closes it. An access is reported only if it is certainly wrong: one to a
 * region that the table may not hold passes. */
#ifndef STRICT_REMOTE_REGION_H
#define STRICT_REMOTE_REGION_H

#include "report.h"

/* Returns the region's slot, or NULL if its set is full. */
struct remote_region *remote_region_publish(uint64_t key, uint64_t start, uint64_t length,
                                            uint64_t access);
void remote_region_withdraw(struct remote_region *region);

/* A key for FI_MR_PROV_KEY, which no other region of this host has. */
uint64_t remote_new_key(void);

/* Reports if no region can serve the access. Returns whether it may go to the provider. */
bool remote_access_check(const struct call_site *site, int mr_mode, uint64_t key, uint64_t address,
                         uint64_t length, uint64_t access);

#endif
