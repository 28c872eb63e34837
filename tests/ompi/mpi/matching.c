/* Wildcards, probes and threads. */
#include "cases.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

/* Every rank sends its rank to each of `senders` receivers, which take them from any source. */
static void check_sources(MPI_Comm comm, int senders)
{
    int own, in, seen = 0;
    MPI_Status status;
    MPI_Comm_rank(comm, &own);
    for (int to = 0; to < senders; to++)
        MPI_Send(&own, 1, MPI_INT, to, own + 10, comm);
    for (int i = 0; i < senders; i++) {
        MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        CHECK(status.MPI_SOURCE == in && status.MPI_TAG == in + 10);
        seen |= 1 << in;
    }
    CHECK(seen == (1 << senders) - 1);
}

void wildcards(void)
{
    MPI_Comm reversed, half, across;
    int others;
    check_sources(MPI_COMM_WORLD, ranks);
    check_sources(MPI_COMM_SELF, 1);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    check_sources(reversed, ranks);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &across);
    MPI_Comm_remote_size(across, &others);
    check_sources(across, others);

    /* A collective's own messages must not match a wildcard. */
    MPI_Request receive;
    int in = -1, sum;
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &receive);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Send(&rank, 1, MPI_INT, right, 0, MPI_COMM_WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(in == left && sum == ranks * (ranks - 1) / 2);
    MPI_Comm_free(&across);
    MPI_Comm_free(&half);
    MPI_Comm_free(&reversed);
}

/* Open MPI numbers communicators in order, so these two differ only from bit 16 on. */
void full_width(void)
{
    static MPI_Comm fillers[(1 << 16) - 1];
    MPI_Comm low, high;
    MPI_Status status;
    int *limit, found, in;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &limit, &found);
    CHECK(found && *limit == INT_MAX);
    MPI_Comm_dup(MPI_COMM_WORLD, &low);
    for (size_t i = 0; i < COUNT(fillers) && rank == 0; i++)
        MPI_Comm_dup(MPI_COMM_SELF, &fillers[i]);
    MPI_Comm_dup(MPI_COMM_WORLD, &high);

    MPI_Send(&(int){1}, 1, MPI_INT, right, INT_MAX, low);
    MPI_Send(&(int){2}, 1, MPI_INT, right, INT_MAX >> 1, high);
    MPI_Send(&(int){3}, 1, MPI_INT, right, INT_MAX, high);
    MPI_Recv(&in, 1, MPI_INT, left, INT_MAX, high, &status);
    CHECK(in == 3 && status.MPI_TAG == INT_MAX);
    MPI_Recv(&in, 1, MPI_INT, left, MPI_ANY_TAG, high, &status);
    CHECK(in == 2 && status.MPI_TAG == INT_MAX >> 1);
    MPI_Recv(&in, 1, MPI_INT, left, MPI_ANY_TAG, low, &status);
    CHECK(in == 1);
    for (size_t i = 0; i < COUNT(fillers) && rank == 0; i++)
        MPI_Comm_free(&fillers[i]);
    MPI_Comm_free(&high);
    MPI_Comm_free(&low);
}

static void probe_and_claim(int count)
{
    int *out = numbered(count, rank), *in = numbered(count, -1), found;
    int source = ranks - 1 - left;
    MPI_Comm reversed;
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Isend(out, count, MPI_INT, ranks - 1 - right, 9, reversed, &send);
    do
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &found, &status);
    while (!found);
    CHECK(status.MPI_SOURCE == source && status.MPI_TAG == 9 &&
          count_of(&status, MPI_INT) == count);
    MPI_Improbe(source, 8, reversed, &found, &message, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Mprobe(MPI_ANY_SOURCE, 9, reversed, &message, MPI_STATUS_IGNORE);
    MPI_Iprobe(source, 9, reversed, &found, MPI_STATUS_IGNORE);
    CHECK(!found);

    MPI_Comm_free(&reversed);
    MPI_Mrecv(in, count, MPI_INT, &message, &status);
    CHECK(status.MPI_SOURCE == source && status.MPI_TAG == 9 && message == MPI_MESSAGE_NULL);
    CHECK(is_numbered(in, count, left));
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    free(out);
    free(in);
}

void probes(void)
{
    probe_and_claim(0);
    probe_and_claim(3);
    probe_and_claim(100000);
}

enum {
    THREADS = 4,
    MESSAGES = 200
};

/* The threads take each other's messages, whose tags tell their contents. */
static void *exchange(void *arg)
{
    MPI_Comm comm = *(MPI_Comm *)arg;
    for (int i = 0; i < MESSAGES; i++) {
        int count = i % 20 ? i : 30000, *out = numbered(count, i), *in = numbered(30000, -1);
        MPI_Request send;
        MPI_Message message;
        MPI_Status status;
        MPI_Isend(out, count, MPI_INT, ranks - 1 - right, i, comm, &send);
        if (i % 2) {
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, 30000, MPI_INT, &message, &status);
        } else {
            MPI_Recv(in, 30000, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        }
        CHECK(status.MPI_SOURCE == ranks - 1 - left);
        CHECK(is_numbered(in, count_of(&status, MPI_INT), status.MPI_TAG));
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        free(out);
        free(in);
    }
    return NULL;
}

void threads(void)
{
    pthread_t ids[THREADS];
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&ids[i], NULL, exchange, &reversed));
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
    MPI_Comm_free(&reversed);
}
