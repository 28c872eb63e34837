/* Put and get on GPU memory: done where the provider takes it, and refused elsewhere. */
#include "memory.h"

#define LEN (GPU_SEGMENT + 12345)
#define SKIPPED 1000 /* the exported range starts this far into the provider's registration */

static bool takes_gpu_memory(struct fabctx_domain *domain)
{
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, PAGE);
    struct fabctx_mem *mem = must_register(domain, buffer.addr, PAGE, FABCTX_MEM_UNCACHED);
    enum fabctx_mem_path path = info_of(mem).path;
    fabctx_mem_release(mem);
    gpu_free(buffer);
    /* Of the providers that take GPU memory here, only tcp under fabctx-strict has
     * FI_MR_VIRT_ADDR. */
    bool dmabuf = job_provider_is("tcp") && fi_version() >= FI_VERSION(1, 20);
    if (must_be_direct())
        CHECK_EQ(path, dmabuf ? FABCTX_MEM_BY_DMABUF : FABCTX_MEM_BY_ADDRESS);
    return path != FABCTX_MEM_STAGED;
}

static struct fabctx_remote *swap_keys(struct rank *rank, struct fabctx_mem *mem)
{
    struct {
        size_t len;
        char bytes[FABCTX_KEY_MAX];
    } mine = {.len = FABCTX_KEY_MAX}, keys[2];
    struct fabctx_remote *remote;
    CHECK_OK(fabctx_mem_export(mem, mine.bytes, &mine.len));
    job_barrier(rank);
    job_allgather(rank, &mine, keys, sizeof(mine));
    CHECK_OK(fabctx_remote_import(rank->ep, rank->other, keys[rank->other].bytes,
                                  keys[rank->other].len, &remote));
    return remote;
}

static void put_then_get(struct rank *rank, enum gpu_kind local_kind, enum gpu_kind target_kind,
                         size_t len)
{
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct gpu_buffer local = gpu_alloc(local_kind, len),
                      target = gpu_alloc(target_kind, SKIPPED + len);
    struct fabctx_mem *whole = must_register(domain, target.addr, target.len, REMOTE);
    struct fabctx_mem *mem = must_register(domain, target.addr + SKIPPED, len, REMOTE);
    struct fabctx_remote *remote = swap_keys(rank, mem);
    struct op ops[2];

    CHECK_EQ(info_of(mem).offset, SKIPPED);
    gpu_fill(local.addr, len, (uint64_t)rank->id);
    CHECK_OK(fabctx_put(rank->ep, remote, 0, local.addr, len, NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_flush(rank->ep, rank->other, op_start(&ops[1])));
    op_await_all(rank, ops, 2);
    job_barrier(rank);
    CHECK_OK(fabctx_mem_acquire(mem));
    if (!gpu_holds(target.addr + SKIPPED, len, rank->other))
        job_fail(__FILE__, __LINE__, "%zu bytes from %s to %s memory are wrong", len,
                 gpu_kind_name(local_kind), gpu_kind_name(target_kind));

    gpu_fill(local.addr, len, 9);
    CHECK_OK(fabctx_get(rank->ep, remote, 0, local.addr, len, NULL, op_start(&ops[0])));
    CHECK_OK(op_await(rank, &ops[0]));
    CHECK(gpu_holds(local.addr, len, (uint64_t)rank->id));
    job_barrier(rank);
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
    fabctx_mem_release(whole);
    gpu_free(local);
    gpu_free(target);
}

static void expect_refusals(struct rank *rank, enum gpu_kind kind, const char *reason)
{
    static char host[8];
    struct fabctx_domain *domain = fabctx_ep_domain(rank->ep);
    struct gpu_buffer buffer = gpu_alloc(kind, 8);
    struct fabctx_mem *target = must_register(domain, host, 8, REMOTE), *mem;
    struct fabctx_remote *remote = swap_keys(rank, target);
    struct op op;

    CHECK_ERROR(fabctx_mem_register(domain, buffer.addr, 8, REMOTE, &mem), -EOPNOTSUPP, reason);
    CHECK_ERROR(fabctx_put(rank->ep, remote, 0, buffer.addr, 8, NULL, op_start(&op)), -EOPNOTSUPP,
                reason);
    mem = must_register(domain, buffer.addr, 8, 0);
    CHECK_EQ(info_of(mem).path, FABCTX_MEM_STAGED);
    CHECK_ERROR(fabctx_get(rank->ep, remote, 0, buffer.addr, 8, mem, op_start(&op)), -EOPNOTSUPP,
                reason);
    fabctx_mem_release(mem);
    fabctx_remote_release(remote);
    fabctx_mem_release(target);
}

JOB_TEST(memory, put_and_get_take_gpu_memory_or_say_why_not, .features = FABCTX_DEVICE | FABCTX_RMA)
{
    static const enum gpu_kind pairs[][2] = {{GPU_PLAIN, GPU_PLAIN},
                                             {GPU_HOST, GPU_PLAIN},
                                             {GPU_PLAIN, GPU_HOST},
                                             {GPU_SEGMENTS, GPU_SEGMENTS},
                                             {GPU_POOL, GPU_PINNED}};
    expect_refusals(rank, GPU_MANAGED, "managed memory moves");
    if (!takes_gpu_memory(fabctx_ep_domain(rank->ep))) {
        expect_refusals(rank, GPU_PLAIN, "GPU memory");
        put_then_get(rank, GPU_PINNED, GPU_HOST, LEN);
        return;
    }
    for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++) {
        put_then_get(rank, pairs[i][0], pairs[i][1], 8);
        put_then_get(rank, pairs[i][0], pairs[i][1], LEN);
    }
    if (gpu_sim())
        CHECK_EQ(gpu_sim()->calls("cuFlushGPUDirectRDMAWrites"), 6);
}
