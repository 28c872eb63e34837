#include "staging/area.h"

#include "core/clock.h"
#include "core/compiler.h"

#include <stdlib.h>
#include <string.h>

#define PATIENCE (10 * FCX_MS)

char *fcx_area_init(struct fcx_area *area, char *base, size_t room, size_t block)
{
    unsigned count = (unsigned)fcx_min(room / block, FCX_AREA_BLOCKS);
    *area = (struct fcx_area){.base = base, .block = block, .count = count, .free = count};
    return base + count * block;
}

size_t fcx_area_block_for(size_t room, size_t unit)
{
    return ((room - 1) / FCX_AREA_BLOCKS / unit + 1) * unit;
}

bool fcx_lease_take(struct fcx_lease *lease, struct fcx_area *area, unsigned *held, unsigned least,
                    unsigned most)
{
    unsigned share = !held ? area->free : area->free > *held ? (area->free - *held + 1) / 2 : 0;
    unsigned first = 0, longest = 0;
    most = most < share ? most : share;
    if (most < least)
        return false;
    for (unsigned i = 0, run = 0; i < area->count && longest < most; i++) {
        run = area->used[i] ? 0 : run + 1;
        if (run > longest) {
            longest = run;
            first = i + 1 - run;
        }
    }
    if (longest < least)
        return false;
    memset(&area->used[first], true, longest);
    area->free -= longest;
    if (held)
        *held += longest;
    *lease = (struct fcx_lease){area, held, first, longest, NULL};
    return true;
}

bool fcx_area_is_stuck(struct fcx_area *area, const unsigned *held)
{
    if (*held)
        return false;
    if (!area->full_since)
        area->full_since = fcx_now();
    return fcx_now() - area->full_since > PATIENCE;
}

bool fcx_lease_spill(struct fcx_lease *lease, struct fcx_area *area, unsigned *held, size_t len)
{
    char *spilled = malloc(len);
    if (!spilled)
        return false;
    ++*held;
    *lease = (struct fcx_lease){.area = area, .held = held, .blocks = 1, .spilled = spilled};
    return true;
}

void fcx_lease_give(struct fcx_lease *lease)
{
    if (!lease->area)
        return;
    if (lease->spilled) {
        free(lease->spilled);
    } else {
        memset(&lease->area->used[lease->first], false, lease->blocks);
        lease->area->free += lease->blocks;
        lease->area->full_since = 0;
    }
    if (lease->held)
        *lease->held -= lease->blocks;
    lease->area = NULL;
}
