#include "remote_region.h"

#include "suppress.h"

#include <errno.h>
#include <inttypes.h>
#include <rdma/fabric.h>
#include <unistd.h>

/* One of our keys is KEY_MARK, then the nonce of the process tree, then a count. */
#define KEY_MARK UINT64_C(0xf5)
enum {
    KEY_NONCE_BITS = 24,
    KEY_COUNT_BITS = 32,
    /* No region lies in the first page, so an address in it must be an offset. */
    LOWEST_ADDRESS = 4096
};

static uint64_t key_prefix(void)
{
    return KEY_MARK << KEY_NONCE_BITS | shared->nonce % (1 << KEY_NONCE_BITS);
}

uint64_t remote_new_key(void)
{
    return key_prefix() << KEY_COUNT_BITS | (uint32_t)++shared->keys;
}

/* One lock guards all sets. */
static struct remote_set *lock_set(uint64_t key)
{
    if (pthread_mutex_lock(&shared->remote_lock) == EOWNERDEAD)
        pthread_mutex_consistent(&shared->remote_lock);
    return &shared->remote_regions[hash64(key) % REMOTE_SETS];
}

struct remote_region *remote_region_publish(uint64_t key, uint64_t start, uint64_t length,
                                            uint64_t access)
{
    struct remote_set *set = lock_set(key);
    struct remote_region *slot = set->way;

    while (slot < set->way + REMOTE_WAYS && slot->open)
        slot++;
    if (slot < set->way + REMOTE_WAYS) {
        *slot = (struct remote_region){key, start, length, access, getpid(), true};
    } else {
        set->overflowed = true;
        slot = NULL;
    }
    pthread_mutex_unlock(&shared->remote_lock);
    return slot;
}

void remote_region_withdraw(struct remote_region *region)
{
    lock_set(0);
    /* The child of a fork closes only its own copy. */
    if (region->owner == getpid())
        region->open = false;
    pthread_mutex_unlock(&shared->remote_lock);
}

static bool covers(const struct remote_region *region, uint64_t address, uint64_t length)
{
    return length <= region->length && address - region->start <= region->length - length;
}

/* Says whether the access can be served, or might be by a region that we cannot see. If not,
 * `nearest` is an open region with this key, or stays as it was. */
static bool may_be_served(bool is_our_key, const struct remote_region *wanted,
                          struct remote_region *nearest)
{
    const struct remote_set *set = lock_set(wanted->key);
    bool served = set->overflowed, is_known = is_our_key;

    for (const struct remote_region *slot = set->way; slot < set->way + REMOTE_WAYS && !served;
         slot++) {
        if (!slot->owner || slot->key != wanted->key)
            continue;
        if (slot->open) {
            served =
                covers(slot, wanted->start, wanted->length) && !(wanted->access & ~slot->access);
            *nearest = *slot;
        }
        /* A match with one of our own regions proves nothing: a peer outside the process tree may
         * have chosen the same key. */
        is_known = is_known || (!served && slot->owner != getpid());
    }
    pthread_mutex_unlock(&shared->remote_lock);
    return served || !is_known;
}

bool remote_access_check(const struct call_site *site, int mr_mode, uint64_t key, uint64_t address,
                         uint64_t length, uint64_t access)
{
    bool gave_keys = mr_mode & shared->options.mr_mode & FI_MR_PROV_KEY;
    struct remote_region wanted = {
        .key = key, .start = address, .length = length, .access = access};
    struct remote_region nearest = {0};

    if (gave_keys && key >> (KEY_NONCE_BITS + KEY_COUNT_BITS) != KEY_MARK)
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "key %#" PRIx64 " is not the provider's. FI_MR_PROV_KEY needs the key that "
               "fi_mr_key gives at the target, once the region is enabled",
               key);
    else if (mr_mode & FI_MR_VIRT_ADDR && address < LOWEST_ADDRESS)
        report(CHECK_REMOTE_ACCESS, site, NULL,
               "remote address %#" PRIx64 " is an offset, but FI_MR_VIRT_ADDR needs the target's "
               "virtual address",
               address);
    else if (may_be_served(gave_keys && key >> KEY_COUNT_BITS == key_prefix(), &wanted, &nearest))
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
