/* The cache over a provider that is slow, or short of room, as no provider here can be made. */
#include "fixture.h"
#include "memory/mem.h"
#include "support/registration.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4
#define PAGE ((size_t)4096)

static struct {
    atomic_int live, attempts, room;
    _Atomic(void *) slow; /* registering this address blocks */
    atomic_bool blocked;
    bool refuses_dmabuf;
    int last_fd;
} nic = {.room = 1 << 30};

static char host[64 * PAGE];

static int nic_register(struct fcx_fabric *fabric, const struct fcx_region *region,
                        struct fcx_mr **mr)
{
    (void)fabric;
    nic.attempts++;
    while (nic.slow == region->addr) {
        nic.blocked = true;
        sched_yield();
    }
    if (region->dmabuf_fd >= 0) {
        nic.last_fd = region->dmabuf_fd;
        if (nic.refuses_dmabuf)
            return fcx_fail(-EIO, "no dma-buf here");
    }
    if (++nic.live > nic.room) {
        nic.live--;
        return fcx_fail(-ENOMEM, "the NIC is full");
    }
    *mr = malloc(sizeof(**mr));
    (*mr)->desc = region->addr;
    return 0;
}

static void nic_deregister(struct fcx_fabric *fabric, struct fcx_mr *mr)
{
    (void)fabric;
    nic.live--;
    free(mr);
}

static void nic_close(struct fcx_fabric *fabric)
{
    (void)fabric;
    cr_assert_eq(nic.live, 0);
}

static struct fabctx_domain *open_domain(uint64_t features, bool dmabuf)
{
    static const struct fcx_fabric_ops ops = {
        .mem_register = nic_register, .mem_deregister = nic_deregister, .close = nic_close};
    static struct fcx_fabric fabric = {.ops = &ops, .provider = "test", .device_memory = true};
    struct fabctx_domain *domain;

    fabric.dmabuf = dmabuf;
    ASSERT_OK(fcx_domain_create(&fabric, features | FABCTX_RMA, false, &domain));
    if (features & FABCTX_DEVICE)
        ASSERT_OK(fabctx_domain_enable_device(domain));
    configure(domain, (struct fabctx_cache_opts){.flags = FABCTX_CACHE_KEEP_HOST, .grace_ms = -1});
    return domain;
}

static void *register_first_page(void *domain)
{
    struct fabctx_mem *mem;
    return fabctx_mem_register(domain, host, PAGE, 0, &mem) ? NULL : mem;
}

static void start_slow_registrations(struct fabctx_domain *domain, pthread_t threads[THREADS])
{
    nic.slow = host;
    for (int i = 0; i < THREADS; i++)
        ASSERT_OK(pthread_create(&threads[i], NULL, register_first_page, domain));
    while (!nic.blocked)
        sched_yield();
    usleep(20000);
}

/* Returns how many succeeded. */
static int finish_slow_registrations(pthread_t threads[THREADS])
{
    void *mems[THREADS];
    int succeeded = 0;
    nic.slow = NULL;
    for (int i = 0; i < THREADS; i++)
        ASSERT_OK(pthread_join(threads[i], &mems[i]));
    for (int i = 0; i < THREADS; i++) {
        succeeded += mems[i] && fabctx_mem_desc(mems[i]) == host;
        fabctx_mem_release(mems[i]);
    }
    return succeeded;
}

DEVICE_TEST(threads_share_one_slow_registration_and_others_go_on)
{
    struct fabctx_domain *domain = open_domain(FABCTX_THREADS, false);
    pthread_t threads[THREADS];

    touch(domain, host + PAGE, PAGE, 0);
    start_slow_registrations(domain, threads);
    touch(domain, host + PAGE, PAGE, 0);
    touch(domain, host + 2 * PAGE, PAGE, 0);
    cr_assert_eq(counters_of(domain).hits, 1);
    cr_assert_eq(finish_slow_registrations(threads), THREADS);
    cr_assert_eq(nic.attempts, 3);
    fcx_domain_drop(domain);
}

DEVICE_TEST(threads_that_wait_for_a_failing_registration_all_return)
{
    struct fabctx_domain *domain = open_domain(FABCTX_THREADS, false);
    pthread_t threads[THREADS];

    nic.room = 0;
    start_slow_registrations(domain, threads);
    cr_assert_eq(finish_slow_registrations(threads), 0);
    cr_assert_eq(counters_of(domain).failures, THREADS);
    cr_assert_eq(counters_of(domain).entries, 0);
    fcx_domain_drop(domain);
}

DEVICE_TEST(a_registration_that_is_invalidated_midway_is_not_shared)
{
    struct fabctx_domain *domain = open_domain(FABCTX_THREADS, false);
    pthread_t threads[THREADS];

    start_slow_registrations(domain, threads);
    fabctx_mem_invalidate(domain, host, 1);
    cr_assert_eq(finish_slow_registrations(threads), THREADS);
    cr_assert_eq(nic.attempts, 2);
    cr_assert_eq(nic.live, 1);
    fcx_domain_drop(domain);
}

DEVICE_TEST(a_refusal_evicts_idle_entries_and_tries_again)
{
    struct fabctx_domain *domain = open_domain(0, false);
    struct fabctx_mem *first = must_register(domain, host, PAGE, 0), *third;

    nic.room = 2;
    touch(domain, host + PAGE, PAGE, 0);
    struct fabctx_mem *second = must_register(domain, host + 2 * PAGE, PAGE, 0);
    cr_assert_eq(counters_of(domain).retries, 1);
    cr_assert_eq(counters_of(domain).evicted, 1);
    ASSERT_FAILS(fabctx_mem_register(domain, host + PAGE, PAGE, 0, &third), -ENOMEM, "full");
    fabctx_mem_release(first);
    fabctx_mem_release(second);
    fcx_domain_drop(domain);
}

DEVICE_TEST(refused_gpu_memory_is_left_to_staging_where_that_can_serve)
{
    struct fabctx_domain *domain = open_domain(FABCTX_DEVICE, false);
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, PAGE);
    struct fcx_op put = {.code = FCX_OP_PUT, .buf = buffer.addr, .len = PAGE};
    struct fabctx_mem *other;

    nic.room = 0;
    struct fabctx_mem *mem = must_register(domain, buffer.addr, PAGE, 0);
    cr_assert_eq(info_of(mem).path, FABCTX_MEM_STAGED);
    cr_assert_null(fabctx_mem_desc(mem));
    cr_assert_eq(counters_of(domain).fallbacks, 1);
    ASSERT_FAILS(fcx_mem_get_mr(domain, mem, false, &put, &other), -EOPNOTSUPP, "the NIC is full");
    other = must_register(domain, buffer.addr, PAGE, FABCTX_MEM_REMOTE_READ);
    cr_assert_eq(info_of(other).path, FABCTX_MEM_STAGED);
    fabctx_mem_release(other);
    fabctx_mem_release(mem);

    nic.room = 1;
    fabctx_domain_trim(domain);
    mem = must_register(domain, buffer.addr, PAGE, 0);
    cr_assert_eq(info_of(mem).path, FABCTX_MEM_BY_ADDRESS);
    fabctx_mem_release(mem);
    fcx_domain_drop(domain);
}

DEVICE_TEST(memory_that_no_nic_can_take_does_not_empty_the_cache)
{
    struct fabctx_domain *domain = open_domain(FABCTX_DEVICE, true);
    nic.room = 1;
    touch(domain, host, PAGE, 0);
    touch(domain, gpu_alloc(GPU_POOL, PAGE).addr, PAGE, 0);
    cr_assert_eq(counters_of(domain).fallbacks, 1);
    cr_assert_eq(counters_of(domain).evicted, 0);
    fcx_domain_drop(domain);
}

DEVICE_TEST(segments_are_staged_if_the_context_has_lost_its_flag)
{
    struct fabctx_domain *domain = open_domain(FABCTX_DEVICE, false);
    struct gpu_buffer buffer = gpu_alloc(GPU_SEGMENTS, PAGE);
    struct fabctx_mem *mem = must_register(domain, buffer.addr, PAGE, FABCTX_MEM_UNCACHED), *other;
    cr_assert_eq(info_of(mem).path, FABCTX_MEM_BY_ADDRESS);
    fabctx_mem_release(mem);

    GPU_CHECK(gpu_enter()->cuDevicePrimaryCtxSetFlags_v2(0, 0));
    mem = must_register(domain, buffer.addr, PAGE, 0);
    cr_assert_eq(info_of(mem).path, FABCTX_MEM_STAGED);
    struct fcx_op put = {.code = FCX_OP_PUT, .buf = buffer.addr, .len = PAGE};
    ASSERT_FAILS(fcx_mem_get_mr(domain, mem, false, &put, &other), -EOPNOTSUPP,
                 "cudaDeviceSyncMemops");
    fabctx_mem_release(mem);
    fcx_domain_drop(domain);
}

DEVICE_TEST(a_dmabuf_is_tried_first_and_never_left_open)
{
    struct fabctx_domain *domain = open_domain(FABCTX_DEVICE, true);
    for (int refused = 0; refused < 2; refused++) {
        nic.refuses_dmabuf = refused;
        struct fabctx_mem *mem = must_register(domain, gpu_alloc(GPU_PLAIN, PAGE).addr, PAGE, 0);
        if (!nic.last_fd && !gpu_sim())
            cr_skip_test("this driver exports no dma-buf");
        cr_assert_eq(info_of(mem).path, refused ? FABCTX_MEM_BY_ADDRESS : FABCTX_MEM_BY_DMABUF);
        cr_assert_eq(fcntl(nic.last_fd, F_GETFD), -1);
        fabctx_mem_release(mem);
    }
    cr_assert_eq(counters_of(domain).by_dmabuf, 1);
    fcx_domain_drop(domain);
}

DEVICE_TEST(an_operation_keeps_a_released_handle_but_does_not_vouch_for_it)
{
    struct fabctx_domain *domain = open_domain(0, false);
    struct fcx_op send = {.buf = host, .len = 8};
    struct fabctx_mem *mem = must_register(domain, host, 2 * PAGE, 0), *held;

    ASSERT_OK(fabctx_domain_configure(domain, NULL));
    fabctx_mem_release(mem);
    mem = must_register(domain, host, 2 * PAGE, 0);
    ASSERT_OK(fcx_mem_get_mr(domain, mem, false, &send, &held));
    fabctx_mem_release(mem);
    cr_assert_eq(nic.live, 1);
    touch(domain, host + PAGE, PAGE, 0);
    cr_assert_eq(counters_of(domain).hits, 0);
    fcx_domain_drop(domain);
    fcx_mem_drop(held);
    cr_assert_eq(nic.live, 0);
}

struct churn {
    struct fabctx_domain *domain;
    char *buffers[2];
    atomic_uint seeds, wrong;
};

static void *churn(void *arg)
{
    struct churn *shared = arg;
    unsigned short seed[3] = {(unsigned short)++shared->seeds};
    for (int i = 0; i < 10000; i++) {
        char *addr = shared->buffers[nrand48(seed) % 2] + nrand48(seed) % 32 * PAGE;
        struct fcx_op op = {.buf = addr, .len = (1 + nrand48(seed) % 4) * PAGE};
        struct fabctx_mem *mem, *held;
        if (fabctx_mem_register(shared->domain, addr, op.len, nrand48(seed) % 8, &mem) ||
            fcx_mem_get_mr(shared->domain, mem, false, &op, &held)) {
            shared->wrong++;
            break;
        }
        shared->wrong += (char *)fabctx_mem_desc(mem) + info_of(mem).offset != addr;
        fabctx_mem_release(mem);
        if (i % 16 == 0)
            fabctx_mem_invalidate(shared->domain, addr, PAGE);
        if (i % 500 == 0)
            fabctx_domain_trim(shared->domain);
        fcx_mem_drop(held);
    }
    return NULL;
}

DEVICE_TEST(threads_register_evict_and_invalidate_at_once)
{
    struct churn shared = {.domain = open_domain(FABCTX_THREADS | FABCTX_DEVICE, false),
                           .buffers = {host, gpu_alloc(GPU_PLAIN, sizeof(host)).addr}};
    pthread_t threads[THREADS];

    configure(shared.domain,
              (struct fabctx_cache_opts){.flags = FABCTX_CACHE_KEEP_HOST, .max_entries = 40});
    for (int i = 0; i < THREADS; i++)
        ASSERT_OK(pthread_create(&threads[i], NULL, churn, &shared));
    for (int i = 0; i < THREADS; i++)
        ASSERT_OK(pthread_join(threads[i], NULL));
    struct fabctx_cache_counters counters = counters_of(shared.domain);
    cr_assert_eq(shared.wrong, 0);
    cr_assert_eq(counters.hits + counters.misses + counters.uncached, THREADS * 10000);
    cr_assert(counters.hits && counters.evicted && counters.invalidated);
    cr_assert(counters.entries == counters.idle_entries && counters.entries <= 40);
    cr_assert_eq(counters.entries, (uint64_t)nic.live);
    fcx_domain_drop(shared.domain);
}
