#include "open/report.h"

#include "core/log.h"
#include "core/options.h"
#include "endpoint/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void fcx_report_environment(void)
{
    fcx_log_variables("FABCTX_");
    for (const struct fcx_backend_entry *entry = fcx_backends; entry->provider; entry++)
        for (const char *const *prefix = entry->variable_prefixes; prefix && *prefix; prefix++)
            fcx_log_variables(*prefix);
}

/* Where a setting came from, in the order of fcx_setting_text. */
static const char *origin(const struct fabctx_ep_opts *opts, const char *given,
                          const char *variable, const char *otherwise)
{
    if (opts->domain)
        return "the shared domain";
    return fcx_is_set(given, NULL)      ? "the options"
           : fcx_is_set(NULL, variable) ? variable
                                        : otherwise;
}

static const char *job_origin(const struct fcx_ep_config *config)
{
    if (fcx_is_set(config->opts->job, NULL))
        return "job name from the options";
    if (fcx_is_set(NULL, "FABCTX_JOB"))
        return "job name from FABCTX_JOB";
    return config->transport.job ? "job name from the launcher" : "no job name";
}

static void name_features(uint64_t features, char *text, size_t size)
{
    snprintf(text, size, "%s", features ? "" : "none");
    for (; features; features &= features - 1) {
        size_t used = strlen(text);
        snprintf(text + used, size - used, "%s%s", used ? " " : "", fcx_feature_name(features));
    }
}

void fcx_report_open(struct fabctx_ep *ep, const struct fcx_ep_config *config)
{
    const struct fabctx_ep_opts *opts = config->opts;
    struct fabctx_ep_info info = {.size = sizeof(info)};
    char features[256], rank[16] = "none", timeout[32] = "none";
    if (!fcx_logs(FABCTX_LOG_INFO) || fabctx_ep_query(ep, &info))
        return;
    name_features(info.features, features, sizeof(features));
    if (info.rank != FABCTX_RANK_NONE)
        snprintf(rank, sizeof(rank), "%" PRIu32, info.rank);
    if (config->transport.connect_timeout_ms >= 0)
        snprintf(timeout, sizeof(timeout), "%" PRId64 " ms", config->transport.connect_timeout_ms);

    fcx_ep_log(ep, FABCTX_LOG_INFO, "provider %s of %s, chosen by %s", info.provider, info.version,
               origin(opts, opts->provider, "FABCTX_PROVIDER",
                      "default, as the first for this host's adapters that opens"));
    fcx_ep_log(ep, FABCTX_LOG_INFO, "NIC %s, chosen by %s; the medium is %s", info.nic,
               origin(opts, opts->nic, "FABCTX_NIC", "the provider"), info.medium);
    fcx_ep_log(ep, FABCTX_LOG_INFO, "fabctx %s; features %s; rank %s; %s; connect time-out %s",
               fabctx_version(), features, rank, job_origin(config), timeout);
    if (*info.listen)
        fcx_ep_log(ep, FABCTX_LOG_INFO, "listening at %s", info.listen);
}
