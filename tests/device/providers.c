/* GPU memory on providers that need hardware, through their scripted stand-ins. */
#include "gpu/gpu.h"
#include "support/op.h"
#include "support/registration.h"
#include "support/scripted.h"

#define LEN ((size_t)300000)

TestSuite(gpu_providers, .timeout = 120);

static int gather_own(void *arg, const void *mine, void *all, size_t len)
{
    (void)arg;
    memcpy(all, mine, len);
    return 0;
}

/* The endpoint is its own peer. */
static struct rank open_scripted(const char *provider, const char *script, uint64_t features)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = provider,
                                  .features = FABCTX_DEVICE | features,
                                  .device_path = FABCTX_PATH_STAGED};
    struct rank rank = {.count = 1};
    unsetenv("FABCTX_NIC");
    script_provider(provider, script);
    CHECK_OK(fabctx_ep_open(&opts, &rank.ep));
    CHECK_OK(fabctx_connect_all(rank.ep, 1, gather_own, NULL));
    return rank;
}

Test(gpu_providers, cxi_has_enough_tag_bits)
{
    struct rank rank = open_scripted("cxi", "nics=cxi0 tags=48", 0);
    char *buf = gpu_alloc(GPU_PLAIN, 2 * LEN).addr;
    struct op op;
    gpu_fill(buf, LEN, 1);
    CHECK_OK(fabctx_send(rank.ep, 0, UINT64_MAX, buf, LEN, NULL, op_start(&op)));
    CHECK_OK(recv_now(&rank, UINT64_MAX, buf + LEN, LEN).status);
    CHECK(op_await(&rank, &op) == 0 && gpu_holds(buf + LEN, LEN, 1));
    CHECK_OK(fabctx_ep_close(rank.ep, 0));
}

Test(gpu_providers, a_put_lands_in_its_range_though_opx_reuses_a_larger_one)
{
    if (!gpu_sim())
        cr_skip_test("the stand-in reaches only the simulated GPU");
    struct rank rank = open_scripted("opx", "nics=hfi1_0 hmem=reuses", FABCTX_RMA);
    struct fabctx_domain *domain = fabctx_ep_domain(rank.ep);
    char *buf = gpu_alloc(GPU_PLAIN, 3 * LEN).addr, key[FABCTX_KEY_MAX], host[1000];
    unsigned access = FABCTX_MEM_REMOTE_WRITE | FABCTX_MEM_UNCACHED;
    struct fabctx_mem *larger = must_register(domain, buf + LEN, 2 * LEN, access);
    struct fabctx_mem *mem = must_register(domain, buf + 2 * LEN, LEN, access);
    struct fabctx_remote *remote;
    struct op ops[2];
    CHECK_EQ(info_of(mem).path, FABCTX_MEM_BY_ADDRESS);
    CHECK_OK(fabctx_mem_export(mem, key, &(size_t){sizeof(key)}));
    CHECK_OK(fabctx_remote_import(rank.ep, 0, key, sizeof(key), &remote));
    gpu_fill(host, sizeof(host), 1);
    CHECK_OK(fabctx_put(rank.ep, remote, 8, host, sizeof(host), NULL, op_start(&ops[0])));
    CHECK_OK(fabctx_flush(rank.ep, 0, op_start(&ops[1])));
    op_await_all(&rank, ops, 2);
    CHECK(gpu_holds(buf + 2 * LEN + 8, sizeof(host), 1));
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
    fabctx_mem_release(larger);
    CHECK_OK(fabctx_ep_close(rank.ep, 0));
}
