/* ompi_mpi CASE... runs those cases, and rank 0 prints the name of each that has passed. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SECONDS 100

int rank, ranks, left, right;
char *program;

#define CASE(name)                                                                                 \
    {                                                                                              \
        .text = #name, .run = (name)                                                               \
    }

static const struct {
    const char *text;
    void (*run)(void);
} cases[] = {CASE(send_modes),
             CASE(sends_to_self_complete_at_once),
             CASE(synchronous_sends_wait),
             CASE(sends_need_no_later_call),
             CASE(persistent_buffered_sends),
             CASE(datatypes),
             CASE(truncation),
             CASE(cancels),
             CASE(cuda),
             CASE(wildcards),
             CASE(full_width),
             CASE(probes),
             CASE(threads),
             CASE(windows),
             CASE(nested_waits),
             CASE(spawn),
             CASE(stall),
             CASE(death)};

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: rank %d: this does not hold: %s\n", file, line, rank, condition);
    MPI_Abort(MPI_COMM_WORLD, 3);
    abort();
}

int class_of(int error)
{
    int class;
    MPI_Error_class(error, &class);
    return class;
}

int count_of(const MPI_Status *status, MPI_Datatype type)
{
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

int *numbered(int count, int seed)
{
    int *values = malloc(((size_t)count + 1) * sizeof(*values));
    CHECK(values);
    for (int i = 0; i < count; i++)
        values[i] = i * 1000 + seed;
    return values;
}

bool is_numbered(const int *values, int count, int seed)
{
    for (int i = 0; i < count; i++)
        if (values[i] != i * 1000 + seed)
            return false;
    return true;
}

static void run(const char *name)
{
    size_t i = 0;
    while (i < COUNT(cases) && strcmp(cases[i].text, name) != 0)
        i++;
    CHECK(i < COUNT(cases));
    cases[i].run();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%s passed\n", name);
}

int main(int argc, char **argv)
{
    int level = MPI_THREAD_SINGLE, given;
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "threads") == 0)
            level = MPI_THREAD_MULTIPLE;
    if (getenv("UNREADABLE"))
        prctl(PR_SET_DUMPABLE, 0);
    alarm(SECONDS);
    setvbuf(stdout, NULL, _IOLBF, 0);
    program = argv[0];
    MPI_Init_thread(&argc, &argv, level, &given);
    CHECK(given == level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL)
        be_spawned(parent);
    for (int i = 1; i < argc; i++)
        run(argv[i]);
    return MPI_Finalize();
}
