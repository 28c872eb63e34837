/* The layer's hooks in the endpoint, its options, and the calls that need no file of their own. */
#include "match/match.h"

#include "core/error.h"
#include "core/options.h"

#include <fabctx/match.h>

#include <stdlib.h>

#define DEFAULT_CAP ((size_t)64 << 20)
#define LEAST_CAP ((size_t)1 << 20)
#define DEFAULT_ANNOUNCEMENTS ((size_t)1 << 20)
/* This part of the cap is for what is on its way when a throttle is set. */
#define WINDOW_DIVISOR 8
/* On every provider, a send of this length completes without a receive. */
#define LEAST_PACKED ((size_t)16 << 10)
#define LEAST_INJECT 4096

static struct fcx_match *match_at(struct fcx_layer *layer)
{
    return (struct fcx_match *)layer;
}

static int post(struct fcx_layer *layer, struct fcx_record *record, struct fcx_op *op,
                struct fabctx_mem *mem)
{
    int status = fcx_match_prepare(match_at(layer), record, op, mem, false);
    return status ? status : fcx_match_start(match_at(layer)->ep, record, op->ignore);
}

int fcx_match_start(struct fabctx_ep *ep, struct fcx_record *record, uint64_t ignore)
{
    if (fcx_kind(record) != FCX_RECV)
        return fcx_match_send(fcx_match_of(ep), record, false);
    fcx_ep_hold(ep, record);
    return fcx_match_receive(fcx_match_of(ep), record, ignore);
}

static void cancel(struct fabctx_ep *ep, struct fcx_record *record)
{
    if (record->state & FCX_INDIRECT && fcx_match_of(ep)->mover->cancel(record))
        return;
    if (fcx_kind(record) == FCX_RECV)
        fcx_match_cancel_receive(fcx_match_of(ep), record);
    else
        fcx_match_cancel_send(fcx_match_of(ep), record);
}

static void progress(struct fcx_layer *layer)
{
    struct fcx_match *match = match_at(layer);
    if (fcx_unlikely(!fcx_list_empty(&match->throttled)))
        fcx_match_review_throttles(match);
    if (fcx_likely(fcx_list_empty(&match->due)))
        return;
    /* A peer that has work left goes back on the list. */
    struct fcx_link due;
    fcx_list_move(&due, &match->due);
    while (!fcx_list_empty(&due))
        fcx_match_advance(fabctx_container_of(due.next, struct fcx_match_peer, due));
}

/* Room may have come after this layer's turn in the last round. */
static bool may_sleep(struct fcx_layer *layer, bool *poll_soon)
{
    progress(layer);
    *poll_soon |= !fcx_list_empty(&match_at(layer)->due);
    return fcx_list_empty(&fcx_ep_core(match_at(layer)->ep)->ready);
}

static bool draining(struct fcx_layer *layer, bool messages_only)
{
    if (messages_only)
        return false;
    FCX_FOR_EACH (link, &match_at(layer)->due)
        if (!fcx_list_empty(&fabctx_container_of(link, struct fcx_match_peer, due)->answers))
            return true;
    return false;
}

static void tick(struct fcx_layer *layer)
{
    fcx_match_check_stall(match_at(layer));
}

static void query(struct fcx_layer *layer, struct fabctx_ep_info *info)
{
    (void)layer;
    info->max_receives = info->max_sends = 0;
}

static void destroy(struct fcx_layer *layer)
{
    struct fcx_match *match = match_at(layer);
    fcx_channel_drop_matcher(match->ep);
    FCX_FOR_EACH (link, &match->claims)
        fcx_message_free(match, fcx_message_at(link));
    FCX_FOR_EACH (link, &match->unexpected.list) {
        fcx_unexpected_remove(&match->unexpected, fcx_message_at(link));
        fcx_message_free(match, fcx_message_at(link));
    }
    FCX_ASSERT(!match->messages && !match->announced.keys && !match->receiving &&
               fcx_posted_empty(&match->posted));
    fcx_match_free_spares(match);
    fcx_hash_clear(&match->claims_by_handle);
    fcx_hash_clear(&match->announced);
    fcx_posted_destroy(&match->posted);
    free(match);
}

static int fill_in_limits(struct fabctx_ep_opts *opts, size_t cap, size_t announcements)
{
    int status = fcx_setting_size_or("FABCTX_UNEXPECTED_MEMORY", cap, &opts->unexpected_memory);
    return status
               ? status
               : fcx_setting_size_or("FABCTX_ANNOUNCEMENTS", announcements, &opts->announcements);
}

int fcx_match_lift_default_limits(struct fabctx_ep_opts *opts)
{
    return fill_in_limits(opts, FCX_NO_LIMIT, FCX_NO_LIMIT);
}

static int read_limits(struct fabctx_ep_opts *opts)
{
    int status = fill_in_limits(opts, DEFAULT_CAP, DEFAULT_ANNOUNCEMENTS);
    if (status || opts->unexpected_memory >= LEAST_CAP)
        return status;
    return fcx_fail(-EINVAL,
                    "%zu bytes are too few for unexpected messages; give `unexpected_memory` or "
                    "FABCTX_UNEXPECTED_MEMORY 1 MiB at least",
                    opts->unexpected_memory);
}

static int create(struct fabctx_ep *ep, const struct fabctx_ep_opts *opts)
{
    const struct fcx_transport *transport = fcx_ep_transport(ep);
    struct fabctx_ep_opts limits = *opts;
    int status = read_limits(&limits);
    if (status)
        return status;
    struct fcx_match *match = calloc(1, sizeof(*match));
    if (!match)
        return fcx_fail_memory("tag matching");
    match->ep = ep;
    match->event.valid = FABCTX_EV_LEN | FABCTX_EV_TAG | FABCTX_EV_SOURCE;
    match->memory_cap = limits.unexpected_memory;
    match->max_announcements = limits.announcements;

    match->max_packed = transport->max_packed > LEAST_PACKED
                            ? fcx_min(transport->max_packed, FCX_PACKED_MAX)
                            : LEAST_PACKED;
    match->max_receiving = transport->max_receives ? transport->max_receives / 2 : SIZE_MAX;
    /* A message for an earlier endpoint at this address must match no receive. */
    match->last_data_tag = fcx_ep_attrs(ep)->incarnation;
    /* Odd, and so never NULL, and unlike those of other endpoints. */
    match->last_claim = fcx_ep_attrs(ep)->incarnation | 1;
    fcx_posted_init(&match->posted);
    fcx_unexpected_init(&match->unexpected);
    fcx_hash_init(&match->announced, fcx_match_key_of_send);
    fcx_hash_init(&match->claims_by_handle, fcx_match_key_of_claim);
    fcx_list_init(&match->due);
    fcx_list_init(&match->claims);
    fcx_list_init(&match->strangers);
    fcx_list_init(&match->throttled);
    for (size_t i = 0; i < FCX_MESSAGE_SIZES; i++)
        fcx_list_init(&match->spare[i]);
    fcx_ep_add_layer(ep, &match->layer, &fcx_match_class);
    size_t cap = match->memory_cap == FCX_NO_LIMIT ? DEFAULT_CAP : match->memory_cap;
    size_t longest = fcx_channel_set_matcher(ep, &fcx_matcher, cap / WINDOW_DIVISOR);
    match->part = fcx_min(longest - FCX_MOST_WORDS * FCX_WORD, FCX_PART_MAX);
    return 0;
}

static const struct fcx_interceptor interceptor = {
    .post = post,
    .inject = fcx_match_inject,
    .cancel = cancel,
    .send = fcx_match_send_fast,
    .recv = fcx_match_recv_fast,
};

const struct fcx_layer_class fcx_match_class = {
    .features = FABCTX_MATCH,
    .slot = FCX_MATCH_SLOT,
    .op_size = sizeof(struct fcx_granted_receive),
    .asks_for_progress = true,
    .max_inject = FCX_PART_MAX,
    .least_inject = LEAST_INJECT,
    .interceptor = &interceptor,
    .create = create,
    .destroy = destroy,
    .query = query,
    .progress = progress,
    .may_sleep = may_sleep,
    .draining = draining,
    .tick = tick,
};

int fabctx_send_sync(struct fabctx_ep *ep, fabctx_peer to, uint64_t tag, const void *buf,
                     size_t len, struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_SEND, .tag = tag, .buf = (void *)buf, .len = len};
    struct fcx_record *record = fcx_record_of(req);
    int status = fcx_ep_require(ep, __func__, FABCTX_MATCH);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    status = fcx_ep_begin_tagged(ep, __func__, req, to, &op);
    if (status)
        return fcx_end_call(fcx_ep_core(ep), status);
    status = fcx_match_prepare(fcx_match_of(ep), record, &op, mem, true);
    if (!status)
        status = fcx_match_send(fcx_match_of(ep), record, true);
    return fcx_end_call(fcx_ep_core(ep), fcx_ep_end_post(ep, record, status));
}

int fabctx_ep_match_counters(struct fabctx_ep *ep, struct fabctx_match_counters *counters)
{
    int status = fcx_ep_require(ep, __func__, FABCTX_MATCH);
    if (status)
        return status;
    const struct fcx_match *match = fcx_match_of(ep);
    fcx_lock(fcx_ep_core(ep));
    struct fabctx_match_counters ours = {.unexpected = match->messages,
                                         .announcements = match->announcements,
                                         .memory = match->memory,
                                         .peak_memory = match->peak_memory};
    FCX_FOR_EACH (link, &match->throttled)
        ours.throttled++;
    fcx_unlock(fcx_ep_core(ep));
    return fcx_options_write("fabctx_match_counters", counters, &ours, sizeof(ours));
}
