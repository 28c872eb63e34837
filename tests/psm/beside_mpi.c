/* What fabctx finds when an MPI library has got to PSM first. */
#include "support/op.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <dlfcn.h>
#include <stdlib.h>

#define NARROW (UINT64_MAX >> 4)

/* It stays open, as Open MPI's does. */
static struct fid_domain *open_domain_for_cq_data(struct fi_info **info)
{
    static struct fid_fabric *fabric;
    static struct fid_domain *domain;
    static struct fi_info *found;
    struct fi_info *hints = fi_allocinfo();
    setenv("FI_PSM2_NAME_SERVER", "0", 1);
    setenv("FI_PSM3_NAME_SERVER", "0", 1);
    setenv("FI_PSM2_CONN_TIMEOUT", "300", 1);
    setenv("FI_PSM3_CONN_TIMEOUT", "300", 1);
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->cq_data_size = 4;
    hints->fabric_attr->prov_name = strdup(job_on_psm2() ? "psm2" : "psm3");
    CHECK_OK(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &found));
    fi_freeinfo(hints);
    CHECK_OK(fi_fabric(found->fabric_attr, &fabric, NULL));
    CHECK_OK(fi_domain(fabric, found, &domain, NULL));
    if (info)
        *info = found;
    return domain;
}

static void open_after_mpi(struct rank *rank, bool after_mpi, uint64_t features)
{
    struct fabctx_ep_opts opts = job_options(rank, features);
    if (after_mpi)
        open_domain_for_cq_data(NULL);
    job_open(rank, &opts);
}

/* Rank 0 sends each bit of the mask as a tag, and rank 1 receives them in the opposite order. */
static void check_every_bit(struct rank *rank, uint64_t mask)
{
    int bits = __builtin_popcountll(mask);
    for (int bit = 0; rank->id == 0 && bit < bits; bit++)
        send_now(rank, 1, UINT64_C(1) << bit, &bit, sizeof(bit));
    for (int bit = bits - 1, got; rank->id == 1 && bit >= 0; bit--) {
        struct fabctx_event event = recv_now(rank, UINT64_C(1) << bit, &got, sizeof(got));
        CHECK(event.status == 0 && got == bit && event.tag == UINT64_C(1) << bit);
    }
}

static uint64_t mask_after_mpi(void)
{
    return job_provider_is("psm2-native") ? UINT64_MAX : NARROW;
}

JOB_TEST(beside_mpi, the_tag_mask_is_true, .no_endpoint = true)
{
    open_after_mpi(rank, true, 0);
    check_every_bit(rank, rank->info.tag_mask);
    CHECK_EQ(rank->info.tag_mask, mask_after_mpi());
}

JOB_TEST(beside_mpi, tags_keep_64_bits_if_fabctx_is_first, 0)
{
    open_domain_for_cq_data(NULL);
    check_every_bit(rank, UINT64_MAX);
    CHECK_EQ(rank->info.tag_mask, UINT64_MAX);
}

JOB_TEST(beside_mpi, the_highest_ranks_are_told_apart, .ranks = 3, .no_endpoint = true)
{
    const uint32_t limit = job_provider_is("psm2-native") ? FABCTX_RANK_LIMIT : 1u << 21;
    /* The two senders differ only in the top bit of their ranks. */
    const uint32_t ranks[] = {0, limit - 1, limit / 2 - 1};
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_SOURCE);
    struct {
        char bytes[1024];
    } mine, all[3];
    size_t len = sizeof(mine);
    fabctx_peer peer;
    open_domain_for_cq_data(NULL);
    opts.rank = limit;
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EINVAL, "ranks must be below");
    opts.rank = ranks[rank->id];
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_address(rank->ep, &mine, &len));
    job_allgather(rank, &mine, all, sizeof(mine));
    for (int id = 0; id < 3; id++)
        CHECK_OK(fabctx_peer_add(rank->ep, &all[id], sizeof(mine), &peer));
    if (rank->id != 0)
        send_now(rank, 0, 7, &rank->id, sizeof(rank->id));
    for (int i = 0, sender; rank->id == 0 && i < 2; i++) {
        struct fabctx_event event = recv_now(rank, 7, &sender, sizeof(sender));
        CHECK_EQ(event.source, sender);
    }
}

JOB_TEST(beside_mpi, a_peer_with_narrower_tags_is_sent_none_that_it_would_mistake, .ranks = 3,
         .no_endpoint = true)
{
    const uint64_t wide = UINT64_C(1) << 60 | 5;
    struct op op;
    if (job_provider_is("psm2-native"))
        job_skip("its tags have one layout");
    open_after_mpi(rank, rank->id == 1, 0);
    check_every_bit(rank, NARROW);
    greet(rank);
    if (rank->id == 0) {
        CHECK_ERROR(fabctx_send(rank->ep, 1, wide, "x", 1, NULL, op_start(&op)), -EINVAL, "peer 1");
        CHECK_ERROR(fabctx_inject(rank->ep, 1, wide, "x", 1), -EINVAL, "peer 1");
        send_now(rank, 2, wide, NULL, 0);
    } else if (rank->id == 2) {
        CHECK_EQ(recv_now(rank, wide, NULL, 0).tag, wide);
    }
}

JOB_TEST(beside_mpi, with_sources_tags_keep_39_bits_between_unlike_layouts, .no_endpoint = true)
{
    const uint64_t mask = (UINT64_C(1) << 39) - 1;
    open_after_mpi(rank, rank->id == 1, FABCTX_SOURCE);
    CHECK_EQ(rank->info.tag_mask, mask);
    check_every_bit(rank, mask);
    send_now(rank, rank->other, mask, NULL, 0);
    CHECK_EQ(recv_now(rank, mask, NULL, 0).source, rank->other);
}

JOB_TEST(beside_mpi, other_traffic_between_unlike_layouts_is_refused, .no_endpoint = true)
{
    const uint64_t features[] = {FABCTX_AM, FABCTX_RMA};
    if (job_provider_is("psm2-native"))
        job_skip("its tags have one layout");
    if (rank->id == 1)
        open_domain_for_cq_data(NULL);
    for (size_t i = 0; i < sizeof(features) / sizeof(*features); i++) {
        struct fabctx_ep_opts opts = job_options(rank, features[i]);
        CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
        CHECK_ERROR(fabctx_connect_all(rank->ep, 2, job_allgather, rank), -EPROTO, "tag60");
        job_close(rank, 0);
    }
}

JOB_TEST(beside_mpi, without_the_self_device_the_variable_tells_the_width, .no_endpoint = true)
{
    setenv(job_on_psm2() ? "PSM2_DEVICES" : "PSM3_DEVICES", "shm", 1);
    setenv(job_on_psm2() ? "FI_PSM2_TAG_LAYOUT" : "FI_PSM3_TAG_LAYOUT", "tag60", 1);
    open_after_mpi(rank, false, 0);
    check_every_bit(rank, rank->info.tag_mask);
    CHECK_EQ(rank->info.tag_mask, mask_after_mpi());
}

/* As Open MPI's psm2 transport does, with no header of libpsm2's. Returns the endpoint's id. */
static uint64_t open_libpsm2_endpoint(void)
{
    int major = 2, minor = 1;
    uint8_t key[16] = {1};
    uint64_t epid = 0;
    static void *endpoint;
    CHECK(dlopen("libpsm2.so.2", RTLD_NOW | RTLD_GLOBAL));
    int (*init)(int *, int *) = (__typeof__(init))dlsym(RTLD_DEFAULT, "psm2_init");
    int (*open)(uint8_t *, void *, void **, uint64_t *) =
        (__typeof__(open))dlsym(RTLD_DEFAULT, "psm2_ep_open");
    CHECK_OK(init(&major, &minor));
    CHECK_OK(open(key, NULL, &endpoint, &epid));
    return epid;
}

JOB_TEST(beside_mpi, a_libpsm2_that_allows_one_endpoint_is_named, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (!job_on_psm2())
        job_skip("psm3 is not libpsm2");
    unsetenv("PSM2_MULTI_EP");
    open_libpsm2_endpoint();
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EBUSY, "PSM2_MULTI_EP=1");
}

JOB_TEST(beside_mpi, its_endpoint_keeps_its_address, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (!job_on_psm2()) {
        static struct fid_ep *theirs;
        struct fi_info *info;
        struct fid_domain *domain = open_domain_for_cq_data(&info);
        CHECK_OK(fi_endpoint(domain, info, &theirs, NULL));
        CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EBUSY, "first one's address");
        return;
    }
    uint64_t ours[8];
    size_t len = sizeof(ours);
    setenv("PSM2_MULTI_EP", "1", 1);
    uint64_t theirs = open_libpsm2_endpoint();
    job_open(rank, &opts);
    CHECK_OK(fabctx_ep_native_address(rank->ep, ours, &len));
    CHECK(ours[0] != theirs);
    greet(rank);
}

JOB_TEST(beside_mpi, another_failure_to_open_is_not_blamed_on_it, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (!job_on_psm2())
        job_skip("psm3 is not libpsm2");
    setenv("HFI_SL", "99", 1);
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -EIO, "psm2");
    unsetenv("HFI_SL");
    job_open(rank, &opts);
}
