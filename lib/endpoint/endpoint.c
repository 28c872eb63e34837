/* An endpoint's creation and queries, and its share of the waiting and observing calls. */
#include "endpoint/private.h"

#include "core/error.h"
#include "core/observe.h"
#include "core/options.h"
#include "core/wait.h"
#include "memory/domain.h"

#include <fabctx/progress.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static void init_ext(struct fcx_op_ext *core)
{
    struct fcx_ep_ext *ext = (struct fcx_ep_ext *)core;
    ext->base.hooks = NULL;
    ext->base.slot = ext->slot;
    ext->mem = NULL;
    ext->flat_copy = NULL;
    ext->bounce = NULL;
}

static bool may_sleep(struct fcx_dispatcher *d, bool *poll_soon)
{
    struct fabctx_ep *ep = fcx_ep_of(d);
    if (!fcx_list_empty(&ep->failures.failed) || !fcx_list_empty(&ep->failures.removed))
        return false;
    FCX_FOR_EACH_LAYER (layer, ep, may_sleep)
        if (!layer->class->may_sleep(layer, poll_soon))
            return false;
    /* No file descriptor says when a provider has room again. */
    if (fcx_ep_has_backlog(ep) || !fcx_list_empty(&ep->farewells.unsent))
        *poll_soon = true;
    return d->waiters.provider_fd < 0 || ep->base.transport->ops.trywait(ep->base.transport) == 0;
}

static const struct fcx_dispatcher_ops ops = {
    .init_ext = init_ext,
    .progress = fcx_ep_progress,
    .may_sleep = may_sleep,
    .expire = fcx_ep_expire,
    .tick = fcx_ep_tick,
    .stores_arguments = true,
};

/* The sum of what the endpoint's layers declare. */
struct layer_needs {
    size_t op_size, max_inject, least_inject;
    uint8_t channel_version;
};

static struct layer_needs needs_of_layers(const struct fcx_ep_config *config)
{
    struct layer_needs needs = {.max_inject = SIZE_MAX};
    for (const struct fcx_layer_class *const *at = config->layers; *at; at++) {
        const struct fcx_layer_class *class = *at;
        if (!(class->features & config->opts->features))
            continue;
        needs.op_size = class->op_size > needs.op_size ? class->op_size : needs.op_size;
        needs.channel_version |= class->channel_version;
        if (class->least_inject)
            needs.least_inject = class->least_inject;
        if (class->max_inject)
            needs.max_inject = fcx_min(needs.max_inject, class->max_inject);
    }
    return needs;
}

/* Opens the transport and the dispatcher, or neither. */
static int open_base(struct fcx_ep_base *base, struct fabctx_domain *domain,
                     const struct fcx_ep_config *config, const struct layer_needs *needs)
{
    const struct fabctx_ep_opts *opts = config->opts;
    struct fcx_fabric *fabric = domain->fabric;
    base->attrs =
        (struct fcx_ep_attrs){.max_message = fabric->max_message,
                              .features = opts->features,
                              .rank = opts->rank,
                              .job = config->transport.job,
                              .connect_timeout = config->transport.connect_timeout_ms * FCX_MS,
                              .domain = domain,
                              .fabric = fabric};
    if (getentropy(&base->attrs.incarnation, sizeof(base->attrs.incarnation)))
        return fcx_fail(-EIO, "the system gives no random number: %s", strerror(errno));
    base->attrs.incarnation |= 1;
    if (config->transport.listen.any.sa_family && !fabric->has_ports)
        return fcx_fail(-EOPNOTSUPP,
                        "%s has no ports to listen on; use a provider over IP, or give clients the "
                        "name from fabctx_ep_name",
                        fabric->provider);
    fcx_peers_init(&base->peers);
    if (opts->features & FCX_RANKED_FEATURES)
        fcx_peers_want_index(&base->peers, FCX_BY_RANK);
    if (needs->channel_version)
        fcx_peers_want_index(&base->peers, FCX_BY_INCARNATION);
    int status = fabric->ops->open(fabric, &config->transport, &base->transport);
    if (status)
        return status;
    status =
        fcx_tag_layout_init(&base->attrs.tags, fabric, base->transport, opts->features, opts->rank);
    struct fcx_dispatcher_config core = {
        .ops = &ops,
        .ext_size = sizeof(struct fcx_ep_ext) + needs->op_size,
        .needs = (opts->features & FABCTX_THREADS ? FCX_NEEDS_LOCK : 0) |
                 (fabric->local_mr || opts->features & FABCTX_DEVICE ? FCX_NEEDS_MR : 0) |
                 (base->attrs.tags.envelope_mask ? FCX_NEEDS_ENVELOPE : 0) |
                 (opts->features & FABCTX_MATCH ? FCX_NEEDS_MATCHER : 0),
        .provider_fd = base->transport->ops.trywait ? base->transport->fd : -1,
        .trace_path = opts->trace_path,
        .trace_events = opts->trace_events,
    };
    if (!status)
        status = fcx_dispatcher_init(&base->core, &core);
    if (status)
        base->transport->ops.close(base->transport);
    return status;
}

static void init_parts(struct fabctx_ep *ep, const struct fcx_ep_config *config,
                       const struct layer_needs *needs)
{
    const struct fcx_transport *transport = ep->base.transport;
    const struct fcx_fabric *fabric = ep->base.attrs.fabric;
    size_t max_inject = transport->max_inject ? transport->max_inject : FCX_COPIED_INJECT_MAX;
    if (max_inject < needs->least_inject)
        max_inject = needs->least_inject;
    ep->base.attrs.socket_hash = fcx_host_port_hash(&transport->listening);
    ep->settings = (struct fcx_ep_settings){
        .host = fcx_host_id(),
        .token = fcx_token_create(ep->base.attrs.domain->id),
        .local_setting = transport->local_setting,
        .max_arrival = fabric->max_arrival ? fabric->max_arrival : fabric->max_message,
        .max_inject = fcx_min(max_inject, needs->max_inject),
        .max_sends = transport->max_sends,
        .waits_for_busy_peers = !config->opts->connect_timeout_ms,
        .channel_version = needs->channel_version,
        .lost_tag_bits = transport->lost_tag_bits,
        .tag_width_advice = transport->advice.tag_width,
    };
    fcx_host_port_format(&transport->listening, ep->settings.listening);
    ep->last_alias = (uint32_t)ep->base.attrs.incarnation;
    ep->backlog.max_receives = transport->max_receives;
    fcx_list_init(&ep->backlog.peers);
    fcx_list_init(&ep->backlog.receives);
    fcx_list_init(&ep->failures.failed);
    fcx_list_init(&ep->failures.removed);
    fcx_list_init(&ep->farewells.unsent);
    fcx_list_init(&ep->farewells.sent);
    fcx_ep_init_injections(ep);
    fcx_ep_init_completions(ep);
    fcx_ep_init_fast_paths(ep);
}

int fcx_ep_create(struct fabctx_domain *domain, const struct fcx_ep_config *config,
                  struct fabctx_ep **created)
{
    struct layer_needs needs = needs_of_layers(config);
    struct fabctx_ep *ep = calloc(1, sizeof(*ep));
    int status = ep ? open_base(&ep->base, domain, config, &needs) : fcx_fail_memory("an endpoint");
    if (status) {
        free(ep);
        return status;
    }
    fcx_domain_retain(domain);
    init_parts(ep, config, &needs);
    for (const struct fcx_layer_class *const *at = config->layers; *at && !status; at++)
        if ((*at)->features & config->opts->features)
            status = (*at)->create(ep, config->opts);
    if (!status) {
        *created = ep;
        return 0;
    }
    /* The close may overwrite the error text. */
    char cause[FCX_ERROR_MAX];
    snprintf(cause, sizeof(cause), "%s", fabctx_last_error());
    fabctx_ep_close(ep, 0);
    return fcx_fail(status, "%s", cause);
}

void fcx_ep_add_layer(struct fabctx_ep *ep, struct fcx_layer *layer,
                      const struct fcx_layer_class *class)
{
    FCX_ASSERT(class->slot < FCX_LAYER_SLOTS && !ep->base.layers[class->slot]);
    *layer = (struct fcx_layer){.class = class, .next = ep->settings.layers};
    ep->settings.layers = ep->base.layers[class->slot] = layer;
    if (class->interceptor)
        ep->settings.interceptor = layer;
    fcx_ep_update_fast_paths(ep);
}

int fcx_ep_require(const struct fabctx_ep *ep, const char *call, uint64_t feature)
{
    if (!ep)
        return fcx_fail_null(call, "the endpoint");
    if (ep->base.attrs.features & feature)
        return 0;
    return fcx_fail(-EOPNOTSUPP, "%s needs %s; add it to the features at open", call,
                    fcx_feature_name(feature));
}

int fabctx_ep_query(struct fabctx_ep *ep, struct fabctx_ep_info *info)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    struct fabctx_ep_info ours = {
        .provider = ep->base.attrs.fabric->provider,
        .nic = ep->base.attrs.fabric->nic,
        .tag_mask = ep->base.attrs.tags.user_mask,
        .max_message = ep->settings.max_arrival,
        .max_inject = ep->settings.max_inject,
        .features = ep->base.attrs.features,
        .rank = ep->base.attrs.rank,
        .wildcards = !ep->base.attrs.tags.forbidden_ignore,
        .version = ep->base.attrs.fabric->version,
        .medium = ep->base.attrs.fabric->medium,
        .skipped = ep->base.attrs.fabric->skipped,
        .max_receives = ep->backlog.max_receives,
        .max_sends = ep->settings.max_sends,
        .listen = ep->settings.listening,
    };
    FCX_FOR_EACH_LAYER (layer, ep, query)
        layer->class->query(layer, &ours);
    return fcx_options_write("fabctx_ep_info", info, &ours, sizeof(ours));
}

struct fabctx_domain *fabctx_ep_domain(struct fabctx_ep *ep)
{
    if (!ep)
        (void)fcx_fail_null(__func__, "the endpoint");
    return ep ? ep->base.attrs.domain : NULL;
}

static struct fcx_dispatcher *core_of(struct fabctx_ep *ep)
{
    return ep ? &ep->base.core : NULL;
}

int fabctx_wait(struct fabctx_ep *ep, int timeout_ms)
{
    return fcx_wait(core_of(ep), __func__, timeout_ms);
}

void fabctx_wake(struct fabctx_ep *ep)
{
    fcx_wake(core_of(ep));
}

int fabctx_ep_fd(struct fabctx_ep *ep)
{
    return fcx_wait_fd(core_of(ep), __func__);
}

int fabctx_ep_trywait(struct fabctx_ep *ep, int *sleep_at_most_ms)
{
    return fcx_trywait(core_of(ep), __func__, sleep_at_most_ms);
}

void fabctx_ep_dump(struct fabctx_ep *ep, FILE *out)
{
    if (!ep || !out)
        return;
    fcx_lock(&ep->base.core);
    if (ep->base.attrs.rank == FABCTX_RANK_NONE)
        fprintf(out, "fabctx endpoint of no rank");
    else
        fprintf(out, "fabctx endpoint of rank %" PRIu32, ep->base.attrs.rank);
    fprintf(out, " on %s, NIC %s", ep->base.attrs.fabric->provider, ep->base.attrs.fabric->nic);
    if (*ep->base.attrs.fabric->skipped)
        fprintf(out, ", since %s", ep->base.attrs.fabric->skipped);
    fcx_dump_records(&ep->base.core, out);
    fcx_unlock(&ep->base.core);
}

int fabctx_ep_counters(struct fabctx_ep *ep, struct fabctx_counters *counters)
{
    return fcx_read_counters(core_of(ep), __func__, counters);
}

int fabctx_ep_watchdog(struct fabctx_ep *ep, int stall_ms, fabctx_watchdog *callback, void *arg)
{
    return fcx_set_watchdog(core_of(ep), __func__, stall_ms, callback, arg);
}

int fabctx_ep_write_trace(struct fabctx_ep *ep, FILE *out)
{
    return fcx_write_trace(core_of(ep), __func__, out);
}
