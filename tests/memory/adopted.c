/* Registration on a domain that the caller opened. */
#include "memory.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sched.h>

#define LEN (16 * PAGE)

struct own {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    fi_addr_t self;
    struct fabctx_domain *adopted;
};

static void open_own(struct own *own, uint64_t caps)
{
    struct fi_info *hints = fi_allocinfo();
    char name[256];
    if (!job_provider_is("shm") && !job_provider_is("tcp"))
        job_skip("the test opens only shm and tcp by hand");
    fabctx_hints(hints);
    hints->caps = FI_RMA | caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup(job_provider());
    hints->domain_attr->name = job_provider_is("tcp") ? strdup("lo") : NULL;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM;
    /* Ask for the installed library's own API version, so that the provider reads all of its struct
     * fi_mr_attr. */
    CHECK_OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &own->info));
    fi_freeinfo(hints);
    CHECK_OK(fi_fabric(own->info->fabric_attr, &own->fabric, NULL));
    CHECK_OK(fi_domain(own->fabric, own->info, &own->domain, NULL));
    CHECK_OK(fi_av_open(own->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &own->av, NULL));
    CHECK_OK(fi_cq_open(own->domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &own->cq,
                        NULL));
    CHECK_OK(fi_endpoint(own->domain, own->info, &own->ep, NULL));
    CHECK_OK(fi_ep_bind(own->ep, &own->av->fid, 0));
    CHECK_OK(fi_ep_bind(own->ep, &own->cq->fid, FI_TRANSMIT | FI_RECV));
    CHECK_OK(fi_enable(own->ep));
    CHECK_OK(fi_getname(&own->ep->fid, name, &(size_t){sizeof(name)}));
    CHECK_EQ(fi_av_insert(own->av, name, 1, &own->self, 0, NULL), 1);
    CHECK_OK(fabctx_domain_adopt(own->domain, own->info, &own->adopted));
}

/* The domain closes only if the cache has left no registration on it. */
static void close_own(struct own *own)
{
    fabctx_domain_release(own->adopted);
    CHECK_OK(fi_close(&own->ep->fid));
    CHECK_OK(fi_close(&own->cq->fid));
    CHECK_OK(fi_close(&own->av->fid));
    CHECK_OK(fi_close(&own->domain->fid));
    CHECK_OK(fi_close(&own->fabric->fid));
    fi_freeinfo(own->info);
}

/* Reads the second half of the buffer into the first. The second half's handle comes from the
 * cached registration of the whole, and so has an offset. */
static void read_from_self(const struct own *own, char *buffer)
{
    struct fabctx_mem *whole = must_register(own->adopted, buffer, 2 * LEN, REMOTE);
    struct fabctx_mem *half = must_register(own->adopted, buffer + LEN, LEN, REMOTE);
    uint64_t address = own->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer + LEN
                                                                         : info_of(half).offset;
    struct fi_context2 context = {{0}};
    struct fi_cq_entry entry;
    ssize_t result;

    CHECK_EQ(counters_of(own->adopted).hits, 1);
    while ((result = fi_read(own->ep, buffer, LEN, fabctx_mem_desc(whole), own->self, address,
                             fi_mr_key(fabctx_mem_fid(half)), &context)) == -FI_EAGAIN) {
        CHECK_EQ(fi_cq_read(own->cq, &entry, 1), -FI_EAGAIN);
        sched_yield();
    }
    CHECK_OK(result);
    while ((result = fi_cq_read(own->cq, &entry, 1)) == -FI_EAGAIN)
        sched_yield();
    CHECK_EQ(result, 1);
    fabctx_mem_release(half);
    fabctx_mem_release(whole);
}

JOB_TEST(memory, an_adopted_domain_caches_host_memory, .ranks = 1, .no_endpoint = true)
{
    static char buffer[2 * LEN];
    struct own own;
    (void)rank;
    open_own(&own, 0);
    CHECK_ERROR(fabctx_domain_enable_device(own.adopted), -EOPNOTSUPP, "FI_HMEM");
    configure(own.adopted,
              (struct fabctx_cache_opts){.flags = FABCTX_CACHE_KEEP_HOST, .grace_ms = 20});
    pattern_fill(buffer + LEN, LEN, 1);
    read_from_self(&own, buffer);
    CHECK(pattern_holds(buffer, LEN, 1));
    while (!counters_of(own.adopted).expired) {
        fabctx_domain_sweep(own.adopted);
        sched_yield();
    }
    touch(own.adopted, buffer, LEN, 0);
    close_own(&own);
}

JOB_TEST(memory, an_adopted_domain_registers_gpu_memory, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_mem *mem;
    struct own own;
    (void)rank;
    if (!must_be_direct() && !job_provider_is("shm"))
        job_skip("the provider has no FI_HMEM");
    struct gpu_buffer buffer = gpu_alloc(GPU_PLAIN, 2 * LEN);
    open_own(&own, FI_HMEM);
    CHECK_ERROR(fabctx_mem_register(own.adopted, buffer.addr, LEN, 0, &mem), -EFAULT,
                "fabctx_domain_enable_device");
    CHECK_OK(fabctx_domain_enable_device(own.adopted));
    if (must_be_direct()) {
        gpu_fill(buffer.addr + LEN, LEN, 1);
        read_from_self(&own, buffer.addr);
        CHECK(gpu_holds(buffer.addr, LEN, 1));
    } else if (gpu_sim()) {
        CHECK_ERROR(fabctx_mem_register(own.adopted, buffer.addr, LEN, 0, &mem), -EOPNOTSUPP,
                    "built with CUDA");
    }
    close_own(&own);
}
