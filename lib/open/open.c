/* fabctx_ep_open: reads the settings, and puts back end, domain, endpoint and layers together. */
#include "channel/layer.h"
#include "core/blob.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options.h"
#include "endpoint/endpoint.h"
#include "endpoint/host_port.h"
#include "endpoint/peers.h"
#include "match/layer.h"
#include "memory/domain.h"
#include "open/backends.h"
#include "open/report.h"
#include "rma/layer.h"
#include "staging/layer.h"

#include <fabctx/device.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ALL_FEATURES (((uint64_t)FABCTX_MATCH << 1) - 1)
#define DEFAULT_CONNECT_TIMEOUT_MS 60000
/* The features that shape a provider's domain, which a later endpoint cannot add. */
#define DOMAIN_FEATURES (ALL_FEATURES & ~(uint64_t)FABCTX_SLEEP)

static const struct fcx_layer_class *const layers[] = {&fcx_rma_class, &fcx_channel_class,
                                                       &fcx_match_class, &fcx_staging_class, NULL};

/* The variable leaves alone an endpoint that could not have the feature. */
static int read_matching(struct fabctx_ep_opts *opts)
{
    char text[32];
    int status = fcx_setting_text(NULL, "FABCTX_MATCHING", text, sizeof(text));
    if (status || !*text || strcasecmp(text, "provider") == 0)
        return status;
    if (strcasecmp(text, "fabctx") != 0)
        return fcx_fail(-EINVAL, "FABCTX_MATCHING is \"%s\"; use fabctx or provider", text);
    if (!opts->domain || opts->domain->features & FABCTX_MATCH)
        opts->features |= FABCTX_MATCH;
    return 0;
}

/* With FABCTX_MATCH a back end carries packs, and its tags need no room for a sender. */
static uint64_t features_for_backend(uint64_t features)
{
    return features & FABCTX_MATCH ? (features & ~(uint64_t)FABCTX_SOURCE) | FABCTX_AM : features;
}

/* FABCTX_DEVICE only implies FABCTX_MATCH, so endpoints without either may share its domain. */
static uint64_t features_for_fabric(const struct fabctx_ep_opts *opts)
{
    if (!(opts->features & FABCTX_DEVICE))
        return features_for_backend(opts->features);
    return (opts->features & ~(uint64_t)FABCTX_MATCH) | FABCTX_AM |
           (opts->device_path == FABCTX_PATH_DIRECT ? FCX_FEATURE_GPUDIRECT : 0);
}

static int check_features(struct fabctx_ep_opts *opts)
{
    if (opts->features & ~ALL_FEATURES)
        return fcx_fail(-EINVAL,
                        "features 0x%" PRIx64 " are unknown to fabctx %s; use the FABCTX_* flags",
                        opts->features & ~ALL_FEATURES, fabctx_version());
    if ((opts->features & (FABCTX_DEVICE | FABCTX_MATCH)) == FABCTX_DEVICE) {
        int status = fcx_match_lift_default_limits(opts);
        if (status)
            return status;
        opts->features |= FABCTX_MATCH;
    }
    if (opts->features & FABCTX_ATOMIC)
        opts->features |= FABCTX_RMA;
    /* With no rank, a sender is known by an alias, which comes through the channel. */
    if (opts->rank == FABCTX_RANK_NONE && (opts->features & FCX_RANKED_FEATURES) == FABCTX_SOURCE)
        opts->features |= FABCTX_AM;
    if (opts->features & FCX_RANKED_FEATURES && opts->rank >= FABCTX_RANK_LIMIT &&
        opts->rank != FABCTX_RANK_NONE)
        return fcx_fail(-EINVAL,
                        "the rank is %" PRIu32 "; ranks must be below %u, or FABCTX_RANK_NONE",
                        opts->rank, FABCTX_RANK_LIMIT);
    return opts->features & FABCTX_DEVICE ? fcx_staging_resolve_options(opts) : 0;
}

static int read_job(const char *given, uint64_t *job)
{
    char name[1024];
    const char *slurm_job = getenv("SLURM_JOB_ID");
    int status = fcx_setting_text(given, "FABCTX_JOB", name, sizeof(name));
    if (!status && !*name)
        status = fcx_setting_text(NULL, "PMIX_NAMESPACE", name, sizeof(name));
    if (status)
        return status;
    /* The step's id is left out, so that a batch script and the steps that it starts can meet. */
    if (!*name && slurm_job)
        snprintf(name, sizeof(name), "slurm.%s", slurm_job);
    *job = *name ? fcx_hash(name, strlen(name)) | 1 : 0;
    return 0;
}

static int read_listen(const char *given, union fcx_socket_address *listen)
{
    char text[FCX_HOST_PORT_MAX];
    struct fcx_host_addresses found;
    int status = fcx_setting_text(given, NULL, text, sizeof(text));
    if (!status && !*text)
        return 0;
    if (!status)
        status = fcx_host_port_resolve(text, &found);
    if (status)
        return fcx_fail(status, "cannot listen: %s", fabctx_last_error());
    *listen = found.list[0];
    return 0;
}

static int read_config(const struct fabctx_ep_opts *opts, struct fcx_ep_config *config)
{
    *config = (struct fcx_ep_config){
        .transport = {.features = features_for_backend(opts->features),
                      .connect_timeout_ms = opts->connect_timeout_ms},
        .opts = opts,
        .layers = layers,
    };
    int64_t *timeout = &config->transport.connect_timeout_ms;
    int status = *timeout ? 0 : fcx_setting_integer("FABCTX_CONNECT_TIMEOUT_MS", timeout);
    if (!*timeout)
        *timeout = DEFAULT_CONNECT_TIMEOUT_MS;
    else if (*timeout < 0 || *timeout > INT32_MAX)
        *timeout = -1;
    if (!status)
        status = read_listen(opts->listen, &config->transport.listen);
    return status ? status : read_job(opts->job, &config->transport.job);
}

static int share_domain(const struct fabctx_ep_opts *opts, struct fabctx_domain *domain)
{
    const struct fcx_fabric *fabric = domain->fabric;
    char provider[FCX_NAME_MAX], nic[FCX_NAME_MAX];
    int status = fcx_provider_name(opts->provider, NULL, provider);
    if (!status)
        status = fcx_setting_text(opts->nic, NULL, nic, sizeof(nic));
    if (status)
        return status;
    uint64_t lacking = opts->features & DOMAIN_FEATURES & ~domain->features;
    if (!domain->id)
        return fcx_fail(-EINVAL,
                        "an adopted domain only registers memory; share one from fabctx_ep_domain");
    if (*provider && strcmp(provider, fabric->provider) != 0 &&
        !(fabric->ops->has_alias && fabric->ops->has_alias(fabric, provider)))
        return fcx_fail(-EINVAL, "the domain to share is on %s, not %s; leave `provider` NULL",
                        fabric->provider, provider);
    if (*nic && strcasecmp(nic, fabric->nic) != 0 &&
        !(strcasecmp(nic, "lo") == 0 && fabric->host_only))
        return fcx_fail(-EINVAL, "the domain to share is on the NIC %s, not %s; leave `nic` NULL",
                        fabric->nic, nic);
    if (lacking)
        return fcx_fail(
            -EOPNOTSUPP,
            "the domain to share was opened without %s; add it to its first endpoint too",
            fcx_feature_name(lacking));
    if (domain->features & ~opts->features & FABCTX_MATCH && !(domain->features & FABCTX_DEVICE))
        return fcx_fail(
            -EOPNOTSUPP,
            "the domain to share was opened with FABCTX_MATCH; add it to this endpoint too");
    if (fabric->mr_on_endpoint)
        return fcx_fail(-EOPNOTSUPP,
                        "%s binds registrations to one endpoint, so a domain cannot be "
                        "shared; leave `domain` NULL",
                        fabric->provider);
    fcx_domain_retain(domain);
    return 0;
}

struct opening {
    const struct fabctx_ep_opts *opts;
    struct fcx_ep_config *config;
    const struct fcx_device *device;
    struct fabctx_ep **opened;
};

/* Takes over the caller's reference to the domain. */
static int open_on_domain(const struct opening *opening, struct fabctx_domain *domain)
{
    int status = fcx_ep_create(domain, opening->config, opening->opened);
    fcx_domain_drop(domain);
    if (!status)
        fcx_report_open(*opening->opened, opening->config);
    return status;
}

static int open_on_fabric(void *arg, struct fcx_fabric *fabric)
{
    const struct opening *opening = arg;
    struct fabctx_domain *domain;
    int status = fcx_domain_create(fabric, opening->opts->features, false, &domain);
    if (status)
        return status;
    if (opening->device)
        fcx_domain_use_device(domain, opening->device);
    return open_on_domain(opening, domain);
}

static int open_with_new_domain(struct opening *opening)
{
    const struct fabctx_ep_opts *opts = opening->opts;
    char provider[FCX_NAME_MAX], nic[FCX_NAME_MAX];
    int status = fcx_provider_name(opts->provider, "FABCTX_PROVIDER", provider);
    if (!status)
        status = fcx_setting_text(opts->nic, "FABCTX_NIC", nic, sizeof(nic));
    if (!status && opts->features & FABCTX_DEVICE)
        status = fcx_device_open(fcx_describe, &opening->device);
    if (status)
        return status;
    struct fcx_fabric_config config = {
        .provider = *provider ? provider : NULL,
        .nic = *nic ? nic : NULL,
        .features = features_for_fabric(opts),
        .job = opening->config->transport.job,
        .listen = opening->config->transport.listen,
    };
    return fcx_open_fabric(&config, open_on_fabric, opening);
}

static int open_endpoint(const struct fabctx_ep_opts *given, struct fabctx_ep **opened)
{
    struct fabctx_ep_opts opts;
    struct fcx_ep_config config;
    int status = fcx_options_read("fabctx_ep_opts", &opts, sizeof(opts), given);
    if (!status)
        status = read_matching(&opts);
    if (!status)
        status = check_features(&opts);
    if (!status)
        status = read_config(&opts, &config);
    if (status)
        return status;

    struct opening opening = {.opts = &opts, .config = &config, .opened = opened};
    if (!opts.domain)
        return open_with_new_domain(&opening);
    status = share_domain(&opts, opts.domain);
    return status ? status : open_on_domain(&opening, opts.domain);
}

int fabctx_ep_open(const struct fabctx_ep_opts *opts, struct fabctx_ep **opened)
{
    if (!opened)
        return fcx_fail_null(__func__, "the result");
    *opened = NULL;
    int status = fcx_log_read_level();
    if (!status) {
        fcx_report_environment();
        status = open_endpoint(opts, opened);
    }
    if (status)
        fcx_log(FABCTX_LOG_ERROR, "cannot open an endpoint: %s", fabctx_last_error());
    return status;
}
