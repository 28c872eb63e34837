/* The cases of an ordinary MPI program, which knows nothing of fabctx. Each needs three ranks or
 * more, and ends the job if a check fails. */
#ifndef TESTS_MPI_CASES_H
#define TESTS_MPI_CASES_H

#include <mpi.h>

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* In MPI_COMM_WORLD. The neighbours are those in a ring. */
extern int rank, ranks, left, right;
extern char *program;

_Noreturn void fail(const char *file, int line, const char *condition);
int class_of(int error);
int count_of(const MPI_Status *status, MPI_Datatype type);

/* Memory for `count` integers, whose values depend on `seed`. */
int *numbered(int count, int seed);
bool is_numbered(const int *values, int count, int seed);

void send_modes(void);
void sends_to_self_complete_at_once(void);
void synchronous_sends_wait(void);
void sends_need_no_later_call(void);
void persistent_buffered_sends(void);
void datatypes(void);
void truncation(void);
void cancels(void);
void cuda(void);

void wildcards(void);
void full_width(void);
void probes(void);
void threads(void);
void windows(void);
void nested_waits(void);

void spawn(void);
void be_spawned(MPI_Comm parent);
void stall(void);
void death(void);

#endif
