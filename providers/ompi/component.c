/* The component's selection, start and end. */
#include "mtl.h"

#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/mtl/base/base.h>
#include <opal/mca/pmix/base/base.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/argv.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* Above that of every PML and MTL of Open MPI's own, since the user has named this one. */
#define PRIORITY 100
/* All ranks of the job are in MPI_Finalize by the close, so a send that is left is either for
 * another job or never to be received. */
#define DRAIN_MS 5000

struct fabctx_ep *fcx_mtl_ep;
bool fcx_mtl_cuda;

static int finalize(mca_mtl_base_module_t *module)
{
    (void)module;
    struct fabctx_ep *ep = fcx_mtl_ep;
    opal_progress_unregister(fcx_mtl_progress);
    fcx_mtl_ep = NULL;
    int status = fabctx_ep_close(ep, DRAIN_MS);
    return status < 0 ? fcx_mtl_error(status) : OMPI_SUCCESS;
}

static mca_mtl_base_module_t module = {
    .mtl_max_contextid = INT_MAX,
    .mtl_max_tag = INT_MAX,
    .mtl_request_size = sizeof(struct fcx_mtl_request) - sizeof(mca_mtl_request_t),
    /* A receiver must add its senders, so Open MPI may not put that off until the first send. */
    .mtl_flags = MCA_MTL_BASE_FLAG_REQUIRE_WORLD,
    .mtl_add_procs = fcx_mtl_add_procs,
    .mtl_del_procs = fcx_mtl_del_procs,
    .mtl_finalize = finalize,
    .mtl_send = fcx_mtl_send,
    .mtl_isend = fcx_mtl_isend,
    .mtl_irecv = fcx_mtl_irecv,
    .mtl_iprobe = fcx_mtl_iprobe,
    .mtl_imrecv = fcx_mtl_imrecv,
    .mtl_improbe = fcx_mtl_improbe,
    .mtl_cancel = fcx_mtl_cancel,
    .mtl_add_comm = fcx_mtl_add_comm,
    .mtl_del_comm = fcx_mtl_del_comm,
};

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && value[strspn(value, " \t\r\n")];
}

/* The default name, which is PMIx's, would part a job from those that it spawns. Open MPI 4 gives
 * them one random key. In Open MPI 5 they share only the high half of their job ids. */
static void name_job(char *name, size_t size)
{
    const char *key = getenv("OMPI_MCA_orte_precondition_transports");
    if (key)
        snprintf(name, size, "openmpi.%s", key);
    else
        snprintf(name, size, "openmpi.%u", OPAL_PROC_MY_NAME.jobid >> 16);
}

/* Whether other processes of this user may read this one's memory. PSM2 aborts if it tries in vain.
 */
static bool is_readable(void)
{
    FILE *file = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
    bool restricted = file && fgetc(file) != '0';
    if (file)
        fclose(file);
    return !restricted && prctl(PR_GET_DUMPABLE) == 1;
}

/* By default fabctx has PSM2 copy a long local message twice, so that a receiver survives its
 * sender's death. An MPI job ends with that death anyway, and so takes the single copy. */
static int open_with_single_copy(const struct fabctx_ep_opts *opts)
{
    static const char variable[] = "PSM2_KASSIST_MODE";
    if (is_set(variable) || !is_readable())
        return fabctx_ep_open(opts, &fcx_mtl_ep);
    setenv(variable, "cma-get", 1);
    int status = fabctx_ep_open(opts, &fcx_mtl_ep);
    unsetenv(variable);
    return status;
}

static void open_endpoint(bool threads)
{
    char job[128];
    name_job(job, sizeof(job));
    struct fabctx_ep_opts opts = {
        .size = sizeof(opts),
        .features =
            FABCTX_MATCH | (threads ? FABCTX_THREADS : 0) | (fcx_mtl_cuda ? FABCTX_DEVICE : 0),
        .rank = OPAL_PROC_MY_NAME.vpid,
        .job = is_set("FABCTX_JOB") ? NULL : job,
        /* MPI lets a rank compute for any time before it accepts its first message. */
        .connect_timeout_ms = is_set("FABCTX_CONNECT_TIMEOUT_MS") ? 0 : -1,
    };
    if (open_with_single_copy(&opts) ||
        fabctx_ep_on_peer_failure(fcx_mtl_ep, fcx_mtl_peer_failed, NULL))
        fcx_mtl_abort("cannot open an endpoint");
}

static void publish_address(void)
{
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    if (fabctx_ep_address(fcx_mtl_ep, address, &len))
        fcx_mtl_abort("cannot get the endpoint's address");
    int status;
    OPAL_MODEX_SEND(status, FCX_MTL_ALL_HOSTS, &mca_mtl_fabctx_component.mtl_version, address, len);
    if (status)
        ompi_rte_abort(1, "fabctx: cannot publish the endpoint's address: %s",
                       opal_strerror(status));
}

/* Open MPI checks only the version of the MTL interface, which stays while its structs change. */
static void check_version(void)
{
    char running[MPI_MAX_LIBRARY_VERSION_STRING], built[32];
    int len;
    PMPI_Get_library_version(running, &len);
    snprintf(built, sizeof(built), "Open MPI v%d.%d.", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
    if (strncmp(running, built, strlen(built)) != 0)
        ompi_rte_abort(1, "fabctx: the component was built for %sx, and this is %.*s; rebuild it",
                       built, (int)strcspn(running, ","), running);
}

/* A failure ends the job here. If it were returned, Open MPI would choose another transport. */
#if OMPI_MAJOR_VERSION < 5
static mca_mtl_base_module_t *init(bool progress_threads, bool threads)
{
#else
static mca_mtl_base_module_t *init(bool progress_threads, bool threads, bool *takes_gpu_memory)
{
    *takes_gpu_memory = false;
    /* Windows need Open MPI's own transports, which from this release on only the PML "ob1" starts.
     * Without them, only the making of a window fails. */
    (void)mca_bml_base_init(progress_threads, threads);
#endif
    check_version();
    open_endpoint(progress_threads || threads);
    fcx_mtl_init_sends();
    fcx_mtl_init_receives();
    publish_address();
    if (opal_progress_register(fcx_mtl_progress))
        ompi_rte_abort(1, "fabctx: out of memory for the progress function");
    return &module;
}

/* The selection is a list such as "fabctx,psm2", or of those to leave out, such as "^ofi,psm2". */
static bool is_asked_for(void)
{
    char **names = opal_argv_split(ompi_mtl_base_framework.framework_selection, ',');
    bool asked = false;
    for (char **name = names; name && *name && **name != '^'; name++)
        asked |= strcmp(*name, "fabctx") == 0;
    opal_argv_free(names);
    return asked;
}

static int register_parameters(void)
{
    int index = mca_base_component_var_register(
        &mca_mtl_fabctx_component.mtl_version, "cuda",
        "Whether contiguous point-to-point messages may be in CUDA memory", MCA_BASE_VAR_TYPE_BOOL,
        NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_ALL_EQ, &fcx_mtl_cuda);
    return index < 0 ? index : OMPI_SUCCESS;
}

static int query(mca_base_module_t **selected, int *priority)
{
    if (!is_asked_for())
        return OMPI_ERR_NOT_AVAILABLE;
    *selected = (mca_base_module_t *)&module;
    *priority = PRIORITY;
    return OMPI_SUCCESS;
}

__attribute__((visibility("default"))) mca_mtl_base_component_t mca_mtl_fabctx_component = {
    .mtl_version =
        {
            MCA_MTL_BASE_VERSION_2_0_0,
            .mca_component_name = "fabctx",
            MCA_BASE_MAKE_VERSION(component, FABCTX_VERSION_MAJOR, FABCTX_VERSION_MINOR,
                                  FABCTX_VERSION_PATCH),
            .mca_query_component = query,
            .mca_register_component_params = register_parameters,
        },
    .mtl_init = init,
};
