/* More clients in turn than shm has places for. */
#include "support/service.h"
#include "support/shm_files.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CLIENTS 280
#define KILLED_ONE_IN 3
#define LONG 100000

static _Noreturn void be_client(struct rank *rank, int number)
{
    struct fabctx_ep_opts opts = service_options(rank, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    service_open(rank, &opts);
    service_call(rank, service_look_up(rank, service.name), (uint32_t)number);
    if (number % KILLED_ONE_IN)
        job_close(rank, 1000);
    _exit(EXIT_SUCCESS);
}

static void ignore(void *arg, const struct fabctx_provider_info *info)
{
    (void)arg, (void)info;
}

static bool has_file(pid_t pid)
{
    char pattern[64];
    glob_t found = {0};
    snprintf(pattern, sizeof(pattern), "/dev/shm/%d:%d:*", pid, getuid());
    bool any = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static void run_clients(struct rank *rank)
{
    /* The clients inherit a libfabric that has started. */
    CHECK(fabctx_providers("shm", ignore, NULL) >= 0);
    for (int number = 0; number < CLIENTS; number++) {
        int status;
        pid_t pid = fork();
        if (!pid)
            be_client(rank, number);
        CHECK(waitpid(pid, &status, 0) == pid && status == 0);
        /* The server removes the file of one that has not closed. */
        while (number == 0 && has_file(pid))
            usleep(1000);
        shm_files_remove(pid);
    }
}

/* The last rank comes at a place that a client has had, and the server speaks first. */
JOB_TEST(clients, places_are_used_again, .ranks = 3, .no_endpoint = true, .seconds = 200)
{
    static char buf[LONG];
    char mine[1024], address[sizeof(mine)];
    struct fabctx_ep_opts opts = service_options(rank, 0);
    fabctx_peer peer;
    if (rank->id == 1) {
        service_publish(rank);
        run_clients(rank);
    } else {
        service_start(rank, &opts);
        service.removes = true;
        CHECK_OK(fabctx_ep_address(rank->ep, mine, &(size_t){sizeof(mine)}));
    }
    if (rank->id == 0) {
        service_await(rank, &service.failures, CLIENTS);
        progress_for(rank, 1000);
    }
    job_exchange(rank, mine, 2, address, sizeof(address));
    if (rank->id == 0) {
        CHECK_OK(fabctx_peer_add(rank->ep, address, sizeof(address), &peer));
        pattern_fill(buf, LONG, 1);
        send_now(rank, peer, 1, buf, LONG);
    } else if (rank->id == 2) {
        CHECK_OK(fabctx_ep_on_peer_arrival(rank->ep, service_on_arrival, NULL));
        CHECK(recv_now(rank, 1, buf, LONG).len == LONG && pattern_holds(buf, LONG, 1));
    }
}
