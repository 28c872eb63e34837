/* Closing a connection that still carries data. */
#include "support/op.h"
#include "support/process.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LEN 1000

/* Sends until `most` have completed, or the socket is full. Returns how many completed. */
static int send_to_sleeper(struct rank *rank, struct op *op, int most)
{
    static char buf[LEN];
    for (int sent = 0; sent < most; sent++) {
        pattern_fill(buf, LEN, (unsigned)sent);
        CHECK_OK(fabctx_send(rank->ep, 0, 1, buf, LEN, NULL, op_start(op)));
        for (int round = 0; round < 100 && !op->completions; round++)
            progress_once(rank);
        if (!op->completions)
            return sent;
        CHECK_OK(op->event.status);
    }
    return most;
}

/* Rank 0 wakes once rank 1 has closed, and sends to it before it receives. */
static void close_before_the_peer_reads(struct rank *rank, int most, int drain_ms, int result)
{
    char buf[LEN];
    struct op op;
    int count = 0, counts[2];
    greet(rank);
    job_barrier_with(NULL, NULL);
    if (rank->id == 1) {
        count = send_to_sleeper(rank, &op, most);
        CHECK_EQ(fabctx_ep_close(rank->ep, drain_ms), result);
        CHECK(!result || strstr(fabctx_last_error(), "not yet taken"));
        rank->ep = NULL;
    }
    job_allgather(rank, &count, counts, sizeof(count));
    if (rank->id == 1)
        return;
    CHECK_OK(fabctx_send(rank->ep, 1, 2, NULL, 0, NULL, op_start(&op)));
    usleep(20000);
    for (int i = 0; i < counts[1]; i++)
        CHECK(recv_now(rank, 1, buf, LEN).status == 0 && pattern_holds(buf, LEN, (unsigned)i));
    job_close(rank, 0);
}

JOB_TEST(close, a_few_completed_sends_arrive, 0)
{
    close_before_the_peer_reads(rank, 5, 5000, 0);
}

/* Recent kernels refuse a socket filter then. */
JOB_TEST(close, a_few_completed_sends_arrive_without_privileges, 0)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    CHECK_OK(syscall(SYS_capset, &header, none));
    close_before_the_peer_reads(rank, 5, 5000, 0);
}

static void require_socket_filters(void)
{
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 1)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0);
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) != 0)
        job_skip("this kernel allows a filter on a TCP socket only with CAP_NET_ADMIN");
    close(fd);
}

JOB_TEST(close, more_than_the_peer_has_room_for_arrive_and_close_was_unsure, 0)
{
    require_socket_filters();
    close_before_the_peer_reads(rank, 1000, 100, FABCTX_UNCONFIRMED);
}

JOB_TEST(close, all_that_completed_arrives_when_the_socket_was_full, 0)
{
    require_socket_filters();
    close_before_the_peer_reads(rank, 100000, 0, 0);
}

static void close_in_mid_message(struct rank *rank)
{
    const size_t len = 64 * MIB;
    char *buf = zeroed(len);
    struct op op;
    greet(rank);
    buf[0] = (char)rank->id;
    CHECK_OK(rank->id == 1
                 ? fabctx_send(rank->ep, 0, 1, buf, len, NULL, op_start(&op))
                 : fabctx_recv(rank->ep, FABCTX_PEER_ANY, 1, 0, buf, len, NULL, op_start(&op)));
    /* The ranks take turns, so that no more than a socket's buffer passes at a time. */
    char firsts[2] = {0};
    for (int turn = 0; !firsts[0]; turn++) {
        if (turn % 2 == rank->id)
            progress_once(rank);
        job_allgather(rank, buf, firsts, 1);
    }
    if (rank->id == 0) {
        job_close(rank, 0);
        CHECK(op.completions == 1 && op.event.status == -ECANCELED);
    }
    job_barrier_with(NULL, NULL);
    job_close(rank, 0);
    free(buf);
}

JOB_TEST(close, when_half_a_message_has_arrived, 0)
{
    close_in_mid_message(rank);
}

JOB_TEST(close, when_half_a_message_has_arrived_beside_another_endpoint, 0)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct rank second = *rank;
    job_open(&second, &opts);
    greet(&second);
    close_in_mid_message(rank);
    greet(&second);
    job_barrier(&second);
    job_close(&second, 0);
}
