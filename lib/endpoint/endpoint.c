/* An endpoint's creation and queries, and its share of the waiting and observing calls. */
#include "endpoint/endpoint.h"

#include "core/error.h"
#include "core/observe.h"
#include "core/options.h"
#include "core/wait.h"
#include "endpoint/inject.h"
#include "endpoint/process.h"
#include "memory/domain.h"

#include <fabctx/progress.h>

#include <inttypes.h>
#include <stdlib.h>

#define GUARANTEED_TAG_BITS 32

static void adopt_side(struct fcx_side *core)
{
    struct fcx_ep_side *side = (struct fcx_ep_side *)core;
    side->mem = NULL;
    side->packed = NULL;
    side->bounce = NULL;
    side->escort = NULL;
}

static bool may_sleep(struct fcx_dispatcher *d, bool *nap)
{
    struct fabctx_ep *ep = fcx_ep_of(d);
    if (!fcx_list_empty(&ep->failures) || !fcx_list_empty(&ep->removals))
        return false;
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        if (layer->ops->may_sleep && !layer->ops->may_sleep(layer, nap))
            return false;
    /* No descriptor says when a provider has room again. */
    if (!fcx_list_empty(&ep->blocked_peers) || !fcx_list_empty(&ep->recv_backlog))
        *nap = true;
    return ep->transport->fd < 0 || ep->transport->ops.trywait(ep->transport) == 0;
}

static const struct fcx_driver driver = {
    .side_size = sizeof(struct fcx_ep_side),
    .adopt_side = adopt_side,
    .progress = fcx_ep_progress,
    .may_sleep = may_sleep,
    .expire = fcx_ep_expire,
    .tick = fcx_ep_tick,
    .knows_arguments = true,
};

static int lay_out_tags(struct fabctx_ep *ep)
{
    unsigned bits = ep->fabric->tag_bits - ep->transport->lost_tag_bits;
    unsigned reserved = ep->features & FCX_ENVELOPE_FEATURES ? FCX_ENVELOPE_BITS : 0;
    /* Lost bits come out of the rank, so that tags stay as other processes have them. A transfer's
     * mark is the top bit, though, and must move down with all below it. */
    if (reserved && !(ep->features & FABCTX_DEVICE))
        reserved -= ep->transport->lost_tag_bits;
    ep->rank_limit = reserved && reserved < FCX_ENVELOPE_BITS ? 1u << reserved : FABCTX_RANK_LIMIT;
    if (reserved && ep->rank >= ep->rank_limit)
        return fcx_fail(-EINVAL,
                        "the rank is %" PRIu32 ", and %s has tags of only %u bits in this process, "
                        "so ranks must be below %" PRIu32,
                        ep->rank, ep->fabric->provider, bits, ep->rank_limit);
    if (bits < GUARANTEED_TAG_BITS + reserved)
        return fcx_fail(-EOPNOTSUPP, "%s has tags of %u bits, and these features need %u%s",
                        ep->fabric->provider, bits, GUARANTEED_TAG_BITS + reserved,
                        reserved ? "; do without FABCTX_SOURCE and FABCTX_DEVICE" : "");
    ep->tag_mask = UINT64_MAX >> (64 - (bits - reserved));
    if (reserved) {
        ep->envelope_shift = bits - reserved;
        ep->envelope = (uint64_t)ep->rank << ep->envelope_shift;
        ep->envelope_mask = (UINT64_MAX >> (64 - bits)) & ~ep->tag_mask;
    }
    return 0;
}

static int start(struct fabctx_ep *ep, const struct fcx_ep_config *config)
{
    int status = ep->fabric->ops->open(ep->fabric, &config->transport, &ep->transport);
    if (status)
        return status;
    status = lay_out_tags(ep);
    if (!status)
        status = fcx_dispatcher_init(&ep->core, &(struct fcx_dispatcher_config){
                                                    .driver = &driver,
                                                    .threads = ep->features & FABCTX_THREADS,
                                                    .provider_fd = ep->transport->fd,
                                                    .trace_path = config->trace_path,
                                                    .trace_events = config->trace_events,
                                                });
    if (status)
        ep->transport->ops.close(ep->transport);
    return status;
}

int fcx_ep_create(struct fabctx_domain *domain, const struct fcx_ep_config *config,
                  struct fabctx_ep **created)
{
    struct fabctx_ep *ep = calloc(1, sizeof(*ep));
    if (!ep)
        return fcx_fail_memory("an endpoint");
    ep->domain = domain;
    ep->fabric = domain->fabric;
    ep->features = config->transport.features;
    ep->job = config->transport.job;
    ep->rank = config->rank;
    ep->local_setting = config->local_setting;
    int status = start(ep, config);
    if (status) {
        free(ep);
        return status;
    }

    fcx_domain_retain(domain);
    ep->host = fcx_host_id();
    ep->token = fcx_token_create(domain->id);
    ep->waits_for_busy_peers = config->waits_for_busy_peers;
    ep->connect_timeout = config->transport.connect_timeout_ms * FCX_MS;
    ep->max_message = ep->fabric->max_message;
    ep->max_arrival = ep->fabric->max_arrival ? ep->fabric->max_arrival : ep->max_message;
    ep->max_hot_send = ep->max_arrival;
    ep->max_inject = ep->transport->max_inject ? ep->transport->max_inject : FCX_COPIED_INJECT_MAX;
    ep->max_receives = ep->transport->max_receives;
    if (ep->features & FABCTX_DEVICE && ep->max_receives > FCX_URGENT_ROOM)
        ep->max_receives -= FCX_URGENT_ROOM;
    ep->max_sends = ep->transport->max_sends;
    ep->forbidden_ignore = ep->transport->no_wildcards ? ep->tag_mask : 0;
    ep->hot_directed = ep->features & FABCTX_SOURCE && !ep->transport->no_wildcards;
    ep->sent = (struct fabctx_event){.valid = FABCTX_EV_LEN, .source = FABCTX_PEER_ANY};
    ep->received =
        (struct fabctx_event){.valid = FABCTX_EV_LEN | FABCTX_EV_TAG, .source = FABCTX_PEER_ANY};
    ep->send = fcx_ep_send_carefully;
    ep->recv = fcx_ep_recv_carefully;
    ep->gate = FCX_GATE_SHUT;
    ep->has_extras = ep->core.threads || ep->envelope_mask || ep->core.trace;
    ep->direct_ep = ep->transport->inline_calls.ep;
    ep->direct_cq = ep->transport->inline_calls.cq;
    ep->inject_limit = ep->transport->inline_calls.inject_limit;
    ep->pieces[1] = ep->transport->inline_calls.spill;
    fcx_peers_init(&ep->peers, ep->features & FCX_RANKED_FEATURES);
    fcx_list_init(&ep->blocked_peers);
    fcx_list_init(&ep->recv_backlog);
    fcx_list_init(&ep->failures);
    fcx_list_init(&ep->removals);
    fcx_pool_init(&ep->injections, sizeof(struct fcx_injection) + ep->max_inject);
    fcx_ep_review(ep);
    *created = ep;
    return 0;
}

void fcx_ep_add_layer(struct fabctx_ep *ep, struct fcx_layer *layer)
{
    layer->next = ep->layers;
    ep->layers = layer;
    if (layer->ops->divert)
        ep->diverter = layer;
    fcx_ep_review(ep);
}

void fcx_ep_review(struct fabctx_ep *ep)
{
    ep->has_errands = !fcx_list_empty(&ep->recv_backlog) || !fcx_list_empty(&ep->blocked_peers) ||
                      !fcx_list_empty(&ep->failures) || !fcx_list_empty(&ep->removals);
    for (struct fcx_layer *layer = ep->layers; layer; layer = layer->next)
        ep->has_errands |= layer->ops->progress != NULL;
    /* Other threads pick a path without the lock, so for them it never changes. */
    if (!ep->core.threads)
        fcx_ep_choose_paths(ep);
}

int fcx_ep_require(const struct fabctx_ep *ep, const char *call, uint64_t feature)
{
    if (!ep)
        return fcx_fail_null(call, "the endpoint");
    if (ep->features & feature)
        return 0;
    return fcx_fail(-EOPNOTSUPP, "%s needs %s; add it to the features at open", call,
                    fcx_feature_name(feature));
}

int fabctx_ep_query(struct fabctx_ep *ep, struct fabctx_ep_info *info)
{
    if (!ep)
        return fcx_fail_null(__func__, "the endpoint");
    struct fabctx_ep_info ours = {
        .provider = ep->fabric->provider,
        .nic = ep->fabric->nic,
        .tag_mask = ep->tag_mask,
        .max_message = ep->max_arrival,
        .max_inject = ep->max_inject,
        .max_am = ep->max_am,
        .features = ep->features,
        .rank = ep->rank,
        .wildcards = !ep->forbidden_ignore,
        .version = ep->fabric->version,
        .medium = ep->fabric->medium,
        .skipped = ep->fabric->skipped,
        .max_receives = ep->max_receives,
        .max_sends = ep->max_sends,
    };
    return fcx_options_write("fabctx_ep_info", info, &ours, sizeof(ours));
}

struct fabctx_domain *fabctx_ep_domain(struct fabctx_ep *ep)
{
    if (!ep)
        (void)fcx_fail_null(__func__, "the endpoint");
    return ep ? ep->domain : NULL;
}

static struct fcx_dispatcher *core_of(struct fabctx_ep *ep)
{
    return ep ? &ep->core : NULL;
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
    fcx_lock(&ep->core);
    fprintf(out, "fabctx endpoint of rank %" PRIu32 " on %s, NIC %s", ep->rank,
            ep->fabric->provider, ep->fabric->nic);
    if (*ep->fabric->skipped)
        fprintf(out, ", since %s", ep->fabric->skipped);
    fcx_dump_records(&ep->core, out);
    fcx_unlock(&ep->core);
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
