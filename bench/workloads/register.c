#include "workloads/register.h"

#include "harness/worker.h"
#include "workloads/cuda.h"

#include <fabctx.h>

#include <stdlib.h>

static struct fabctx_ep *ep;
static struct fabctx_domain *domain;
static void *addresses[REGISTER_ENTRIES];

static void allocate_on_gpu(size_t allocations)
{
    size_t each = REGISTER_ENTRIES / allocations;
    for (size_t i = 0; i < REGISTER_ENTRIES; i++)
        if (i % each)
            addresses[i] = (char *)addresses[i - 1] + REGISTER_BYTES;
        else
            addresses[i] = cuda_allocate(each * REGISTER_BYTES);
}

static struct fabctx_cache_counters counters(void)
{
    struct fabctx_cache_counters now = {.size = sizeof(now)};
    must(fabctx_domain_counters(domain, &now));
    return now;
}

static void register_and_release(unsigned access)
{
    for (size_t i = 0; i < REGISTER_ENTRIES; i++) {
        struct fabctx_mem *mem;
        must(fabctx_mem_register(domain, addresses[i], REGISTER_BYTES, access, &mem));
        fabctx_mem_release(mem);
    }
}

static void shuffle(void)
{
    for (size_t i = REGISTER_ENTRIES - 1; i > 0; i--) {
        size_t other = (size_t)random() % (i + 1);
        void *swapped = addresses[other];
        addresses[other] = addresses[i];
        addresses[i] = swapped;
    }
}

static void open_cache(void)
{
    static char host[REGISTER_ENTRIES][REGISTER_BYTES];
    const struct fabctx_cache_opts keep = {.size = sizeof(keep),
                                           .flags = FABCTX_CACHE_KEEP_HOST,
                                           .max_entries = REGISTER_ENTRIES,
                                           .max_bytes = sizeof(host),
                                           .grace_ms = -1};
    ep = worker_open_endpoint();
    domain = fabctx_ep_domain(ep);
    must(fabctx_domain_configure(domain, &keep));
    for (size_t i = 0; i < REGISTER_ENTRIES; i++)
        addresses[i] = host[i];
    if (self.fabric.features & FABCTX_DEVICE)
        allocate_on_gpu(REGISTER_ENTRIES * REGISTER_BYTES / self.buffer_bytes);
    register_and_release(0);
}

/* Returns the seconds that the timed part took. */
static double pass(enum register_test test)
{
    static struct fabctx_mem *held[REGISTER_ENTRIES];
    shuffle();
    int64_t start = fcx_now();
    if (test != REGISTER_HIT) {
        register_and_release(test == REGISTER_UNCACHED ? FABCTX_MEM_UNCACHED : 0);
        return seconds_since(start);
    }
    for (size_t i = 0; i < REGISTER_ENTRIES; i++)
        must(fabctx_mem_register(domain, addresses[i], REGISTER_BYTES, 0, &held[i]));
    double seconds = seconds_since(start);
    for (size_t i = 0; i < REGISTER_ENTRIES; i++)
        fabctx_mem_release(held[i]);
    return seconds;
}

static void run(const struct task *task, struct result *result)
{
    struct fabctx_cache_counters before = counters();
    for (uint64_t i = 0; i < task->count; i++)
        result->seconds += pass(task->test);
    struct fabctx_cache_counters after = counters();
    uint64_t counted = task->test == REGISTER_UNCACHED ? after.uncached - before.uncached
                                                       : after.hits - before.hits;
    if (counted != task->count * REGISTER_ENTRIES || after.idle_entries != REGISTER_ENTRIES)
        fatal("the cache did not keep its %d entries", REGISTER_ENTRIES);
    result->operations = (double)counted;
    result->verified = task->verify ? (double)counted : 0;
}

static void close_cache(void)
{
    must(fabctx_ep_close(ep, 0));
}

const struct workload register_workload = {
    .name = "fabctx-register", .open = open_cache, .run = run, .close = close_cache};
