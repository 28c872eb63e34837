/* An MPI rank must be started by its own launcher, so it cannot be a worker. Each worker of an MPI
 * group is therefore a proxy for one rank: it sends the rank its settings and its processor, and
 * then relays tasks and results over a socket. */
#ifndef BENCH_RELAY_H
#define BENCH_RELAY_H

#include "harness/worker.h"

#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The first message to a rank. */
struct rank_setup {
    struct settings settings;
    struct worker_config worker_config;
    cpu_set_t processors;
};

/* Where the proxy for `rank` listens. The name is abstract, and so leaves no file. */
static inline struct sockaddr_un relay_address(const char *job, uint32_t rank)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%.90s-%u", job, rank);
    return address;
}

/* An MPI library, with the settings that put it on one transport. */
struct mpi_setup {
    const char *name;
    const char *provider;       /* fabctx's name for what lies underneath, or is closest to it */
    const char *program;        /* in this program's folder */
    const char *const *command; /* the variable that names the launcher, then its options */
    struct workload workload;
    bool on_fabctx; /* Open MPI on fabctx's component, and so on `provider` */
};

/* It ends with a NULL name. */
extern const struct mpi_setup mpi_setups[];

/* The calls of each setup's workload. */
void relay_open(void);
void relay_run(const struct task *task, struct result *result);
void relay_close(void);

#endif
