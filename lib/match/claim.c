/* Probes, and the messages that they claim. */
#include "match/match.h"

#include "core/error.h"

#include <fabctx/match.h>

/* A handle is a serial number. An address would soon be another message's, and so let a claim that
 * is used twice take that one. */
static struct fcx_hash_key key_for(uintptr_t handle)
{
    return (struct fcx_hash_key){.scope = handle};
}

struct fcx_hash_key fcx_match_key_of_claim(const struct fcx_hash_index *index,
                                           const struct fcx_hash_node *node)
{
    (void)index;
    return key_for(fabctx_container_of(node, struct fcx_message, claim.node)->claim.handle);
}

static struct fabctx_event event_of(const struct fcx_message *message)
{
    bool known = message->sender && message->sender->id != FCX_NO_PEER;
    return (struct fabctx_event){.valid =
                                     FABCTX_EV_LEN | FABCTX_EV_TAG | (known ? FABCTX_EV_SOURCE : 0),
                                 .len = message->len,
                                 .tag = message->tag,
                                 .source = known ? message->sender->id : FABCTX_PEER_ANY};
}

static int probe_locked(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                        struct fabctx_event *found, struct fabctx_claim **claim)
{
    static const char call[] = "fabctx_probe";
    struct fcx_match *match = fcx_match_of(ep);
    int status = fcx_refuse_closing(fcx_ep_core(ep), call);
    if (!status)
        status = fcx_ep_check_sender(ep, call, from);
    if (status)
        return status;
    struct fcx_message *message = fcx_match_find(match, (uint32_t)from, tag, ignore);
    if (!message) {
        fcx_describe_fixed(
            "fabctx_probe: no such message has arrived; make progress, then try again");
        return -ENOMSG;
    }
    if (found)
        *found = event_of(message);
    if (claim) {
        fcx_unexpected_remove(&match->unexpected, message);
        fcx_list_append(&match->claims, &message->link);
        message->claim.handle = match->last_claim += 2;
        fcx_hash_append(&match->claims_by_handle, &message->claim.node);
        *claim = (struct fabctx_claim *)message->claim.handle;
    }
    return 0;
}

int fabctx_probe(struct fabctx_ep *ep, fabctx_peer from, uint64_t tag, uint64_t ignore,
                 struct fabctx_event *found, struct fabctx_claim **claim)
{
    if (claim)
        *claim = NULL;
    int status = fcx_ep_require(ep, __func__, FABCTX_MATCH);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    status = probe_locked(ep, from, tag, ignore, found, claim);
    fcx_unlock(fcx_ep_core(ep));
    return status;
}

static int receive_locked(struct fabctx_ep *ep, struct fabctx_claim *claim, struct fcx_op *op,
                          struct fabctx_mem *mem, struct fabctx_req *req)
{
    static const char call[] = "fabctx_recv_claimed";
    struct fcx_match *match = fcx_match_of(ep);

    struct fcx_record *record = fcx_record_of(req);
    struct fcx_hash_node *node = fcx_hash_find(&match->claims_by_handle, key_for((uintptr_t)claim));
    if (!node)
        return fcx_fail(-EINVAL, "%s: the claim is %s; pass one from fabctx_probe, once", call,
                        claim ? "not open on this endpoint" : "NULL");
    struct fcx_message *message = fabctx_container_of(node, struct fcx_message, claim.node);
    op->tag = message->tag;
    int status = fcx_ep_begin_tagged(ep, call, req, FABCTX_PEER_ANY, op);
    if (!status)
        status = fcx_ep_end_post(ep, record, fcx_match_prepare(match, record, op, mem, false));
    if (status)
        return status;
    fcx_ep_hold(ep, record);
    fcx_hash_remove(&match->claims_by_handle, node);
    fcx_list_remove(&message->link);
    if (message->sender && !message->sender->ended && fcx_is_out_of_reach(message)) {
        fcx_match_decline(message);
        fcx_match_abandon(match, record);
    } else {
        fcx_match_pair_and_answer(match, record, message);
    }
    return 0;
}

int fabctx_recv_claimed(struct fabctx_ep *ep, struct fabctx_claim *claim, void *buf, size_t len,
                        struct fabctx_mem *mem, struct fabctx_req *req)
{
    struct fcx_op op = {.code = FCX_OP_RECV, .buf = buf, .len = len};
    int status = fcx_ep_require(ep, __func__, FABCTX_MATCH);
    if (status)
        return status;
    fcx_lock(fcx_ep_core(ep));
    return fcx_end_call(fcx_ep_core(ep), receive_locked(ep, claim, &op, mem, req));
}
