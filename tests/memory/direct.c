/* Put and get on GPU memory: by the provider where that takes it, and staged elsewhere. */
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

JOB_TEST(memory, put_and_get_take_every_kind_of_memory, .features = FABCTX_DEVICE | FABCTX_RMA)
{
    static const enum gpu_kind pairs[][2] = {{GPU_PLAIN, GPU_PLAIN}, {GPU_HOST, GPU_PLAIN},
                                             {GPU_PLAIN, GPU_HOST},  {GPU_SEGMENTS, GPU_SEGMENTS},
                                             {GPU_POOL, GPU_PINNED}, {GPU_MANAGED, GPU_MANAGED}};
    bool direct = takes_gpu_memory(fabctx_ep_domain(rank->ep));
    for (size_t i = 0; i < sizeof(pairs) / sizeof(*pairs); i++) {
        put_then_get(rank, pairs[i][0], pairs[i][1], 8);
        put_then_get(rank, pairs[i][0], pairs[i][1], LEN);
    }
    /* Only what a NIC writes to a GPU needs it: six puts, and six gets. */
    if (gpu_sim())
        CHECK_EQ(gpu_sim()->calls("cuFlushGPUDirectRDMAWrites"), direct ? 6 + 8 : 0);
}
