/* Who talks to whom, and what may be said of a peer. */
#include "model/model.h"

/* Up to this many ranks all talk to all, and to themselves. More form a ring, each with a neighbour
 * on either side, and are all clients of rank 0. */
#define ALL_TO_ALL_MAX 8
#define SMALLEST_AM_SHARE 1024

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

struct peer *peer_of_node(const struct node *node, const struct node *target)
{
    for (struct fcx_link *link = node->peers.prev; link != &node->peers; link = link->prev)
        if (ITEM_AT(link, struct peer)->target == target)
            return ITEM_AT(link, struct peer);
    return NULL;
}

struct peer *peer_of_rank(const struct node *node, unsigned rank)
{
    for (struct fcx_link *link = node->peers.prev; link != &node->peers; link = link->prev)
        if (ITEM_AT(link, struct peer)->target->rank == rank)
            return ITEM_AT(link, struct peer);
    return NULL;
}

bool peer_has_alias(const struct peer *peer)
{
    return world.rankless || peer->origin == BY_PORT || world.features & FABCTX_MATCH;
}

struct peer *peer_random(const struct node *node)
{
    struct fcx_link *link = random_link(&node->peers);
    return link ? ITEM_AT(link, struct peer) : NULL;
}

struct peer *peer_of_id(const struct node *node, fabctx_peer id)
{
    FCX_FOR_EACH (link, &node->peers)
        if (ITEM_AT(link, struct peer)->id == id)
            return ITEM_AT(link, struct peer);
    return NULL;
}

static struct peer *enter_peer(struct node *node, struct node *target, fabctx_peer id,
                               enum origin origin)
{
    SIM_CHECK(!peer_of_id(node, id), "two peers have the number %" PRIu64, id);
    FCX_FOR_EACH (link, &node->ops) {
        const struct op *op = ITEM_AT(link, struct op);
        SIM_CHECK(!op->peer || op->peer->id != id,
                  "a peer's number is given out again while #%" PRIu64 " names it", op->serial);
    }
    SIM_CHECK(!fabctx_peer_data(node->ep, id), "a new peer has the pointer of an old one");
    struct peer *peer = world_keep(sizeof(*peer));
    *peer = (struct peer){.node = node,
                          .target = target,
                          .id = id,
                          .origin = origin,
                          .since = sim.now,
                          .serial = ++world.serial};
    fcx_list_append(&node->peers, &peer->link);
    /* The shares take an eighth of the cap, until each is as small as it can be. */
    if (id >= node->am_cap / 8 / SMALLEST_AM_SHARE && id > node->highest_peer)
        node->am_allowance += SMALLEST_AM_SHARE;
    node->highest_peer = id > node->highest_peer ? id : node->highest_peer;
    return peer;
}

static int add_by(enum origin origin, struct node *node, const struct node *target, fabctx_peer *id)
{
    if (origin == BY_ADDRESS)
        return fabctx_peer_add(node->ep, target->address, target->address_len, id);
    if (origin == BY_PORT)
        SIM_REACHED("a peer is looked up by its port");
    return fabctx_peer_lookup(node->ep, origin == BY_PORT ? target->port : target->name, id);
}

void peer_add(struct node *node, unsigned rank)
{
    struct node *target = world.ranks[rank];
    if (!target || (world.rankless ? peer_of_node(node, target) : peer_of_rank(node, rank)))
        return;
    enum origin origin =
        world.services ? (enum origin)sim_below(*target->port ? BY_PORT + 1 : BY_PORT) : BY_ADDRESS;
    fabctx_peer id;
    uint64_t faults = node->process->faults;
    int status = add_by(origin, node, target, &id);
    SIM_LOG("add p%u, by way %d: %d", target->process->index, origin, status);
    check_post(node, NULL, faults, status);
    if (!status)
        enter_peer(node, target, id, origin);
}

static struct node *find_target(const struct node *node, fabctx_peer id)
{
    for (unsigned i = 0; i < neighbour_count(node->rank); i++) {
        for (struct node *life = world.ranks[neighbour(node->rank, i)]; life;
             life = life->predecessor) {
            fabctx_peer found;
            if (!fabctx_peer_find(node->ep, life->address, life->address_len, &found) &&
                found == id)
                return life;
        }
    }
    SIM_FAIL("no address finds peer %" PRIu64 ", which has arrived", id);
}

static void note_removal(struct peer *peer)
{
    struct node *node = peer->node;
    peer->removed = world.stopped_any = true;
    peer->cut_off = node_is_open(peer->target) && (peer->failed || node->process->resets);
    fcx_list_remove(&peer->link);
    fcx_list_append(&node->removed_peers, &peer->link);
    /* What a removed peer has sent is not handled. */
    FCX_FOR_EACH (link, &node->active) {
        struct message *message = ITEM_AT(link, struct message);
        message->excused |= message->peer->node == peer->target;
    }
}

int peer_arrived(void *arg, fabctx_peer id)
{
    struct node *node = callback_begin();
    SIM_CHECK(arg == node && node->accepts, "an arrival has the wrong argument");
    struct peer *peer = enter_peer(node, find_target(node, id), id, BY_ARRIVAL);
    SIM_LOG("p%u arrives", peer->target->process->index);
    SIM_REACHED("a peer arrives");
    act_in_callback(node);
    bool declines = !world.orderly && !world.only_restarts && !world.calm && sim_one_in(8);
    callback_end();
    if (declines && !peer->removed) {
        SIM_REACHED("an arrival is declined");
        note_removal(peer);
    }
    return declines;
}

void peer_remove(struct peer *peer)
{
    struct node *node = peer->node;
    uint64_t faults = node->process->faults;
    int status = fabctx_peer_remove(node->ep, peer->id);
    SIM_LOG("remove p%u: %d", peer->target->process->index, status);
    SIM_CHECK(!status || (status == -ENOMEM && node->process->faults > faults),
              "a removal gives %d: %s", status, fabctx_last_error());
    if (!status)
        note_removal(peer);
}

bool peer_may_fail(const struct peer *peer)
{
    const struct node *node = peer->node, *target = peer->target;
    return peer->failed || target->state != NODE_OPEN || node->impatient ||
           limit_gives_peer_up(peer) || (node->process->resets && target->process->resets) ||
           limit_fails_live_peer(peer) || history_may_end_channel(peer);
}

void peer_check_source(const struct node *node, const struct message *message, fabctx_peer source)
{
    const struct node *sender = message->peer->node;
    const struct peer *named = peer_of_id(node, source), *back = peer_of_node(node, sender);
    /* With FABCTX_MATCH the source is that at the time of the match. */
    bool added_since = back && world.features & FABCTX_MATCH && back->serial > message->serial;
    bool right;
    if (named)
        right = named->target == sender || limit_takes_for_namesake(message, named);
    else
        right = source == FABCTX_PEER_ANY && message->kind != MESSAGE_ACTIVE &&
                (!back || added_since || (world.features & FABCTX_MATCH && peer_may_fail(back)) ||
                 history_may_lack_alias(sender, node));
    SIM_CHECK(right, "message %" PRIu64 " of p%u is credited to peer %" PRId64, message->serial,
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
