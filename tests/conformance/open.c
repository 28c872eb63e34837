/* Opening, addresses, and what is refused there. */
#include "support/op.h"

#include <ctype.h>
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

static struct fabctx_ep *open_with(const struct fabctx_ep_opts *opts)
{
    struct fabctx_ep *ep;
    CHECK_OK(fabctx_ep_open(opts, &ep));
    return ep;
}

static struct fabctx_ep_info info_of(struct fabctx_ep *ep)
{
    struct fabctx_ep_info info = {.size = sizeof(info)};
    CHECK_OK(fabctx_ep_query(ep, &info));
    return info;
}

struct address {
    size_t len;
    char bytes[FABCTX_ADDRESS_MAX - sizeof(size_t)];
};

static struct address address_of(struct fabctx_ep *ep)
{
    struct address address = {.len = sizeof(address.bytes)};
    CHECK_OK(fabctx_ep_address(ep, address.bytes, &address.len));
    return address;
}

JOB_TEST(open, names_are_taken_as_people_type_them, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    char name[64];
    snprintf(name, sizeof(name), " \t%s\n", job_provider());
    for (char *at = name; *at; at++)
        *at = (char)toupper(*at);
    setenv("FABCTX_PROVIDER", name, 1);
    opts.provider = NULL;
    opts.nic = opts.nic ? " LO " : NULL;
    rank->ep = open_with(&opts);
    struct fabctx_ep_info info = info_of(rank->ep);
    CHECK(strncmp(info.provider, job_provider(), strlen(job_provider())) == 0 &&
          !strstr(info.provider, "rxd"));
    CHECK(*info.nic && *info.version && *info.medium && info.tag_mask >= UINT32_MAX &&
          info.max_inject >= (job_matches() ? 4096 : 8));
}

JOB_TEST(open, bad_options_name_cause_and_remedy, .ranks = 1, .no_endpoint = true)
{
    const struct fabctx_ep_opts good = job_options(rank, 0);
    struct fabctx_ep_opts opts = good;
    struct fabctx_ep *ep;
    opts.nic = "no-such-nic";
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -ENODEV, "no-such-nic");
    CHECK(!ep && strstr(fabctx_last_error(), job_on_psm2()                            ? "hfi1_0"
                                             : job_provider_is("shm") || job_on_psm() ? ": shm"
                                                                                      : "lo"));
    opts = good;
    opts.provider = "carrier-pigeon";
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -ENODEV, "carrier-pigeon");
    CHECK(strstr(fabctx_last_error(), "tcp") && strstr(fabctx_last_error(), "shm"));
    opts = good;
    opts.size = 0;
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -EINVAL, "sizeof");
    opts = good;
    opts.features = 1 << 20;
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -EINVAL, "unknown");
    opts.features = FABCTX_SOURCE;
    opts.rank = FABCTX_RANK_LIMIT;
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -EINVAL, "below 16777216");
    opts = good;
    opts.trace_path = "/no/such/folder/trace.json";
    CHECK_ERROR(fabctx_ep_open(&opts, &ep), -ENOENT, "trace file");
    setenv("FABCTX_CONNECT_TIMEOUT_MS", "soon", 1);
    CHECK_ERROR(fabctx_ep_open(&good, &ep), -EINVAL, "FABCTX_CONNECT_TIMEOUT_MS");
    unsetenv("FABCTX_CONNECT_TIMEOUT_MS");
    rank->ep = open_with(&good);
}

JOB_TEST(open, structs_of_older_and_newer_programs_work, .ranks = 1, .no_endpoint = true)
{
    struct {
        struct fabctx_ep_opts opts;
        uint64_t later;
    } newer = {job_options(rank, 0), 1};
    struct fabctx_ep_info older = {.size = offsetof(struct fabctx_ep_info, tag_mask),
                                   .tag_mask = 5};
    newer.opts.size = sizeof(newer);
    CHECK_ERROR(fabctx_ep_open(&newer.opts, &rank->ep), -EINVAL, "upgrade");
    newer.opts.size = offsetof(struct fabctx_ep_opts, features);
    newer.opts.features = UINT64_MAX;
    rank->ep = open_with(&newer.opts);
    CHECK(fabctx_ep_query(rank->ep, &older) == 0 && older.provider && older.tag_mask == 5);
}

JOB_TEST(open, bad_addresses_are_refused, .features = FABCTX_SOURCE)
{
    struct address address = address_of(rank->ep);
    fabctx_peer peer = 9;
    size_t len = 4;
    CHECK_ERROR(fabctx_ep_address(rank->ep, address.bytes, &len), -ENOSPC, "needs");
    CHECK_EQ(len, address.len);
    for (len = 0; len < address.len; len++)
        CHECK_ERROR(fabctx_peer_add(rank->ep, address.bytes, len, &peer), -EINVAL, "cut off");
    for (size_t i = 0; i < len; i++) {
        address.bytes[i] ^= 0x10;
        CHECK_ERROR(fabctx_peer_add(rank->ep, address.bytes, len, &peer),
                    i / 2 == 2 ? -EPROTO : -EINVAL,
                    i < 4   ? "not a fabctx address"
                    : i < 6 ? "format version"
                            : "address is");
        address.bytes[i] ^= 0x10;
    }
    CHECK_EQ(peer, 9);
    CHECK_ERROR(fabctx_peer_add(rank->ep, address.bytes, len, &peer), -EEXIST, "rank");
    CHECK_EQ(peer, rank->id);
    greet(rank);
}

static void expect_mismatch(struct rank *rank, const struct fabctx_ep_opts *odd, const char *words)
{
    struct fabctx_ep_opts plain = job_options(rank, 0);
    struct address theirs;
    fabctx_peer peer;
    rank->ep = open_with(rank->id == 0 ? &plain : odd);
    struct address mine = address_of(rank->ep);
    job_exchange(rank, &mine, (int)rank->other, &theirs, sizeof(theirs));
    CHECK_ERROR(fabctx_peer_add(rank->ep, theirs.bytes, theirs.len, &peer), -EPROTO, words);
    job_close(rank, 0);
}

JOB_TEST(open, another_provider_job_or_feature_set_is_refused, .no_endpoint = true)
{
    struct fabctx_ep_opts odd = job_options(rank, FABCTX_SOURCE);
    expect_mismatch(rank, &odd, job_provider_is("ucx") ? "" : "FABCTX_SOURCE");
    odd.features = 0;
    odd.job = "another job";
    expect_mismatch(rank, &odd, "FABCTX_JOB");
    odd.job = NULL;
    odd.provider = job_provider_is("shm") ? "tcp" : "shm";
    odd.nic = "lo";
    expect_mismatch(rank, &odd, "same provider");
}

static void name_the_job(struct fabctx_ep_opts *opts)
{
    opts->job = "a job with a name";
}

JOB_TEST(open, ranks_of_a_named_job_meet, .configure = name_the_job)
{
    greet(rank);
}

JOB_TEST(open, one_failed_rank_fails_the_connection_of_all, .ranks = 3, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (rank->id != 1)
        rank->ep = open_with(&opts);
    CHECK_ERROR(fabctx_connect_all(rank->ep, 3, job_allgather, rank),
                rank->id == 1 ? -EINVAL : -EREMOTE, rank->id == 1 ? "no endpoint" : "rank 1");
}

JOB_TEST(open, further_endpoints_share_a_domain_or_are_refused, .ranks = 1)
{
    struct fabctx_ep_opts opts = {.size = sizeof(opts), .domain = fabctx_ep_domain(rank->ep)};
    for (int round = 0; round < 8; round++) {
        struct rank second = *rank;
        struct op send, receive;
        fabctx_peer peer;
        int status = fabctx_ep_open(&opts, &second.ep);
        if (status == -EOPNOTSUPP)
            job_skip("registrations are bound to one endpoint");
        if (job_on_psm() && strstr(rank->info.medium, "shared memory")) {
            CHECK_ERROR(status, -EBUSY, "first one's address");
            break;
        }
        CHECK_OK(status);
        struct address address = address_of(second.ep);
        CHECK_OK(fabctx_peer_add(rank->ep, address.bytes, address.len, &peer));
        CHECK_OK(fabctx_recv(second.ep, FABCTX_PEER_ANY, 1, 0, NULL, 0, NULL, op_start(&receive)));
        CHECK_OK(fabctx_send(rank->ep, peer, 1, NULL, 0, NULL, op_start(&send)));
        while (!receive.completions || !send.completions) {
            progress_once(rank);
            progress_once(&second);
        }
        job_close(&second, 100);
        CHECK_OK(fabctx_peer_remove(rank->ep, peer));
    }
    opts.features = FABCTX_THREADS;
    CHECK_ERROR(fabctx_ep_open(&opts, &(struct fabctx_ep *){NULL}), -EOPNOTSUPP, "FABCTX_THREADS");
}

static int add_link_to_own_file(struct fabctx_ep *ep, int number)
{
    char own[256], name[64], from[300], to[100];
    size_t len = sizeof(own), prefix = strlen("fi_shm://");
    CHECK_OK(fabctx_ep_native_address(ep, own, &len));
    snprintf(name, sizeof(name), "fi_shm://link.%d.%d", (int)getpid(), number);
    snprintf(from, sizeof(from), "/dev/shm/%s", own + prefix);
    snprintf(to, sizeof(to), "/dev/shm/%s", name + prefix);
    CHECK_OK(link(from, to));
    int status = fabctx_peer_add_native(ep, name, strlen(name) + 1, 0, &(fabctx_peer){0});
    unlink(to);
    return status;
}

JOB_TEST(open, a_limit_on_peers_is_stated, .ranks = 1)
{
    struct address address = address_of(rank->ep);
    fabctx_peer peer = 0, expected = 1;
    if (job_matches()) {
        CHECK_ERROR(fabctx_peer_add(rank->ep, address.bytes, address.len, &peer), -EEXIST,
                    "use that number");
        CHECK_ERROR(fabctx_peer_add_native(rank->ep, "", 1, 0, &peer), -EOPNOTSUPP, "FABCTX_MATCH");
        return;
    }
    while (expected < 3000) {
        CHECK_OK(fabctx_peer_add(rank->ep, address.bytes, address.len, &peer));
        CHECK_EQ(peer, expected++);
    }
    /* shm takes 256 different addresses, of which this endpoint's own is the first. One without a
     * file takes no place, so these are further names of its own file. */
    for (int count = 2; job_provider_is("shm") && count <= 257; count++) {
        int status = add_link_to_own_file(rank->ep, count);
        if (count <= 256)
            CHECK_OK(status);
        else
            CHECK_ERROR(status, -ENOSPC, "256 peers");
    }
    CHECK_OK(fabctx_peer_remove(rank->ep, 0));
    send_now(rank, expected - 1, 1, NULL, 0);
    CHECK_EQ(recv_now(rank, 1, NULL, 0).status, 0);
}

static int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = 0;
    CHECK(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

JOB_TEST(open, no_thread_is_started, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_THREADS | FABCTX_SLEEP | FABCTX_AM);
    if (job_provider_is("ucx"))
        job_skip("UCX starts a thread of its own");
    if (job_provider_is("sockets;ofi_rxm"))
        job_skip("sockets starts threads of its own");
    unsetenv("FI_PSM2_NAME_SERVER");
    int before = count_entries("/proc/self/task");
    job_open(rank, &opts);
    greet(rank);
    CHECK_EQ(count_entries("/proc/self/task"), before);
}

JOB_TEST(open, psm2_copy_modes_never_mix, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct address mine = {.len = sizeof(mine.bytes)}, theirs;
    fabctx_peer peer;
    unsetenv("PSM2_KASSIST_MODE");
    if (rank->id == 1)
        setenv("PSM2_KASSIST_MODE", "cma-get", 1);
    rank->ep = open_with(&opts);
    CHECK(rank->id == 1 || !getenv("PSM2_KASSIST_MODE"));
    if (!job_on_psm2())
        return;
    CHECK_OK(fabctx_ep_native_address(rank->ep, mine.bytes, &mine.len));
    if (rank->id == 0 && !job_matches())
        CHECK_ERROR(fabctx_peer_add_native(rank->ep, mine.bytes, mine.len, 0, &peer), -EOPNOTSUPP,
                    "PSM2_KASSIST_MODE");
    mine = address_of(rank->ep);
    job_exchange(rank, &mine, (int)rank->other, &theirs, sizeof(theirs));
    CHECK_ERROR(fabctx_peer_add(rank->ep, theirs.bytes, theirs.len, &peer), -EPROTO,
                "PSM2_KASSIST_MODE");
}
