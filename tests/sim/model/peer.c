/* Who talks to whom, and what may be said of a peer. */
#include "model/model.h"

/* Up to this many ranks all talk to all, and to themselves. More form a ring, each with a neighbour
 * on either side, and are all clients of rank 0. */
#define ALL_TO_ALL_MAX 8

unsigned neighbour_count(unsigned rank)
{
    return world.rank_count <= ALL_TO_ALL_MAX || !rank ? world.rank_count : 3;
}

unsigned neighbour(unsigned rank, unsigned index)
{
    unsigned clients = world.rank_count - 1;
    if (neighbour_count(rank) == world.rank_count || !index)
        return index;
    return 1 + (index == 1 ? rank : rank + clients - 2) % clients;
}

struct peer *peer_of_rank(const struct node *node, unsigned rank)
{
    FCX_FOR_EACH (link, &node->peers)
        if (ITEM_AT(link, struct peer)->target->rank == rank)
            return ITEM_AT(link, struct peer);
    return NULL;
}

struct peer *peer_random(const struct node *node)
{
    struct fcx_link *link = random_link(&node->peers);
    return link ? ITEM_AT(link, struct peer) : NULL;
}

static struct peer *peer_of_id(const struct node *node, fabctx_peer id)
{
    FCX_FOR_EACH (link, &node->peers)
        if (ITEM_AT(link, struct peer)->id == id)
            return ITEM_AT(link, struct peer);
    return NULL;
}

void peer_add(struct node *node, unsigned rank)
{
    struct node *target = world.ranks[rank];
    if (!target || peer_of_rank(node, rank))
        return;
    fabctx_peer id;
    uint64_t faults = node->process->faults;
    int status = fabctx_peer_add(node->ep, target->address, target->address_len, &id);
    SIM_LOG("add p%u: %d", target->process->index, status);
    check_post(node, NULL, faults, status);
    if (status)
        return;
    SIM_CHECK(!peer_of_id(node, id), "two peers have the number %" PRIu64, id);
    FCX_FOR_EACH (link, &node->ops) {
        const struct op *op = ITEM_AT(link, struct op);
        SIM_CHECK(!op->peer || op->peer->id != id,
                  "a peer's number is given out again while #%" PRIu64 " names it", op->serial);
    }
    struct peer *peer = world_keep(sizeof(*peer));
    *peer = (struct peer){.node = node, .target = target, .id = id};
    fcx_list_append(&node->peers, &peer->link);
    node->peers_added++;
    target->am_allowance += limit_extra_am_memory(peer);
}

void peer_remove(struct peer *peer)
{
    struct node *node = peer->node;
    uint64_t faults = node->process->faults;
    int status = fabctx_peer_remove(node->ep, peer->id);
    SIM_LOG("remove p%u: %d", peer->target->process->index, status);
    SIM_CHECK(!status || (status == -ENOMEM && node->process->faults > faults),
              "a removal gives %d: %s", status, fabctx_last_error());
    if (status)
        return;
    peer->removed = world.stopped_any = true;
    peer->cut_off = node_is_open(peer->target) && (peer->failed || node->process->resets);
    fcx_list_remove(&peer->link);
    fcx_list_append(&node->removed_peers, &peer->link);
    /* What a removed peer has sent is not handled. */
    FCX_FOR_EACH (link, &node->active) {
        struct message *message = ITEM_AT(link, struct message);
        message->excused |= message->peer->node->rank == peer->target->rank;
    }
}

bool peer_may_fail(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    return peer->failed || target->state != NODE_OPEN || node->impatient ||
           limit_gives_peer_up(peer) || (node->process->resets && target->process->resets) ||
           limit_fails_live_peer(peer);
}

void peer_check_source(const struct node *node, const struct message *message, fabctx_peer source)
{
    const struct node *sender = message->peer->node;
    const struct peer *peer = peer_of_rank(node, sender->rank);
    SIM_CHECK(
        source == (peer ? peer->id : FABCTX_PEER_ANY) &&
            (!peer || peer->target == sender || limit_takes_for_successor(sender, peer->target)),
        "message %" PRIu64 " of p%u is credited to peer %" PRId64, message->serial,
        sender->process->index, (int64_t)source);
}

void peer_failed(void *arg, fabctx_peer id, int status)
{
    struct node *node = callback_begin();
    struct peer *peer = peer_of_id(node, id);
    SIM_CHECK(arg == node && status == -ECONNRESET, "a failure has the wrong arguments");
    SIM_CHECK(peer && !peer->failed, "the failure of peer %" PRIu64 " is no news", id);
    SIM_LOG("p%u: %s", peer->target->process->index, fabctx_last_error());
    SIM_CHECK(peer_may_fail(peer), "a healthy peer is reported: %s", fabctx_last_error());
    SIM_REACHED("a peer's failure is reported");
    peer->failed = true;
    if ((!node->closer || node->closer == sim_self) && sim_one_in(2))
        peer_remove(peer);
    act_in_callback(node);
    callback_end();
}

void act_add_peer(struct node *node)
{
    peer_add(node, neighbour(node->rank, (unsigned)sim_below(neighbour_count(node->rank))));
}

void act_remove_peer(struct node *node)
{
    struct peer *peer = peer_random(node);
    if (peer)
        peer_remove(peer);
}

void act_replace_peer(struct node *node)
{
    struct peer *peer = peer_random(node);
    if (!peer)
        return;
    peer_remove(peer);
    SIM_REACHED("a peer is removed and added again");
    peer_add(node, peer->target->rank);
}
