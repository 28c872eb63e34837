/* The regions that peers may address, listed for the whole process tree. An initiator can then be
 * told at its own call site that a key or an address is wrong. */
#ifndef STRICT_TARGETS_H
#define STRICT_TARGETS_H

#include "checker.h"

/* Returns the region's slot, or NULL if there is no room. */
struct target *target_publish(uint64_t key, uint64_t start, uint64_t length, uint64_t access);
void target_withdraw(struct target *target);

/* A key for FI_MR_PROV_KEY, which no other region of this host has. */
uint64_t target_new_key(void);

/* Reports if no region can serve the access. Returns whether it may go to the provider. */
bool target_check(const struct site *site, int mr_mode, uint64_t key, uint64_t address,
                  uint64_t length, uint64_t access);

#endif
