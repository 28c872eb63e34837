#include "targets.h"

#include "suppress.h"

#include <errno.h>
#include <inttypes.h>
#include <rdma/fabric.h>
#include <unistd.h>

/* Our keys are this byte, 24 bits that name the run, and a count. */
#define KEY_MARK UINT64_C(0xf5)

static uint64_t key_prefix(void)
{
    return KEY_MARK << 24 | (run->nonce & 0xffffff);
}

uint64_t target_new_key(void)
{
    return key_prefix() << 32 | (uint32_t)++run->keys;
}

static struct target_set *lock_set(uint64_t key)
{
    if (pthread_mutex_lock(&run->targets_lock) == EOWNERDEAD)
        pthread_mutex_consistent(&run->targets_lock);
    return &run->targets[mix(key) % TARGET_SETS];
}

struct target *target_publish(uint64_t key, uint64_t start, uint64_t length, uint64_t access)
{
    struct target_set *set = lock_set(key);
    struct target *slot = set->way;

    while (slot < set->way + TARGET_WAYS && slot->open)
        slot++;
    if (slot < set->way + TARGET_WAYS) {
        *slot = (struct target){key, start, length, access, getpid(), true};
    } else {
        set->overflowed = true;
        slot = NULL;
    }
    pthread_mutex_unlock(&run->targets_lock);
    return slot;
}

void target_withdraw(struct target *target)
{
    lock_set(0);
    /* The child of a fork closes only its own copy. */
    if (target->owner == getpid())
        target->open = false;
    pthread_mutex_unlock(&run->targets_lock);
}

static bool covers(const struct target *target, uint64_t address, uint64_t length)
{
    return length <= target->length && address - target->start <= target->length - length;
}

/* Says whether the access can be served, or might be by a region that we cannot see. If not,
 * `nearest` is an open region with this key, or stays as it was. */
static bool may_be_served(bool is_our_key, const struct target *wanted, struct target *nearest)
{
    const struct target_set *set = lock_set(wanted->key);
    bool served = set->overflowed, is_known = is_our_key;

    for (const struct target *slot = set->way; slot < set->way + TARGET_WAYS && !served; slot++) {
        if (!slot->owner || slot->key != wanted->key)
            continue;
        if (slot->open) {
            served =
                covers(slot, wanted->start, wanted->length) && !(wanted->access & ~slot->access);
            *nearest = *slot;
        }
        /* A peer outside this tree may well have chosen the same key as this process. */
        is_known = is_known || (!served && slot->owner != getpid());
    }
    pthread_mutex_unlock(&run->targets_lock);
    return served || !is_known;
}

bool target_check(const struct site *site, int mr_mode, uint64_t key, uint64_t address,
                  uint64_t length, uint64_t access)
{
    bool gave_keys = mr_mode & run->options.mr_mode & FI_MR_PROV_KEY;
    struct target wanted = {.key = key, .start = address, .length = length, .access = access};
    struct target nearest = {0};

    if (gave_keys && key >> 56 != KEY_MARK)
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "key %#" PRIx64 " is not the provider's. FI_MR_PROV_KEY needs the key that "
               "fi_mr_key gives at the target, once the region is enabled",
               key);
    else if (mr_mode & FI_MR_VIRT_ADDR && address < 4096)
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "remote address %#" PRIx64 " is an offset, but FI_MR_VIRT_ADDR needs the target's "
               "virtual address",
               address);
    else if (may_be_served(gave_keys && key >> 32 == key_prefix(), &wanted, &nearest))
        return true;
    else if (!nearest.open)
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "key %#" PRIx64 " names no region that is open to peers", key);
    else if (!covers(&nearest, address, length))
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "the remote range of %" PRIu64 " bytes at %#" PRIx64 " lies outside the region of "
               "key %#" PRIx64 ", which has %" PRIu64 " bytes at %#" PRIx64,
               length, address, key, nearest.length, nearest.start);
    else
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "the region of key %#" PRIx64 " was registered without %s", key,
               access & ~nearest.access & FI_REMOTE_WRITE ? "FI_REMOTE_WRITE" : "FI_REMOTE_READ");
    return is_suppressed(CHECK_REMOTE_ACCESS, site);
}
