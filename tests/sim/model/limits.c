/* Where the library does less than the model would ask, and is known to. The provider matches
 * tagged messages by the sender's rank alone.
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
 * rank. That fails the peer. */
bool limit_fails_live_peer(const struct peer *peer)
{
    FCX_FOR_EACH (link, &peer->node->tagged) {
        const struct node *sender = ITEM_AT(link, struct message)->peer->node;
        if (sender != peer->target && sender->rank == peer->target->rank && !peer_has_alias(peer))
            return true;
    }
    return false;
}

/* A long message with FABCTX_MATCH that cannot be registered or posted once it has matched gives
 * its peer up, so that it does not hang. */
bool limit_gives_peer_up(const struct peer *peer)
{
    const struct sim_process *process = peer->node->process;
    return world.features & FABCTX_MATCH &&
           (sim_provider.local_mr || world.features & FABCTX_DEVICE ? process->faults
                                                                    : process->errors);
}

/* Without memory for its timer, a request is never reported overdue. */
bool limit_loses_overdue(const struct op *op)
{
    return op->node->process->faults > op->faults_before;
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
