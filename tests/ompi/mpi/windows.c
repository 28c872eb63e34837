/* One-sided windows. */
#include "cases.h"

#include <stdlib.h>

/* With osc pt2pt, these are messages, which the target handles in the callbacks of its requests. */
void windows(void)
{
    enum {
        LONG = 100000,
        ADDS = 50
    };
    int *exposed = numbered(LONG, 0), *ones = numbered(LONG, 0), *got = numbered(LONG, -1);
    MPI_Win window;
    for (int i = 0; i < LONG; i++)
        ones[i] = 1;
    MPI_Win_create(exposed, LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    for (int target = 0; target < ranks; target++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Accumulate(ones, LONG, MPI_INT, target, 0, LONG, MPI_INT, MPI_SUM, window);
        for (int i = 0; i < ADDS; i++)
            MPI_Accumulate(ones, 1000, MPI_INT, target, 1000L * i, 1000, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_fence(0, window);
    MPI_Get(got, LONG, MPI_INT, right, 0, LONG, MPI_INT, window);
    MPI_Win_fence(0, window);
    for (int i = 0; i < LONG; i++)
        CHECK(got[i] == i * 1000 + (i < 1000 * ADDS ? 2 : 1) * ranks);
    MPI_Win_free(&window);
    free(exposed);
    free(ones);
    free(got);
}
