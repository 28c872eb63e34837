/* The cache, with host memory. */
#include "memory.h"

#include <sys/mman.h>

static char pages[64 * PAGE];

static struct fabctx_domain *keeping(struct rank *rank, struct fabctx_cache_opts opts)
{
    opts.flags = FABCTX_CACHE_KEEP_HOST;
    opts.grace_ms = opts.grace_ms ? opts.grace_ms : -1;
    configure(fabctx_ep_domain(rank->ep), opts);
    return fabctx_ep_domain(rank->ep);
}

static bool hits(struct fabctx_domain *domain, void *addr, size_t len, unsigned access)
{
    uint64_t before = counters_of(domain).hits;
    touch(domain, addr, len, access);
    return counters_of(domain).hits > before;
}

MEMORY_TEST(a_range_shares_the_registration_that_contains_it, 0)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct fabctx_mem *whole = must_register(domain, pages + PAGE, 4 * PAGE, 0);
    struct fabctx_mem *part = must_register(domain, pages + PAGE + 100, 8, 0);
    CHECK_EQ(counters_of(domain).registrations, 1);
    CHECK_EQ(info_of(part).offset, 100);
    CHECK_EQ(info_of(part).gpu, -1);
    CHECK(hits(domain, pages + 5 * PAGE - 1, 1, 0));
    CHECK(!hits(domain, pages + 5 * PAGE - 1, 2, 0));
    CHECK(!hits(domain, pages + PAGE - 1, 2, 0));
    CHECK(!hits(domain, pages + PAGE, 8, FABCTX_MEM_UNCACHED));

    /* The rest of the larger range may be unmapped now. */
    fabctx_mem_release(whole);
    CHECK(!hits(domain, pages + 2 * PAGE, 8, 0));
    CHECK_EQ(counters_of(domain).entries, 1);
    fabctx_mem_release(part);
    CHECK_EQ(counters_of(domain).entries, 0);
}

MEMORY_TEST(a_hit_needs_the_access_that_is_asked_for, FABCTX_RMA)
{
    struct fabctx_domain *domain = keeping(rank, (struct fabctx_cache_opts){0});
    touch(domain, pages, PAGE, FABCTX_MEM_REMOTE_READ);
    CHECK(hits(domain, pages, PAGE, 0));
    CHECK(hits(domain, pages, PAGE, FABCTX_MEM_REMOTE_READ));
    CHECK(!hits(domain, pages, PAGE, REMOTE));

    struct fabctx_mem *local = must_register(domain, pages, PAGE, 0);
    char key[FABCTX_KEY_MAX];
    CHECK_ERROR(fabctx_mem_export(local, key, &(size_t){sizeof(key)}), -EACCES, "REMOTE");
    fabctx_mem_release(local);
}

static char *map_at(char *addr, unsigned seed)
{
    addr = mmap(addr, 16 * PAGE, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1, 0);
    CHECK(addr != MAP_FAILED);
    pattern_fill(addr, 16 * PAGE, seed);
    return addr;
}

JOB_TEST(memory, an_address_that_is_mapped_again_gets_a_new_registration, .ranks = 2)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    char *addr = NULL;
    struct op op;
    for (unsigned round = 0; round < 4; round++) {
        if (round == 2)
            keeping(rank, (struct fabctx_cache_opts){0});
        addr = map_at(addr, rank->id ? 99 : round);
        struct fabctx_mem *mem = must_register(domain, addr, 16 * PAGE, 0);
        CHECK_OK(rank->id ? fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, addr, 16 * PAGE, mem,
                                        op_start(&op))
                          : fabctx_send(rank->ep, 1, 1, addr, 16 * PAGE, mem, op_start(&op)));
        fabctx_mem_release(mem);
        CHECK_OK(op_await(rank, &op));
        CHECK(pattern_holds(addr, 16 * PAGE, round));
        CHECK_EQ(counters_of(domain).entries, round >= 2);
        if (round >= 2)
            fabctx_mem_invalidate(domain, addr + 3 * PAGE, 1);
    }
    CHECK_EQ(counters_of(domain).registrations, 4);
    CHECK_EQ(counters_of(domain).invalidated, 2);
}

MEMORY_TEST(invalidating_spares_neighbours_and_handles, 0)
{
    struct fabctx_domain *domain = keeping(rank, (struct fabctx_cache_opts){0});
    touch(domain, pages, PAGE, 0);
    touch(domain, pages + 2 * PAGE, PAGE, 0);
    struct fabctx_mem *held = must_register(domain, pages + PAGE, PAGE, 0);
    fabctx_mem_invalidate(domain, pages + PAGE, PAGE);
    fabctx_mem_invalidate(domain, pages, 0);
    CHECK_EQ(counters_of(domain).entries, 3);
    CHECK(hits(domain, pages, PAGE, 0) && hits(domain, pages + 2 * PAGE, PAGE, 0));
    CHECK(!hits(domain, pages + PAGE, PAGE, 0));
    fabctx_mem_release(held);
    CHECK_EQ(counters_of(domain).entries, 3);
    fabctx_mem_invalidate(domain, pages, SIZE_MAX);
    CHECK_EQ(counters_of(domain).entries, 0);
}

MEMORY_TEST(caps_evict_what_was_released_longest_ago, 0)
{
    struct fabctx_domain *domain =
        keeping(rank, (struct fabctx_cache_opts){.max_entries = 3, .max_bytes = 8 * PAGE});
    struct fabctx_mem *held = must_register(domain, pages + 32 * PAGE, 32 * PAGE, 0);
    for (size_t i = 0; i < 3; i++)
        touch(domain, pages + i * PAGE, PAGE, 0);
    CHECK(hits(domain, pages, PAGE, 0));
    touch(domain, pages + 3 * PAGE, PAGE, 0);
    CHECK(hits(domain, pages, PAGE, 0) && hits(domain, pages + 2 * PAGE, PAGE, 0));
    CHECK_EQ(counters_of(domain).evicted, 1);

    fabctx_mem_release(held);
    CHECK_EQ(counters_of(domain).entries, 3);
    touch(domain, pages + 8 * PAGE, 7 * PAGE, 0);
    CHECK_EQ(counters_of(domain).idle_entries, 2);
    CHECK_EQ(counters_of(domain).idle_bytes, 8 * PAGE);
    fabctx_domain_trim(domain);
    CHECK_EQ(counters_of(domain).bytes, 0);
}

MEMORY_TEST(progress_sweeps_entries_after_their_grace, 0)
{
    struct fabctx_domain *domain = keeping(rank, (struct fabctx_cache_opts){.grace_ms = 300});
    struct fabctx_mem *held = must_register(domain, pages + PAGE, PAGE, 0);
    int64_t released = now_ms();
    touch(domain, pages, PAGE, 0);
    while (!counters_of(domain).expired)
        progress_once(rank);
    CHECK(now_ms() - released >= 280);
    CHECK_EQ(counters_of(domain).entries, 1);
    fabctx_mem_release(held);
}

MEMORY_TEST(settings_are_checked_and_apply_at_once, 0)
{
    struct fabctx_domain *domain = keeping(rank, (struct fabctx_cache_opts){0});
    struct fabctx_cache_opts both = {.size = sizeof(both), .flags = 3};
    for (size_t i = 0; i < 4; i++)
        touch(domain, pages + i * PAGE, PAGE, 0);
    CHECK_ERROR(fabctx_domain_configure(domain, &both), -EINVAL, "KEEP_NONE");
    setenv("FABCTX_CACHE_BYTES", "lots", 1);
    CHECK_ERROR(fabctx_domain_configure(domain, NULL), -EINVAL, "FABCTX_CACHE_BYTES");
    CHECK_EQ(counters_of(domain).entries, 4);

    setenv("FABCTX_CACHE_BYTES", "12 KiB", 1);
    keeping(rank, (struct fabctx_cache_opts){0});
    CHECK_EQ(counters_of(domain).entries, 3);
    setenv("FABCTX_CACHE_ENTRIES", "2", 1);
    keeping(rank, (struct fabctx_cache_opts){0});
    CHECK_EQ(counters_of(domain).entries, 2);
    CHECK_OK(fabctx_domain_configure(domain, NULL));
    CHECK_EQ(counters_of(domain).entries, 0);
}

MEMORY_TEST(bad_ranges_and_handles_are_refused, 0)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct fabctx_mem *mem;
    struct op op;
    CHECK_ERROR(fabctx_mem_register(domain, pages, 0, 0, &mem), -EINVAL, "length");
    CHECK_ERROR(fabctx_mem_register(domain, pages, SIZE_MAX, 0, &mem), -EINVAL, "length");
    CHECK_ERROR(fabctx_mem_register(domain, pages, 8, 64, &mem), -EINVAL, "FABCTX_MEM_");
    CHECK_ERROR(fabctx_mem_register(domain, pages, 8, REMOTE, &mem), -EOPNOTSUPP, "FABCTX_RMA");
    CHECK_ERROR(fabctx_domain_enable_device(domain), -EINVAL, "FABCTX_DEVICE");

    mem = must_register(domain, pages, 8, 0);
    CHECK_ERROR(fabctx_send(rank->ep, 0, 1, pages, 9, mem, op_start(&op)), -EINVAL, "not cover");
    fabctx_mem_release(mem);
    CHECK_ERROR(fabctx_send(rank->ep, 0, 1, pages, 8, mem, op_start(&op)), -EINVAL, "released");
}

MEMORY_TEST(endpoints_of_a_domain_share_its_cache_and_handles_outlive_them, 0)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct fabctx_ep *second;
    if (job_on_psm2())
        job_skip("psm2 without an adapter allows one endpoint in a process");
    opts.domain = fabctx_ep_domain(rank->ep);
    CHECK_OK(fabctx_ep_open(&opts, &second));
    struct fabctx_mem *mem = must_register(opts.domain, pages, PAGE, 0);
    CHECK(hits(fabctx_ep_domain(second), pages, PAGE, 0));
    CHECK_OK(fabctx_ep_close(second, 0));
    job_close(rank, 0);
    CHECK_EQ(info_of(mem).path, FABCTX_MEM_BY_ADDRESS);
    fabctx_mem_release(mem);
}
