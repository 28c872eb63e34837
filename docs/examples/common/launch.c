#include "launch.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_RANKS = 16,
    MAX_LEN = 4096,
    SECONDS = 60
};

static struct {
    atomic_uint arrivals;
    char slots[MAX_RANKS][MAX_LEN];
} * shared;

static int my_rank, rank_count;

void launch_barrier(void (*idle)(void *), void *arg)
{
    static unsigned awaited;
    awaited += rank_count;
    for (shared->arrivals++; shared->arrivals < awaited; sched_yield())
        if (idle)
            idle(arg);
}

void launch_gather(const void *mine, void *all, size_t len, void (*idle)(void *), void *arg)
{
    EXPECT(len <= MAX_LEN);
    memcpy(shared->slots[my_rank], mine, len);
    launch_barrier(idle, arg);
    for (int rank = 0; rank < rank_count; rank++)
        memcpy((char *)all + rank * len, shared->slots[rank], len);
    launch_barrier(idle, arg);
}

int launch_allgather(void *unused, const void *mine, void *all, size_t len)
{
    (void)unused;
    launch_gather(mine, all, len, NULL, NULL);
    return 0;
}

int launch(int ranks, void (*body)(int rank))
{
    EXPECT(ranks <= MAX_RANKS);
    rank_count = ranks;
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(shared != MAP_FAILED);
    for (my_rank = 0; my_rank < ranks; my_rank++) {
        pid_t child = fork();
        EXPECT(child >= 0);
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            alarm(SECONDS);
            body(my_rank);
            exit(EXIT_SUCCESS);
        }
    }
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status))
            warnx("a rank ended: %s", strsignal(WTERMSIG(status)));
        if (status)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
