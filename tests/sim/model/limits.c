/* Where the library does less than the model would ask, and is known to. A sender is named by its
 * rank alone, a peer is never told that it has been removed, and the library's own protocols do not
 * recover from a lost message. A change that lifts a limit deletes its function here. */
#include "model/model.h"

#define LARGEST_AM_WINDOW ((size_t)256 << 10)
#define AM_WINDOW_UNIT 2048

static bool has_removed(const struct node *node, unsigned rank)
{
    FCX_FOR_EACH (link, &node->removed_peers)
        if (ITEM_AT(link, struct peer)->target->rank == rank)
            return true;
    return false;
}

static bool lists_peer(const struct fcx_link *peers, const struct node *target)
{
    FCX_FOR_EACH (link, peers)
        if (ITEM_AT(link, struct peer)->target == target)
            return true;
    return false;
}

static bool another_life_has_added(const struct node *node, const struct node *target)
{
    for (const struct node *life = world.ranks[node->rank]; life; life = life->predecessor)
        if (life != node &&
            (lists_peer(&life->peers, target) || lists_peer(&life->removed_peers, target)))
            return true;
    return false;
}

/* Whether one of the two may hold state, or get traffic, of another connection of their ranks. */
static bool renewed(const struct node *one, const struct node *other)
{
    return has_removed(one, other->rank) || has_removed(other, one->rank) ||
           another_life_has_added(one, other) || another_life_has_added(other, one);
}

static bool may_have_lost_pack(const struct node *from, const struct node *to)
{
    const struct sim_process *process = from->process;
    FCX_FOR_EACH (link, &from->removed_peers)
        if (ITEM_AT(link, struct peer)->target == to && ITEM_AT(link, struct peer)->cut_off)
            return true;
    /* A pack that finds no memory or no registration never reaches the provider. */
    return (from->loss_reported_at && process->faults > process->errors) ||
           sim_network_spoiled(process, to->process);
}

/* A channel asks for credit at half of the window, which is each peer's part of a quarter of the
 * cap. The model does not see the control messages of GPU transfers. */
static bool may_have_asked_for_credit(const struct node *from, const struct node *to)
{
    const struct peer *peer = peer_of_rank(from, to->rank);
    size_t cost = peer ? peer->am_cost : 0;
    size_t window = fcx_min(from->am_cap / 4 / (from->peers_added + !from->peers_added),
                            to->am_cap / 4 / (to->peers_added + !to->peers_added));
    return world.features & FABCTX_DEVICE ||
           2 * cost + AM_WINDOW_UNIT >= fcx_min(window, LARGEST_AM_WINDOW);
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

/* A pack that is lost to an error is not sent again, and may have carried credit or the request for
 * it. Its channel then stops for good, and can pause the opposite one. */
bool limit_stalls_channel(const struct node *one, const struct node *other)
{
    return world.features & (FABCTX_AM | FABCTX_DEVICE) &&
           (may_have_asked_for_credit(one, other) || may_have_asked_for_credit(other, one)) &&
           (may_have_lost_pack(one, other) || may_have_lost_pack(other, one));
}

bool limit_stalls_any_channel(const struct node *node)
{
    FCX_FOR_EACH (link, &node->peers)
        if (limit_stalls_channel(node, ITEM_AT(link, struct peer)->target))
            return true;
    return false;
}

/* Whether a message that is sent now could meet the limit above or the one below. */
bool limit_may_strand(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    return may_have_lost_pack(node, target) || may_have_lost_pack(target, node) ||
           (world.features & FABCTX_DEVICE && renewed(node, target));
}

/* The end of a GPU transfer that removes the other never says so. Nor does one that has lost a
 * marker, a chunk or a control message to an error. */
bool limit_strands_transfer(const struct node *sender, const struct node *receiver)
{
    return world.features & FABCTX_DEVICE && receiver->gpu_senders >> sender->rank & 1 &&
           (renewed(sender, receiver) || limit_stalls_channel(sender, receiver));
}

/* A GPU transfer that finds no memory, or cannot post the receive of a chunk, gives its peer up so
 * that it does not hang. */
bool limit_gives_peer_up(const struct peer *peer)
{
    const struct sim_process *process = peer->node->process;
    return world.features & FABCTX_DEVICE && (process->faults > process->errors ||
                                              sim_network_spoiled(peer->target->process, process));
}

/* Without memory for its timer, a request is never reported overdue. */
bool limit_loses_overdue(const struct op *op)
{
    return op->node->process->faults > op->faults_before;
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

/* A peer says that it is busy for as long as packs pile up in a channel of its that has stopped.
 * The pack that withdraws this may also be lost, or come before one of an earlier connection. */
bool limit_stays_busy(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    for (const struct node *sender = target; sender; sender = sender->predecessor)
        if (sender->am_was_busy)
            return renewed(node, target) || limit_stalls_any_channel(target) ||
                   may_have_lost_pack(target, node);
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

/* Two that flood each other with requests do not both pause, since that would deadlock. Nor do the
 * packs that the provider keeps for a peer that is gone count towards a pause. */
bool limit_replies_past_cap(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    FCX_FOR_EACH (link, &node->peers)
        if (ITEM_AT(link, struct peer)->failed)
            return true;
    return !fcx_list_empty(&node->removed_peers) || !node_is_open(target) ||
           renewed(node, target) || am_counters(target).peak_memory >= target->am_cap / 2;
}

/* A control message of a GPU transfer is never refused, and may take a whole pack for as long as
 * the provider has no room for it. */
bool limit_controls_past_cap(const struct node *node)
{
    return node->gpu_senders || node->has_begun_transfer;
}
