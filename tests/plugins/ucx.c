/* What only "ucx" has: its NICs, its output, lazy connections and failure detection. */
#include "plugins/ucx_settings.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define HUGE ((size_t)64 << 20)

TestSuite(ucx, .init = use_ucx);

JOB_TEST(ucx, an_unknown_nic_is_refused_with_those_that_exist, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    static const char *const unknown[] = {"nosuch0", "lo,nosuch0", "l", "lo,"};
    for (size_t i = 0; i < sizeof(unknown) / sizeof(*unknown); i++) {
        opts.nic = unknown[i];
        CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -ENODEV, "lo, ");
    }
}

/* Counts this process's IP sockets, all of which must be on the loopback address. */
static int count_loopback_sockets(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_in6 address = {0};
        socklen_t len = sizeof(address);
        if (getsockname(fd, (struct sockaddr *)&address, &len) != 0)
            continue;
        if (address.sin6_family == AF_INET)
            CHECK_EQ(ntohl(((struct sockaddr_in *)&address)->sin_addr.s_addr), INADDR_LOOPBACK);
        else if (address.sin6_family == AF_INET6)
            CHECK(IN6_IS_ADDR_LOOPBACK(&address.sin6_addr));
        count += address.sin6_family == AF_INET || address.sin6_family == AF_INET6;
    }
    return count;
}

JOB_TEST(ucx, lo_opens_no_other_device, .ranks = 1, .no_endpoint = true)
{
    unsetenv("UCX_NET_DEVICES");
    struct fabctx_ep_opts opts = job_options(rank, 0);
    opts.nic = "Lo";
    job_open(rank, &opts);
    CHECK(strcmp(rank->info.nic, "lo") == 0);
    CHECK(count_loopback_sockets() > 0);
}

JOB_TEST(ucx, a_native_address_of_another_kind_is_refused, .ranks = 1)
{
    fabctx_peer peer;
    CHECK_ERROR(fabctx_peer_add_native(rank->ep, "fi_shm://1234:0:0", 18, 0, &peer), -EINVAL,
                "no address of ucx");
}

static int count_shared_mappings(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, " rw-s ") != NULL;
    fclose(maps);
    return count;
}

JOB_TEST(ucx, neither_a_peer_nor_its_key_connects_before_use, .features = FABCTX_RMA,
         .no_endpoint = true)
{
    static uint64_t word;
    struct {
        size_t address_len, key_len;
        char address[2048], key[FABCTX_KEY_MAX];
    } mine = {sizeof(mine.address), sizeof(mine.key), "", ""}, theirs;
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_RMA);
    struct fabctx_mem *mem;
    struct fabctx_remote *remote;
    struct op get;
    fabctx_peer peer;
    uint64_t got = 0;
    word = 40 + rank->id;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_mem_register(fabctx_ep_domain(rank->ep), &word, sizeof(word),
                                 FABCTX_MEM_REMOTE_READ, &mem));
    CHECK_OK(fabctx_ep_address(rank->ep, mine.address, &mine.address_len));
    CHECK_OK(fabctx_mem_export(mem, mine.key, &mine.key_len));
    job_exchange(rank, &mine, (int)rank->other, &theirs, sizeof(mine));

    int before = count_shared_mappings();
    CHECK_OK(fabctx_peer_add(rank->ep, theirs.address, theirs.address_len, &peer));
    CHECK_OK(fabctx_remote_import(rank->ep, peer, theirs.key, theirs.key_len, &remote));
    CHECK_EQ(count_shared_mappings(), before);
    job_barrier_with(NULL, NULL);
    CHECK_OK(fabctx_get(rank->ep, remote, 0, &got, sizeof(got), NULL, op_start(&get)));
    CHECK_OK(op_await(rank, &get));
    CHECK_EQ(got, 40 + rank->other);
    CHECK(count_shared_mappings() > before);
    job_barrier(rank);
    fabctx_remote_release(remote);
    fabctx_mem_release(mem);
}

/* Rank 0 closes with a long send pending before rank 1 has polled at all, and rank 1 closes with
 * messages that it never received. */
static void close_untidily_in_silence(struct rank *rank, void (*configure)(struct fabctx_ep_opts *))
{
    FILE *output = tmpfile();
    CHECK(output && dup2(fileno(output), STDOUT_FILENO) >= 0 &&
          dup2(fileno(output), STDERR_FILENO) >= 0);
    struct fabctx_ep_opts opts = job_options(rank, FABCTX_AM | FABCTX_ATOMIC | FABCTX_SLEEP);
    struct op ops[3];
    char *buf = zeroed(1 << 20), text[400] = "";
    if (configure)
        configure(&opts);
    job_open(rank, &opts);
    CHECK_OK(fabctx_recv(rank->ep, FABCTX_PEER_ANY, 9, 0, text, 8, NULL, op_start(&ops[2])));
    if (rank->id == 0) {
        CHECK_OK(fabctx_send(rank->ep, 1, 1, buf, 8, NULL, op_start(&ops[0])));
        CHECK_OK(fabctx_send(rank->ep, 1, 2, buf, 1 << 20, NULL, op_start(&ops[1])));
        job_close(rank, 10);
    }
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        progress_for(rank, 100);
        job_close(rank, 0);
    }
    fflush(NULL);
    if (pread(fileno(output), text, sizeof(text) - 1, 0) != 0)
        job_fail(__FILE__, __LINE__, "UCX printed: %s", text);
    fclose(output);
    free(buf);
}

JOB_TEST(ucx, an_untidy_close_prints_nothing, .no_endpoint = true)
{
    close_untidily_in_silence(rank, NULL);
}

JOB_TEST(ucx, an_untidy_close_over_tcp_prints_nothing, .no_endpoint = true)
{
    close_untidily_in_silence(rank, over_tcp);
}

JOB_TEST(ucx, an_untidy_close_without_error_handling_prints_nothing, .no_endpoint = true)
{
    /* With TCP as well, UCX 1.13 aborts here, as docs/ucx.md says. */
    setenv("UCX_TLS", "sysv,posix,self", 1);
    close_untidily_in_silence(rank, without_error_handling);
}

/* The `victim` dies during the rendezvous of a long message, as its sender or as its receiver. */
static void survive(struct rank *rank, int victim)
{
    char *buf = zeroed(HUGE);
    struct op op;
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, 1, 5, buf, HUGE, NULL, op_start(&op)));
    job_barrier(rank);
    progress_for(rank, 100);
    if (rank->id == victim)
        job_die();
    job_await_end(victim);
    if (rank->id == 1)
        CHECK_OK(fabctx_recv(rank->ep, 0, 5, 0, buf, HUGE, NULL, op_start(&op)));
    CHECK_EQ(op_await(rank, &op), -ECONNRESET);
    free(buf);
}

JOB_TEST(ucx, a_long_receive_from_a_killed_sender_fails, .features = FABCTX_SOURCE)
{
    survive(rank, 0);
}

JOB_TEST(ucx, a_long_send_to_a_killed_receiver_fails, .features = FABCTX_SOURCE)
{
    survive(rank, 1);
}

JOB_TEST(ucx, a_long_send_over_tcp_to_a_killed_receiver_fails, .features = FABCTX_SOURCE,
         .configure = over_tcp)
{
    survive(rank, 1);
}

JOB_TEST(ucx, a_long_send_to_a_receiver_that_died_without_answering_fails, .ranks = 2)
{
    char *buf = zeroed(HUGE);
    struct op send;
    if (rank->id == 0)
        CHECK_OK(fabctx_send(rank->ep, 1, 5, buf, HUGE, NULL, op_start(&send)));
    job_barrier_with(NULL, NULL);
    if (rank->id == 1)
        job_die();
    CHECK_EQ(op_await(rank, &send), -ECONNRESET);
    free(buf);
}

static void note_failure(void *count, fabctx_peer peer, int status)
{
    CHECK(peer == 0 && status == -ECONNRESET && strstr(fabctx_last_error(), "lost its connection"));
    ++*(int *)count;
}

/* A native peer has no process that fabctx could watch, like one on another host. */
JOB_TEST(ucx, the_death_of_an_idle_peer_is_announced, .no_endpoint = true)
{
    struct {
        size_t len;
        char bytes[2048];
    } mine = {sizeof(mine.bytes), ""}, theirs;
    struct fabctx_ep_opts opts = job_options(rank, 0);
    fabctx_peer peer;
    int failures = 0;
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK_OK(fabctx_ep_native_address(rank->ep, mine.bytes, &mine.len));
    job_exchange(rank, &mine, (int)rank->other, &theirs, sizeof(mine));
    CHECK_OK(fabctx_peer_add_native(rank->ep, theirs.bytes, theirs.len, 0, &peer));
    CHECK_OK(fabctx_ep_on_peer_failure(rank->ep, note_failure, &failures));
    send_now(rank, peer, 1, NULL, 0);
    CHECK_OK(recv_now(rank, 1, NULL, 0).status);
    job_barrier(rank);
    if (rank->id == 1)
        job_die();
    while (!failures)
        progress_once(rank);
    CHECK_EQ(fabctx_inject(rank->ep, peer, 1, NULL, 0), -ECONNRESET);
    progress_for(rank, 20);
    CHECK_EQ(failures, 1);
}

JOB_TEST(ucx, both_ends_must_agree_on_error_handling, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (rank->id == 0)
        without_error_handling(&opts);
    CHECK_OK(fabctx_ep_open(&opts, &rank->ep));
    CHECK(fabctx_connect_all(rank->ep, 2, job_allgather, rank) < 0);
    CHECK(strstr(fabctx_last_error(), "no error handling"));
}
