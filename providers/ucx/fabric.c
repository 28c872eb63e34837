/* The plug-in's entry: a UCP context and its settings. */
#include "ucx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_MESSAGE ((size_t)PTRDIFF_MAX)
/* The kernel's fixed inode number for the host's own namespace of process ids. */
/* From UCX 1.19 on, a thread needs no current CUDA context. */
#define FIRST_WITHOUT_CONTEXT 19
#define INITIAL_PID_NAMESPACE 0xEFFFFFFC

/* The user's choice of whether shared memory handles a peer's failure, or NULL. UCX takes it under
 * any of these names. */
static const char *users_error_handling(void)
{
    static const char *const names[] = {"UCX_POSIX_ERROR_HANDLING", "UCX_SYSV_ERROR_HANDLING",
                                        "UCX_MM_ERROR_HANDLING"};
    const char *value = NULL;
    for (size_t i = 0; i < FCX_COUNT(names) && !value; i++)
        value = getenv(names[i]);
    return value;
}

/* If the user has turned that off, asking for error handling would quietly replace shared memory
 * with TCP. */
static bool may_detect_failures(void)
{
    const char *value = users_error_handling();
    return !value || !strcasecmp(value, "y") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "on") || !strcmp(value, "1");
}

static bool in_own_pid_namespace(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != INITIAL_PID_NAMESPACE;
}

/* A value for UCX_TLS, or NULL if all transports may stay. With its CUDA transports UCX waits for
 * the whole GPU even on staged messages, so they stay only for GPUDirect. */
static const char *transports_to_leave_out(uint64_t features)
{
    bool cuda = features & FABCTX_DEVICE && !(features & (FABCTX_RMA | FCX_FEATURE_GPUDIRECT));
    /* sysv reaches into other containers, and then watches whichever process has the peer's id in
     * ours. */
    if (may_detect_failures() && in_own_pid_namespace())
        return cuda ? "^cuda,sysv" : "^sysv";
    return cuda ? "^cuda" : NULL;
}

static void change(const struct fcx_services *services, ucp_config_t *config, const char *name,
                   const char *value)
{
    services->log(FABCTX_LOG_INFO, "setting UCX_%s=%s, in fabctx's own context of UCX", name,
                  value);
    ucp_config_modify(config, name, value);
}

/* Changes only this context, and nothing that the user has set in the environment. */
static void configure(const struct fcx_services *services, ucp_config_t *config, const char *nic,
                      uint64_t features)
{
    if (nic)
        change(services, config, "NET_DEVICES", nic);
    const char *transports = getenv("UCX_TLS") ? NULL : transports_to_leave_out(features);
    if (transports)
        change(services, config, "TLS", transports);
    if (!may_detect_failures())
        return;
    if (!users_error_handling())
        change(services, config, "MM_ERROR_HANDLING", "y");
    /* By default UCX looks for dead peers every 20 s. */
    if (!getenv("UCX_KEEPALIVE_INTERVAL"))
        change(services, config, "KEEPALIVE_INTERVAL", "500ms");
    /* The newer protocols of 1.22 have no software atomics on connections that handle errors. */
    if (features & FABCTX_ATOMIC && !getenv("UCX_PROTO_ENABLE"))
        change(services, config, "PROTO_ENABLE", "n");
}

static uint64_t ucp_features_of(uint64_t features)
{
    return UCP_FEATURE_TAG | (features & FABCTX_RMA ? UCP_FEATURE_RMA | UCP_FEATURE_AM : 0) |
           (features & FABCTX_ATOMIC ? UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 : 0) |
           (features & FABCTX_SLEEP ? UCP_FEATURE_WAKEUP : 0);
}

static int open_context(struct ucx_fabric *fabric, const char *nic, uint64_t features)
{
    ucp_config_t *config;
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = ucp_features_of(features),
        .mt_workers_shared = !!(features & FABCTX_THREADS),
    };
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return fabric->services->fail(-EINVAL,
                                      "UCX refuses one of the UCX_* settings: %s; correct it",
                                      ucs_status_string(status));
    configure(fabric->services, config, nic, features);
    status = ucp_init(&params, config, &fabric->context);
    ucp_config_release(config);
    if (status == UCS_ERR_NO_DEVICE)
        return fabric->services->fail(-ENODEV,
                                      "UCX has no transport left; check UCX_TLS and the NIC");
    if (status != UCS_OK)
        return fcx_ucx_fail(fabric->services, "ucp_init", status);

    ucp_context_attr_t attr = {.field_mask =
                                   UCP_ATTR_FIELD_REQUEST_SIZE | UCP_ATTR_FIELD_MEMORY_TYPES};
    ucp_context_query(fabric->context, &attr);
    fabric->request_size = attr.request_size;
    fabric->detects_failures = may_detect_failures();
    fabric->has_rma = features & FABCTX_RMA;
    pthread_mutex_init(&fabric->mutex, NULL);
    fabric->can_sleep = features & FABCTX_SLEEP;
    fabric->base.device_memory =
        features & FABCTX_DEVICE && attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    fabric->base.waits_for_gpu = fabric->base.device_memory;
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    fabric->base.needs_gpu_context =
        fabric->base.device_memory && major == 1 && minor < FIRST_WITHOUT_CONTEXT;
    return 0;
}

static void describe(struct fcx_fabric *base, const char *nic, uint64_t features)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    /* These features need the top bit, UCX_UNTAGGED. */
    base->tag_bits = features & FABCTX_AM ? 63 : 64;
    base->max_message = MAX_MESSAGE;
    base->has_ports = true;
    base->medium =
        strcmp(nic, "lo") == 0 ? "shared memory and loopback" : "network, or memory within a host";
    snprintf(base->provider, sizeof(base->provider), "ucx");
    snprintf(base->nic, sizeof(base->nic), "%s", nic);
    snprintf(base->version, sizeof(base->version), "UCX %u.%u", major, minor);
    snprintf(base->wire, sizeof(base->wire), "ucx (protocol 1, %u-bit tags%s)", base->tag_bits,
             may_detect_failures() ? "" : ", no error handling");
}

static void close_fabric(struct fcx_fabric *base)
{
    fcx_ucx_mute();
    ucp_cleanup(ucx_fabric_of(base)->context);
    fcx_ucx_unmute();
    pthread_mutex_destroy(&ucx_fabric_of(base)->mutex);
    free(base);
}

static int open_fabric(const struct fcx_services *services, const struct fcx_fabric_config *config,
                       struct fcx_fabric **opened)
{
    static const struct fcx_fabric_ops ops = {.open = fcx_ucx_open_transport,
                                              .mem_register = fcx_ucx_register,
                                              .mem_deregister = fcx_ucx_deregister,
                                              .key_export = fcx_ucx_key_export,
                                              .close = close_fabric};
    const char *users_nics = getenv("UCX_NET_DEVICES");
    char nic[FCX_NAME_MAX];
    snprintf(nic, sizeof(nic), "%s", config->nic ? config->nic : users_nics ? users_nics : "all");
    fcx_ucx_filter_log();
    int status = fcx_ucx_check_fds(services, nic);
    if (!status && config->nic)
        status = fcx_ucx_check_nic(services, nic);
    if (status)
        return status;
    struct ucx_fabric *fabric = calloc(1, sizeof(*fabric));
    if (!fabric)
        return services->fail(-ENOMEM, "out of memory for a domain");
    fabric->base.ops = &ops;
    fabric->services = services;
    describe(&fabric->base, nic, config->features);
    status = open_context(fabric, config->nic ? nic : NULL, config->features);
    if (status)
        free(fabric);
    else
        *opened = &fabric->base;
    return status;
}

static int list(const struct fcx_services *services, const char *provider,
                fabctx_provider_visitor *visit, void *arg)
{
    char names[FCX_NAMES_MAX], *rest = NULL;
    (void)services, (void)provider;
    fcx_ucx_name_nics(names);
    if (!*names)
        snprintf(names, sizeof(names), "lo");
    for (char *nic = strtok_r(names, ", ", &rest); nic; nic = strtok_r(NULL, ", ", &rest)) {
        struct fcx_fabric fabric;
        describe(&fabric, nic, 0);
        visit(arg, &(struct fabctx_provider_info){
                       .name = fabric.provider,
                       .stack = fabric.provider,
                       .nic = fabric.nic,
                       .version = fabric.version,
                       .medium = fabric.medium,
                       .modes = "",
                       .features = FABCTX_AM | FABCTX_RMA | FABCTX_ATOMIC,
                       .tag_mask = UINT64_MAX,
                       .max_message = fabric.max_message,
                   });
    }
    return 0;
}

FCX_PLUGIN_EXPORT const struct fcx_backend fabctx_plugin = {
    .abi = FCX_PLUGIN_ABI, .open = open_fabric, .list = list};
