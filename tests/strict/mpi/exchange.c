/* Takes Open MPI's OFI transport through sends, synchronous sends, probes, claims and a cancel. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum {
    LARGEST = 1 << 20
};

static char out[LARGEST], in[LARGEST];

static void expect(int holds)
{
    if (!holds)
        MPI_Abort(MPI_COMM_WORLD, 1);
}

static void exchange(int rank, int size)
{
    int peer = rank ^ 1;
    MPI_Request send;
    MPI_Message message;

    memset(out, 'a' + rank, (size_t)size);
    MPI_Issend(out, size, MPI_CHAR, peer, 1, MPI_COMM_WORLD, &send);
    MPI_Recv(in, size, MPI_CHAR, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    expect(in[size - 1] == 'a' + peer);

    /* Claiming a large message hangs on rxm 1.22, with or without the checker. */
    if (size > 4096)
        return;
    in[size - 1] = 0;
    MPI_Isend(out, size, MPI_CHAR, peer, 2, MPI_COMM_WORLD, &send);
    MPI_Probe(peer, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(peer, 2, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, size, MPI_CHAR, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    expect(in[size - 1] == 'a' + peer);
}

int main(int argc, char **argv)
{
    MPI_Request unmatched;
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int size = 1; size <= LARGEST; size *= 16)
        exchange(rank, size);
    MPI_Irecv(in, 1, MPI_CHAR, rank ^ 1, 3, MPI_COMM_WORLD, &unmatched);
    MPI_Cancel(&unmatched);
    MPI_Wait(&unmatched, MPI_STATUS_IGNORE);
    printf("rank %d is done\n", rank);
    return MPI_Finalize();
}
