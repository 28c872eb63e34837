/* Under a launcher, connects through libfabctx-pmix and passes each rank's number to the next.
 * With "unopened" rank 1 has no endpoint, and with "late" it never comes. */
#include <fabctx.h>
#include <fabctx/pmix.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int outstanding;

static void check(int status)
{
    if (status < 0) {
        puts(fabctx_last_error());
        exit(EXIT_FAILURE);
    }
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    check(event->status);
    outstanding--;
}

static void pass_on(struct fabctx_ep *ep, uint32_t rank, uint32_t ranks)
{
    static const struct fabctx_req_ops ops = {.complete = completed};
    struct fabctx_req send, recv;
    uint32_t heard = ranks;
    fabctx_req_init(&send, &ops);
    fabctx_req_init(&recv, &ops);
    check(fabctx_recv(ep, FABCTX_PEER_ANY, 1, 0, &heard, sizeof(heard), NULL, &recv));
    check(fabctx_send(ep, (rank + 1) % ranks, 1, &rank, sizeof(rank), NULL, &send));
    for (outstanding = 2; outstanding;)
        check(fabctx_wait(ep, -1));
    printf("%u of %u heard from %u\n", rank, ranks, heard);
}

int main(int argc, char **argv)
{
    bool late = argc > 1 && strcmp(argv[1], "late") == 0;
    bool unopened = argc > 1 && strcmp(argv[1], "unopened") == 0;
    struct fabctx_pmix *job;
    if (fabctx_pmix_join(late ? 200 : 60000, &job)) {
        puts(fabctx_pmix_last_error());
        return EXIT_FAILURE;
    }
    uint32_t rank = fabctx_pmix_rank(job);
    if (late && rank == 1)
        sleep(120);

    struct fabctx_ep *ep = NULL;
    struct fabctx_ep_opts opts = {
        .size = sizeof(opts), .provider = "tcp", .nic = "lo", .rank = rank};
    if (!unopened || rank != 1)
        check(fabctx_ep_open(&opts, &ep));
    int status = fabctx_pmix_connect(job, ep);
    if (status)
        printf("%u: %s: %s\n", rank, strerror(-status), fabctx_pmix_last_error());
    else
        pass_on(ep, rank, fabctx_pmix_ranks(job));
    fflush(stdout);
    if (fabctx_pmix_allgather(job, NULL, NULL, 0))
        _exit(EXIT_FAILURE);
    check(fabctx_ep_close(ep, 1000));
    fabctx_pmix_leave(job);
    return EXIT_SUCCESS;
}
