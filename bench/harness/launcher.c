#include "harness/launcher.h"

#include "harness/paths.h"

#include <fabctx/pmix.h>

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* PMIx waits this much longer than --timeout, so that the coordinator of a stuck worker times out
 * first, and its message is the one that is printed. */
#define PMIX_GRACE_S 10

#define QUOTE(text) #text
#define PMIX_LIBRARY(major) "libfabctx-pmix.so." QUOTE(major)

/* The library is loaded on request, so that this program needs no PMIx to build or to run alone. */
#define PMIX(call) ((__typeof__(fabctx_pmix_##call) *)dlsym(library, "fabctx_pmix_" #call))

struct launcher launcher = {.ranks = 1};
static void *library;
static struct fabctx_pmix *job;

/* Without this, each rank would quietly run a benchmark of its own. */
static void reject_other_launchers(void)
{
    static const char *const variables[] = {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < FCX_COUNT(variables); i++) {
        const char *ranks = getenv(variables[i]);
        if (ranks && strtol(ranks, NULL, 10) > 1)
            fatal("%s is %s, but the launcher offers no PMIx; use Open MPI's mpirun or "
                  "srun --mpi=pmix",
                  variables[i], ranks);
    }
}

static void join_pmix(void)
{
    library = load_beside_library(PMIX_LIBRARY(FABCTX_VERSION_MAJOR));
    if (!library)
        fatal("running under a launcher needs libfabctx-pmix: %s; install PMIx's development "
              "package (libpmix-dev or pmix-devel) and build fabctx again",
              dlerror());
    if (PMIX(join)(((int)settings.timeout_s + PMIX_GRACE_S) * MS_PER_SECOND, &job))
        fatal("%s", PMIX(last_error)());
    launcher.present = true;
    launcher.rank = PMIX(rank)(job);
    launcher.ranks = PMIX(ranks)(job);
}

void launcher_join(void)
{
    if (getenv("PMIX_NAMESPACE"))
        join_pmix();
    else
        reject_other_launchers();

    struct rank_info {
        uint8_t key[sizeof(launcher.run_key)];
        char host[HOST_NAME_MAX + 1];
    } mine = {0}, *all = allocate(launcher.ranks, sizeof(mine));
    if (getrandom(mine.key, sizeof(mine.key), 0) != sizeof(mine.key))
        fatal("cannot get random bytes for the job key");
    gethostname(mine.host, sizeof(mine.host) - 1);
    launcher_allgather(&mine, all, sizeof(mine));
    memcpy(launcher.run_key, all[0].key, sizeof(mine.key));
    for (uint32_t rank = 0; rank < launcher.ranks; rank++)
        launcher.spans_hosts |= strcmp(all[rank].host, mine.host) != 0;
    free(all);
}

void launcher_allgather(const void *mine, void *all, size_t len)
{
    if (!job)
        memmove(all, mine, len);
    else if (PMIX(allgather)(job, mine, all, len))
        fatal("%s", PMIX(last_error)());
}

void launcher_barrier(void)
{
    char nothing = 0;
    launcher_allgather(&nothing, &nothing, 0);
}

void launcher_leave(void)
{
    if (job)
        PMIX(leave)(job);
    job = NULL;
}
