/* Where the library does less than the model would ask, and is known to. A sender is named by its
 * rank alone, a peer is never told that it has been removed, and the library's own protocols do not
 * recover from a lost message. A change that lifts a limit deletes its function here. */
#include "model/model.h"

#define LARGEST_AM_WINDOW ((size_t)256 << 10)

static bool has_removed(const struct node *node, unsigned rank)
{
    FCX_FOR_EACH (link, &node->removed_peers)
        if (ITEM_AT(link, struct peer)->target->rank == rank)
            return true;
    return false;
}

/* Whether one of the two may hold state, or get traffic, of an earlier connection of their ranks.
 */
static bool renewed(const struct node *one, const struct node *other)
{
    return one->generation || other->generation || has_removed(one, other->rank) ||
           has_removed(other, one->rank);
}

/* What an earlier node of a rank sent is delivered as from the present one. */
bool limit_takes_for_successor(const struct node *sender, const struct node *named)
{
    if (sender->rank != named->rank || sender->generation >= named->generation)
        return false;
    SIM_REACHED("known limit: a dead rank's message is taken for its successor's");
    return true;
}

/* A receive that names the peer may match the unfinished long message of an earlier node of its
 * rank. GPU transfers may get a control message of an earlier connection. Either fails the peer. */
bool limit_fails_live_peer(const struct peer *peer)
{
    FCX_FOR_EACH (link, &peer->node->tagged) {
        const struct node *sender = ITEM_AT(link, struct message)->peer->node;
        if (sender != peer->target && sender->rank == peer->target->rank)
            return true;
    }
    return world.features & FABCTX_DEVICE && renewed(peer->node, peer->target);
}

bool limit_reorders(const struct message *message)
{
    /* The positions of packs start again with each connection, so one of a new connection can pass
     * for the next of an old one. */
    if (message->kind == MESSAGE_ACTIVE)
        return !sim_provider.completes_in_order &&
               renewed(message->peer->node, message->peer->target);
    /* Markers are paired with offers in the order of their completion, not of their matching. An
     * offer may also be of an earlier connection. */
    return world.features & FABCTX_DEVICE &&
           (!sim_provider.completes_in_order ||
            limit_strands_transfer(message->peer->node, message->peer->target));
}

/* A pack that is lost to an error is not sent again, and may have carried credit or the
 * request for it. Its channel then stops for good, and the packs that pile up there can stop
 * others. */
bool limit_stalls_channel(void)
{
    return world.packs_may_be_lost;
}

/* The end of a GPU transfer that removes the other never says so. Nor does one that has lost a
 * marker, a chunk or a control message to an error. */
bool limit_strands_transfer(const struct node *sender, const struct node *receiver)
{
    return world.features & FABCTX_DEVICE &&
           (renewed(sender, receiver) || sender->process->errors || receiver->process->errors ||
            limit_stalls_channel());
}

/* A dead node's offer of a GPU transfer is taken for its successor's, which may have a transfer of
 * the same number. The receive then gets the bytes of that other message. */
bool limit_mixes_transfers(const struct node *receiver, uint64_t tag)
{
    FCX_FOR_EACH (link, &receiver->tagged) {
        const struct message *message = ITEM_AT(link, struct message);
        const struct node *sender = message->peer->node;
        if (world.features & FABCTX_DEVICE && message->tag == tag &&
            world.ranks[sender->rank] != sender)
            return true;
    }
    return false;
}

/* A pack of an earlier connection may say that its sender is busy, and come after those of the new
 * one, which never withdraws that. */
bool limit_stays_busy(const struct peer *peer)
{
    for (const struct node *sender = peer->target; sender; sender = sender->predecessor)
        if (sender->am_was_busy)
            return renewed(peer->node, peer->target);
    return false;
}

/* A receive that finds no memory for a transfer cannot tell a sender that it has not added yet. */
bool limit_strands_send(const struct message *message)
{
    return world.features & FABCTX_DEVICE && message && message->excused &&
           message->peer->target->process->faults;
}

/* A new connection may send a window of packs before it hears of the receiver's, and takes that to
 * equal its own. What comes on top of the receiver's cap in this way is not capped in all. */
size_t limit_extra_am_memory(const struct peer *peer)
{
    size_t window = peer->node->am_cap / 4;
    if (peer->node->am_cap <= peer->target->am_cap && !renewed(peer->node, peer->target))
        return 0;
    return window < LARGEST_AM_WINDOW ? window : LARGEST_AM_WINDOW;
}
