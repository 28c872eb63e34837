/* How each MPI library is started. Naming the transport makes a launch fail without it. */
#include "compare/relay.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define MCA(name, value) "--mca", name, value

/* The ranks pin themselves, and spin like ours. */
#define OPEN_MPI                                                                                   \
    "OPEN_MPI_RUN", "--allow-run-as-root", "-np", "2", "--host", "localhost:2", "--bind-to",       \
        "none", MCA("oob_tcp_if_include", "lo"), MCA("mpi_yield_when_idle", "0"),                  \
        MCA("mpi_param_check", "0")
#define OPEN_MPI_ON_PSM2                                                                           \
    WORDS(OPEN_MPI, MCA("pml", "cm"), MCA("mtl", "ofi"), MCA("btl", "self"),                       \
          MCA("mtl_ofi_provider_include", "psm2"))
#define MPICH "MPICH_RUN", "-np", "2", "-launcher", "fork", "-localhost", "localhost"

/* A `raw` workload gets the environment variables that fabctx sets for the provider. */
#define RELAY(name, raw)                                                                           \
    {                                                                                              \
        name, raw, relay_open, relay_run, NULL, relay_close                                        \
    }

const struct mpi_setup mpi_setups[] = {
    {"Open MPI on psm2", "psm2", "compare-openmpi", OPEN_MPI_ON_PSM2, RELAY("openmpi-ofi", true)},
    {"Open MPI on psm2", "psm2", "compare-openmpi", OPEN_MPI_ON_PSM2,
     RELAY("openmpi-ofi-defaults", false)},
    {"Open MPI shared memory", "shm", "compare-openmpi",
     WORDS(OPEN_MPI, MCA("pml", "ob1"), MCA("btl", "self,vader")), RELAY("openmpi-shm", false)},
    /* NOLOCAL keeps MPICH from using a shared-memory path of its own, if it was built with one. */
    {"MPICH on UCX", "ucx", "compare-mpich", WORDS(MPICH, "-genv", "MPIR_CVAR_NOLOCAL", "1"),
     RELAY("mpich-ucx", false)},
    {"MPICH by default", "ucx", "compare-mpich", WORDS(MPICH), RELAY("mpich", false)},
    {0}};

extern const struct workload probe_workload, endpoint_workload, libfabric_workload;

const struct workload *const workloads[] = {
    &probe_workload,         &endpoint_workload,      &libfabric_workload,
    &mpi_setups[0].workload, &mpi_setups[1].workload, &mpi_setups[2].workload,
    &mpi_setups[3].workload, &mpi_setups[4].workload, NULL};

_Static_assert(FCX_COUNT(workloads) == 3 + FCX_COUNT(mpi_setups), "every setup needs its workload");
