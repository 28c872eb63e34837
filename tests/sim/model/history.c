/* What has passed between two nodes, as far as it explains a failure or a loss. */
#include "model/model.h"

#define CONNECT_TIMEOUT (60 * FCX_SECOND)

#define FOR_PEERS_EVER(name, owner)                                                                \
    for (const struct peer *(name) = next_ever(owner, &(owner)->peers); (name);                    \
         (name) = next_ever(owner, &(name)->link))

/* The removed peers follow the others. */
static const struct peer *next_ever(const struct node *node, const struct fcx_link *after)
{
    struct fcx_link *link = after->next == &node->peers ? node->removed_peers.next : after->next;
    return link == &node->removed_peers ? NULL : ITEM_AT(link, struct peer);
}

static size_t count_peers(const struct node *node, const struct node *target)
{
    size_t count = 0;
    FOR_PEERS_EVER(peer, node)
    count += peer->target == target;
    return count;
}

static bool has_known_namesake(const struct node *node, const struct node *target)
{
    FOR_PEERS_EVER(peer, node)
    if (peer->target != target && peer->target->rank == target->rank)
        return true;
    return false;
}

static bool namesake_has_known(const struct node *node, const struct node *target)
{
    for (const struct node *life = world.ranks[node->rank]; life; life = life->predecessor)
        if (life != node && count_peers(life, target))
            return true;
    return false;
}

static bool has_origin(const struct node *node, const struct node *target, unsigned origins)
{
    FOR_PEERS_EVER(peer, node)
    if (peer->target == target && origins >> peer->origin & 1)
        return true;
    return false;
}

bool history_has_channel(void)
{
    return world.features & (FABCTX_AM | FABCTX_MATCH);
}

bool history_removed(const struct node *node, const struct node *target)
{
    FCX_FOR_EACH (link, &node->removed_peers)
        if (ITEM_AT(link, struct peer)->target == target)
            return true;
    return false;
}

bool history_renewed(const struct node *one, const struct node *other)
{
    if (history_removed(one, other) || history_removed(other, one) || count_peers(one, other) > 1 ||
        count_peers(other, one) > 1)
        return true;
    return !world.rankless && (has_known_namesake(one, other) || has_known_namesake(other, one) ||
                               namesake_has_known(one, other) || namesake_has_known(other, one));
}

bool history_spoiled(const struct node *one, const struct node *other)
{
    return sim_network_spoiled(one->process, other->process) ||
           sim_network_spoiled(other->process, one->process) ||
           (one->process->resets && other->process->resets);
}

/* Only what a node holds for senders that it has not added is evicted. */
static bool may_have_evicted(const struct node *node)
{
    return node->ep && world.features & FABCTX_AM
               ? am_counters(node).peak_memory >= node->am_cap / 8 * 3
               : false;
}

/* An arrival is refused if its rank is taken, or if there is no memory for it. */
static bool may_have_refused(const struct node *node, const struct node *sender)
{
    return node->accepts &&
           (node->process->faults || (!world.rankless && has_known_namesake(node, sender)));
}

bool history_may_end_channel(const struct peer *peer)
{
    const unsigned asked = 1 << BY_NAME | 1 << BY_PORT | 1 << BY_ARRIVAL;
    const struct node *node = peer->node, *target = peer->target;
    const struct peer *back = peer_of_node(target, node);
    bool is_service =
        world.rankless || has_origin(node, target, asked) || has_origin(target, node, asked);
    if (!history_has_channel() || world.only_restarts)
        return false;
    if (target->impatient || history_spoiled(node, target) || (back && limit_gives_peer_up(back)))
        return true;
    FOR_PEERS_EVER(theirs, target)
    if (theirs->target == node && (theirs->failed || (theirs->removed && theirs->cut_off)))
        return true;
    /* A removal in the middle of a long message ends the channel at both ends. */
    if (world.features & FABCTX_MATCH &&
        (history_removed(node, target) || history_removed(target, node)))
        return true;
    if (is_service && (history_removed(node, target) || history_removed(target, node) ||
                       sim.now - peer->since > CONNECT_TIMEOUT ||
                       (back && sim.now - back->since > CONNECT_TIMEOUT)))
        return true;
    if (may_have_refused(target, node) || may_have_refused(node, target))
        return true;
    return (!back || back->since >= peer->since) && may_have_evicted(target);
}

bool history_may_lack_alias(const struct node *sender, const struct node *receiver)
{
    if (world.features & FABCTX_MATCH)
        return history_renewed(sender, receiver) || has_origin(receiver, sender, 1 << BY_PORT) ||
               has_origin(sender, receiver, 1 << BY_PORT);
    if (world.rankless)
        return history_renewed(sender, receiver);
    return has_origin(receiver, sender, 1 << BY_PORT);
}
