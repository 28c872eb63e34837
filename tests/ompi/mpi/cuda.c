/* Messages in CUDA memory. */
#include "cases.h"

#include "gpu/gpu.h"

#include <stdlib.h>

static int *on_gpu(enum gpu_kind kind, int count, int seed)
{
    int *values = numbered(count, seed);
    char *buf = gpu_alloc(kind, (size_t)count * sizeof(int)).addr;
    gpu_copy(buf, values, (size_t)count * sizeof(int));
    free(values);
    return (int *)buf;
}

static void check_on_gpu(const int *buf, int count, int seed)
{
    int *values = numbered(count, -1);
    gpu_copy(values, buf, (size_t)count * sizeof(int));
    CHECK(is_numbered(values, count, seed));
    free(values);
}

static void pass_round(enum gpu_kind kind, int count)
{
    int *out = on_gpu(kind, count, rank), *in[3];
    MPI_Request sends[2];
    MPI_Message message;
    MPI_Status status;
    for (size_t i = 0; i < COUNT(in); i++)
        in[i] = on_gpu(kind, count, -1);
    MPI_Sendrecv(out, count, MPI_INT, right, 1, in[0], count, MPI_INT, left, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Issend(out, count, MPI_INT, right, 2, MPI_COMM_WORLD, &sends[0]);
    MPI_Isend(out, count, MPI_INT, rank, 3, MPI_COMM_WORLD, &sends[1]);
    MPI_Mprobe(MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, &message, &status);
    CHECK(status.MPI_SOURCE == left && count_of(&status, MPI_INT) == count);
    MPI_Mrecv(in[1], count, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Recv(in[2], count, MPI_INT, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    for (size_t i = 0; i < COUNT(in); i++)
        check_on_gpu(in[i], count, i < 2 ? left : rank);
}

void cuda(void)
{
    for (enum gpu_kind kind = GPU_PLAIN; kind <= GPU_SEGMENTS; kind++)
        for (int count = 2; count <= 2000000; count *= 100)
            pass_round(kind, count);

    MPI_Datatype gaps;
    int *buf = on_gpu(GPU_PLAIN, 4, 0);
    MPI_Type_vector(2, 1, 2, MPI_INT, &gaps);
    MPI_Type_commit(&gaps);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Send(buf, 1, gaps, right, 4, MPI_COMM_WORLD)) == MPI_ERR_BUFFER);
    CHECK(class_of(MPI_Recv(buf, 1, gaps, left, 4, MPI_COMM_WORLD, MPI_STATUS_IGNORE)) ==
          MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&gaps);
}
