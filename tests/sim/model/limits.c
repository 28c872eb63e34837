/* Where the library does less than the model would ask, and is known to. The provider matches
 * tagged messages by the sender's rank alone, and GPU transfers do not recover from a lost message.
 * A change that lifts a limit deletes its function here. */
#include "model/model.h"

/* A tagged message is delivered as from whichever node has its sender's rank among the peers. */
bool limit_takes_for_namesake(const struct message *message, const struct peer *named)
{
    if (message->kind == MESSAGE_ACTIVE || peer_has_alias(named) ||
        message->peer->node->rank != named->target->rank)
        return false;
    SIM_REACHED("known limit: a tagged message is taken for that of another node of its rank");
    return true;
}

/* A receive that names the peer may match the unfinished long message of an earlier node of its
 * rank. GPU transfers may get a control message of an earlier connection. Either fails the peer. */
bool limit_fails_live_peer(const struct peer *peer)
{
    FCX_FOR_EACH (link, &peer->node->tagged) {
        const struct node *sender = ITEM_AT(link, struct message)->peer->node;
        if (sender != peer->target && sender->rank == peer->target->rank && !peer_has_alias(peer))
            return true;
    }
    return world.features & FABCTX_DEVICE && history_renewed(peer->node, peer->target);
}

/* Markers are paired with offers in the order of their completion, not of their matching. An offer
 * may also be of an earlier connection. */
bool limit_reorders(const struct message *message)
{
    return world.features & FABCTX_DEVICE &&
           (!sim_provider.completes_in_order ||
            limit_strands_transfer(message->peer->node, message->peer->target));
}

/* Whether a message that is sent now could meet the limit below. */
bool limit_may_strand(const struct peer *peer)
{
    return world.features & FABCTX_DEVICE &&
           (history_renewed(peer->node, peer->target) || history_spoiled(peer->node, peer->target));
}

/* The end of a GPU transfer that removes the other never says so. Nor does one that has lost a
 * marker or a chunk to an error. And a marker that lacks its alias waits for a peer with its rank.
 */
bool limit_strands_transfer(const struct node *sender, const struct node *receiver)
{
    return world.features & FABCTX_DEVICE && receiver->gpu_senders >> sender->rank & 1 &&
           (history_renewed(sender, receiver) || history_spoiled(sender, receiver) ||
            history_may_lack_alias(sender, receiver));
}

/* A GPU transfer that finds no memory, or cannot post the receive of a chunk, gives its peer up so
 * that it does not hang. */
bool limit_gives_peer_up(const struct peer *peer)
{
    const struct sim_process *process = peer->node->process;
    /* So does a long message with FABCTX_MATCH that cannot be registered or posted once it has
     * matched. */
    if (world.features & FABCTX_MATCH)
        return sim_provider.local_mr ? process->faults : process->errors;
    return world.features & FABCTX_DEVICE && (process->faults > process->errors ||
                                              sim_network_spoiled(peer->target->process, process));
}

/* Without memory for its timer, a request is never reported overdue. */
bool limit_loses_overdue(const struct op *op)
{
    return op->node->process->faults > op->faults_before;
}

/* A dead node's marker of a GPU transfer is taken for its successor's, which may have a transfer of
 * the same number. The receive then gets the bytes of that other message. */
bool limit_mixes_transfers(const struct node *receiver, uint64_t tag)
{
    FCX_FOR_EACH (link, &receiver->tagged) {
        const struct message *message = ITEM_AT(link, struct message);
        const struct node *sender = message->peer->node;
        if (world.features & FABCTX_DEVICE && !world.rankless && message->tag == tag &&
            world.ranks[sender->rank] != sender)
            return true;
    }
    return false;
}

/* A receive that finds no memory for a transfer cannot tell a sender that it has not added yet. */
bool limit_strands_send(const struct message *message)
{
    return world.features & FABCTX_DEVICE && message && message->excused &&
           message->peer->target->process->faults;
}

/* Two that flood each other with requests do not both pause, since that would deadlock. Nor do the
 * packs that the provider keeps for a peer that is gone count towards a pause. */
bool limit_replies_past_cap(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    FCX_FOR_EACH (link, &node->peers)
        if (ITEM_AT(link, struct peer)->failed)
            return true;
    return !fcx_list_empty(&node->removed_peers) || !node_is_open(target) ||
           am_counters(target).peak_memory >= target->am_cap / 2;
}
