/* Processes that come, stall and die. */
#include "cases.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    CHILDREN = 2,
    GENERATIONS = 2,
    LONG = 50000
};

/* Each process sends a long message to each one of the other side. */
static void greet(MPI_Comm across)
{
    int others, *out = numbered(LONG, rank), *in = numbered(LONG, -1);
    MPI_Comm_remote_size(across, &others);
    MPI_Request *sends = calloc((size_t)others, sizeof(MPI_Request));
    for (int to = 0; to < others; to++)
        MPI_Isend(out, LONG, MPI_INT, to, 0, across, &sends[to]);
    for (int i = 0; i < others; i++) {
        MPI_Status status;
        MPI_Recv(in, LONG, MPI_INT, MPI_ANY_SOURCE, 0, across, &status);
        CHECK(is_numbered(in, LONG, status.MPI_SOURCE));
    }
    MPI_Waitall(others, sends, MPI_STATUSES_IGNORE);

    MPI_Comm merged;
    int total;
    MPI_Intercomm_merge(across, 0, &merged);
    MPI_Allreduce(&(int){1}, &total, 1, MPI_INT, MPI_SUM, merged);
    CHECK(total == ranks + others);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&across);
    free(sends);
    free(out);
    free(in);
}

/* Makes progress until the children have ended, and for long enough to notice. */
static void await_end(const int pids[CHILDREN])
{
    for (int i = 0; i < CHILDREN; i++)
        while (kill(pids[i], 0) == 0)
            usleep(10000);
    for (int i = 0; i < 100; i++) {
        MPI_Iprobe(rank, 0, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
        usleep(10000);
    }
}

/* Open MPI 4.1.4 fails, on any transport, to start children that are on different hosts. */
void spawn(void)
{
    MPI_Info place;
    MPI_Info_create(&place);
    MPI_Info_set(place, "host", getenv("SPAWN_HOST") ? getenv("SPAWN_HOST") : "localhost");
    for (int generation = 0; generation < GENERATIONS; generation++) {
        MPI_Comm children;
        MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, place, 0, MPI_COMM_WORLD, &children,
                       MPI_ERRCODES_IGNORE);
        int pids[CHILDREN];
        MPI_Allgather(NULL, 0, MPI_INT, pids, 1, MPI_INT, children);
        greet(children);
        if (generation == 0)
            await_end(pids);
    }
    MPI_Info_free(&place);
}

void be_spawned(MPI_Comm parent)
{
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, NULL, 0, MPI_INT, parent);
    greet(parent);
}

/* Rank 1 is stopped while rank 0 floods it. Rank 0 must still reach rank 2, and nothing is lost. */
void stall(void)
{
    enum {
        FLOOD = 20000
    };
    static MPI_Request sends[FLOOD];
    int *values = numbered(FLOOD, 7), stalled = getpid(), echo = 0;
    MPI_Bcast(&stalled, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INT, values, 1, MPI_INT, MPI_COMM_WORLD);
    free(values);
    values = numbered(FLOOD, rank);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        kill(stalled, SIGSTOP);
        for (int i = 0; i < FLOOD; i++)
            MPI_Isend(&values[i], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &sends[i]);
        MPI_Sendrecv(&stalled, 1, MPI_INT, 2, 0, &echo, 1, MPI_INT, 2, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        kill(stalled, SIGCONT);
        CHECK(echo == stalled);
        MPI_Waitall(FLOOD, sends, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        MPI_Send(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
        for (int i = 0; i < FLOOD; i++)
            MPI_Recv(&values[i], 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(is_numbered(values, FLOOD, 0));
    } else if (rank == 2) {
        MPI_Recv(&echo, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&echo, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    free(values);
}

/* For a launcher that lets the others live. They cannot finalize, since that waits for all. */
void death(void)
{
    int in;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Recv(&in, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&in, 1, MPI_INT, 2, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    CHECK(!MPI_Send(&rank, 1, MPI_INT, 1, 1, MPI_COMM_WORLD));
    if (rank == 2)
        CHECK(class_of(MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)) == MPI_ERR_OTHER);
    CHECK(class_of(MPI_Recv(&in, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)) ==
          MPI_ERR_OTHER);
    CHECK(class_of(MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD)) == MPI_ERR_OTHER);
    CHECK(!MPI_Sendrecv(&rank, 1, MPI_INT, 2 - rank, 0, &in, 1, MPI_INT, 2 - rank, 0,
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    printf("rank %d has outlived rank 1\n", rank);
    _exit(0);
}
