#include "fault.h"

/* The increment of SplitMix64. */
#define GOLDEN_GAMMA UINT64_C(0x9e3779b97f4a7c15)

static uint64_t draw(enum fault fault)
{
    static atomic_uint_fast64_t drawn[FAULT_KINDS];
    uint64_t stream = hash64(hash64(shared->options.seed) + fault + 1);

    return hash64(stream + atomic_fetch_add(&drawn[fault], 1) * GOLDEN_GAMMA);
}

/* From 0 up to 1, out of the 53 bits that a double holds. */
static double draw_fraction(enum fault fault)
{
    return (double)(draw(fault) >> (64 - 53)) * 0x1p-53;
}

bool fault_inject_now(enum fault fault)
{
    double rate = shared->options.rate[fault];

    if (rate == 0 || draw_fraction(fault) >= rate)
        return false;
    shared->injected[fault]++;
    return true;
}

unsigned fault_draw_length(enum fault fault, unsigned max)
{
    return 1 + (unsigned)(draw(fault) % max);
}
