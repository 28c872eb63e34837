/* How each MPI library is started. Naming the transport makes a launch fail without it. */
#include "compare/relay.h"

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define MCA(name, value) "--mca", name, value

/* The ranks pin themselves, and spin like ours. */
#define OPEN_MPI_OPTIONS                                                                           \
    "--allow-run-as-root", "-np", "2", "--host", "localhost:2", "--bind-to", "none",               \
        MCA("oob_tcp_if_include", "lo"), MCA("btl_tcp_if_include", "lo"),                          \
        MCA("mpi_yield_when_idle", "0"), MCA("mpi_param_check", "0")
#define OPEN_MPI "OPEN_MPI_RUN", OPEN_MPI_OPTIONS
#define OFI_TRANSPORT(provider)                                                                    \
    WORDS(OPEN_MPI, "-x", "FI_TCP_IFACE=lo", MCA("pml", "cm"), MCA("mtl", "ofi"),                  \
          MCA("btl", "self"), MCA("mtl_ofi_provider_include", provider))
#define OWN_TRANSPORT(btls) WORDS(OPEN_MPI, MCA("pml", "ob1"), MCA("btl", btls))
#define MPICH "MPICH_RUN", "-np", "2", "-launcher", "fork", "-localhost", "localhost"

/* A `raw` workload gets the environment variables that fabctx sets for the provider. */
#define RELAY(name, raw)                                                                           \
    {                                                                                              \
        name, raw, relay_open, relay_run, NULL, relay_close                                        \
    }

#define ON_FABCTX(provider)                                                                        \
    {                                                                                              \
        "Open MPI on fabctx " provider, provider, "compare-openmpi",                               \
            WORDS("FABCTX_MPI_RUN", OPEN_MPI_OPTIONS), RELAY("openmpi-fabctx-" provider, false),   \
            true                                                                                   \
    }

const struct mpi_setup mpi_setups[] = {
    ON_FABCTX("psm2"),
    ON_FABCTX("psm2-native"),
    ON_FABCTX("shm"),
    ON_FABCTX("tcp"),
    ON_FABCTX("ucx"),
    {"Open MPI OFI on psm2", "psm2", "compare-openmpi", OFI_TRANSPORT("psm2"),
     RELAY("openmpi-psm2", true), false},
    {"Open MPI OFI on psm2", "psm2", "compare-openmpi", OFI_TRANSPORT("psm2"),
     RELAY("openmpi-psm2-defaults", false), false},
    {"Open MPI OFI on tcp", "tcp", "compare-openmpi", OFI_TRANSPORT("tcp"),
     RELAY("openmpi-tcp", true), false},
    {"Open MPI OFI on tcp", "tcp", "compare-openmpi", OFI_TRANSPORT("tcp"),
     RELAY("openmpi-tcp-defaults", false), false},
    {"Open MPI shared memory", "shm", "compare-openmpi", OWN_TRANSPORT("self,vader"),
     RELAY("openmpi-shm", false), false},
    {"Open MPI's own tcp", "tcp", "compare-openmpi", OWN_TRANSPORT("self,tcp"),
     RELAY("openmpi-own-tcp", false), false},
    /* NOLOCAL keeps MPICH from using a shared-memory path of its own, if it was built with one. */
    {"MPICH on UCX", "ucx", "compare-mpich", WORDS(MPICH, "-genv", "MPIR_CVAR_NOLOCAL", "1"),
     RELAY("mpich-ucx", false), false},
    {"MPICH by default", "ucx", "compare-mpich", WORDS(MPICH), RELAY("mpich", false), false},
    {0}};

extern const struct workload probe_workload, endpoint_workload, libfabric_workload;

#define SETUP(i) &mpi_setups[i].workload

const struct workload *const workloads[] = {&probe_workload,
                                            &endpoint_workload,
                                            &libfabric_workload,
                                            SETUP(0),
                                            SETUP(1),
                                            SETUP(2),
                                            SETUP(3),
                                            SETUP(4),
                                            SETUP(5),
                                            SETUP(6),
                                            SETUP(7),
                                            SETUP(8),
                                            SETUP(9),
                                            SETUP(10),
                                            SETUP(11),
                                            SETUP(12),
                                            NULL};

_Static_assert(FCX_COUNT(workloads) == 3 + FCX_COUNT(mpi_setups), "every setup needs its workload");
