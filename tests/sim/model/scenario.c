/* Draws a world from the seed, and takes random steps in it. */
#include "model/scenario.h"

#include "model/model.h"

#include <stdlib.h>

/* A step looks at every stream, which would be slow with more ranks. */
#define DEVICE_RANKS_MAX 64
#define LONGEST_STEP (20 * FCX_US)
#define FUEL_PER_STEP 2000
#define RESTART_FACTOR 4

enum {
    OUTSIDE = 1, /* outside callbacks */
    INSIDE = 2,
    ANYWHERE = OUTSIDE | INSIDE,
    ALWAYS = 4, /* no seed leaves it out */
    ENDS_PEER = 8,
    ENDS_NODE = 16
};

static void act_compute(struct node *node)
{
    (void)node;
    sim.now += SIM_PICK(1, 1, 1, 3, 12, 120) * FCX_MS;
}

static const struct action {
    void (*take)(struct node *);
    unsigned weight;
    unsigned where;
    uint64_t feature;
} actions[] = {
    {act_progress, 300, ANYWHERE | ALWAYS, 0},
    {act_send, 100, ANYWHERE, 0},
    {act_receive, 120, ANYWHERE, 0},
    {act_probe, 20, ANYWHERE, FABCTX_MATCH},
    {act_inject, 30, ANYWHERE, 0},
    {act_inject_many, 1, ANYWHERE, 0},
    {act_cancel, 25, ANYWHERE, 0},
    {act_cancel_in_backlog, 6, ANYWHERE, 0},
    {act_post_twice, 3, ANYWHERE, 0},
    {act_am_send, 80, ANYWHERE, FABCTX_AM},
    {act_am_flood, 8, ANYWHERE, FABCTX_AM},
    {act_am_ask_much, 1, OUTSIDE, FABCTX_AM},
    {act_am_flush, 10, ANYWHERE, FABCTX_AM},
    {act_put, 50, ANYWHERE, FABCTX_RMA},
    {act_put_notify, 25, ANYWHERE, FABCTX_RMA},
    {act_get, 30, ANYWHERE, FABCTX_RMA},
    {act_atomic, 30, ANYWHERE, FABCTX_ATOMIC},
    {act_flush, 35, ANYWHERE, FABCTX_RMA},
    {act_put_and_flush, 15, ANYWHERE, FABCTX_RMA},
    {act_open_window, 8, ANYWHERE | ALWAYS, FABCTX_RMA},
    {act_revoke_window, 6, ANYWHERE, FABCTX_RMA},
    {act_release_key, 6, ANYWHERE, FABCTX_RMA},
    {act_fill_cache, 2, OUTSIDE, 0},
    {act_trim, 2, OUTSIDE, 0},
    {act_add_peer, 15, ANYWHERE | ALWAYS, 0},
    {act_remove_peer, 3, ANYWHERE | ENDS_PEER, 0},
    {act_replace_peer, 3, ANYWHERE | ENDS_PEER, 0},
    {act_wait, 15, OUTSIDE, 0},
    {act_wake, 3, ANYWHERE, 0},
    {act_trywait, 3, OUTSIDE, 0},
    {act_block_in_callback, 3, INSIDE, 0},
    {act_observe, 8, ANYWHERE, 0},
    {act_compute, 15, ANYWHERE | ALWAYS, 0},
    {act_keep_polling, 2, OUTSIDE, 0},
    {act_stall, 2, OUTSIDE, 0},
    {act_close, 2, OUTSIDE | ENDS_NODE, 0},
    {node_kill, 2, OUTSIDE | ENDS_NODE, 0},
};

struct world world;

/* Each seed leaves some actions out and favours others, since a mix of all at once seldom lets any
 * queue grow long. */
static unsigned weights[FCX_COUNT(actions)], total_weight;

void *world_keep(size_t size)
{
    world.kept = sim_grow(world.kept, world.kept_count, sizeof(void *));
    return world.kept[world.kept_count++] = sim_new(size);
}

static void act(struct node *node, unsigned where)
{
    size_t i = 0;
    for (size_t left = sim_below(total_weight); left >= weights[i]; i++)
        left -= weights[i];
    if (actions[i].where & where)
        actions[i].take(node);
}

void act_in_callback(struct node *node)
{
    /* No other thread may start a call once a close has begun. */
    if (node->closer && node->closer != sim_self)
        return;
    while (sim_chance(world.callback_rate))
        act(node, INSIDE);
}

static void draw_features(void)
{
    static const struct {
        uint64_t bits;
        size_t odds;
    } choices[] = {
        {FABCTX_SOURCE, 2},  {FABCTX_AM, 2},    {FABCTX_RMA, 5},   {FABCTX_RMA | FABCTX_ATOMIC, 3},
        {FABCTX_THREADS, 4}, {FABCTX_SLEEP, 2}, {FABCTX_DEVICE, 6}};
    for (size_t i = 0; i < FCX_COUNT(choices); i++)
        if (sim_one_in(choices[i].odds))
            world.features |= choices[i].bits;
    if (world.rank_count > DEVICE_RANKS_MAX)
        world.features &= ~(uint64_t)FABCTX_DEVICE;
    if (world.features & FABCTX_DEVICE || sim_one_in(3))
        world.features |= FABCTX_MATCH;
}

static void draw_faults(void)
{
    struct sim_faults *faults = &sim.faults;
    faults->refusal = (unsigned)SIM_PICK(0, 50, 300, 600);
    /* Errors excuse so much that they would hide what a removal or a restart loses. */
    if (world.orderly || world.only_restarts || sim_one_in(4))
        return;
    faults->allocation = (unsigned)SIM_PICK(0, 5, 30, 100);
    faults->post_error = (unsigned)SIM_PICK(0, 0, 5, 30);
    faults->completion_error = (unsigned)SIM_PICK(0, 0, 5, 30);
    faults->reset = (unsigned)SIM_PICK(0, 0, 3, 15);
    faults->setup_error = (unsigned)SIM_PICK(0, 0, 30);
    faults->device_error = (unsigned)SIM_PICK(0, 0, 30);
}

static void draw_world(const struct scenario *scenario)
{
    world = (struct world){.rank_count = (unsigned)SIM_PICK(3, 3, 3, 4, 5)};
    if (scenario->ranks)
        world.rank_count = scenario->ranks;
    world.ranks = world_keep(world.rank_count * sizeof(struct node *));
    world.hosts = (unsigned)SIM_PICK(1, 2, world.rank_count);
    world.orderly = sim_one_in(3);
    draw_features();
    world.services = history_has_channel() && sim_one_in(2);
    world.rankless = world.services && sim_one_in(2);
    if (scenario->only_restarts) {
        world.features = FABCTX_AM | FABCTX_SOURCE;
        world.only_restarts = world.services = world.rankless = true;
        world.orderly = false;
    }
    sim_provider_draw(world.features);
    if (world.features & FABCTX_DEVICE && sim_one_in(4))
        world.device_path = sim_provider.device_memory ? FABCTX_PATH_DIRECT : FABCTX_PATH_STAGED;
    world.timeout_rate = (unsigned)SIM_PICK(0, 50, 300);
    world.callback_rate = (unsigned)SIM_PICK(0, 200, 450);
    world.reply_rate = (unsigned)SIM_PICK(0, 300, 1000);
    /* With FABCTX_DEVICE, only a message above 64 KiB travels in chunks. */
    world.longest = world.features & FABCTX_DEVICE ? 200000 : 20000;
    total_weight = 0;
    for (size_t i = 0; i < FCX_COUNT(actions); i++) {
        unsigned where = actions[i].where;
        unsigned factor = (unsigned)SIM_PICK(where & ALWAYS ? 1 : 0, 1, 1, 3);
        if (world.only_restarts)
            factor = where & ENDS_NODE ? RESTART_FACTOR : 1;
        bool barred = actions[i].feature & ~world.features ||
                      (world.orderly && where & (ENDS_PEER | ENDS_NODE)) ||
                      (world.only_restarts && where & ENDS_PEER);
        weights[i] = barred ? 0 : factor * actions[i].weight;
        total_weight += weights[i];
    }
    SIM_LOG("%u ranks on %u hosts, features %#" PRIx64 "%s%s", world.rank_count, world.hosts,
            world.features, world.services ? ", services" : "", world.rankless ? ", no ranks" : "");
}

static void step(void)
{
    unsigned rank = (unsigned)sim_below(world.rank_count);
    /* Rank 0 has all others for its clients. */
    if (neighbour_count(rank) < world.rank_count && sim_one_in(4))
        rank = 0;
    struct node *node = world.ranks[rank];
    sim.now += (int64_t)sim_below(LONGEST_STEP);
    if (node) {
        sim_enter(node->process);
        sim_network_offload(node->process);
    }
    if (node_is_callable(node))
        act(node, OUTSIDE);
    else if (node && node->state == NODE_OPEN && node->process->threads && sim_one_in(50))
        act_wake(node);
    else if (node && node->ep && !world.orderly && sim_one_in(200))
        node_kill(node);
    else if (node && node->state == NODE_CLOSED && sim_one_in(10))
        node_exit(node);
    else if (!node || (!node->ep && sim_one_in(20)))
        node_start(rank);
    sim_gpu_advance();
    sim_threads_run();
}

static void free_world(void)
{
    for (unsigned rank = 0; rank < world.rank_count; rank++) {
        for (struct node *node = world.ranks[rank]; node; node = node->predecessor) {
            node_exit(node);
            FCX_FOR_EACH (link, &node->tagged)
                message_free(ITEM_AT(link, struct message));
            FCX_FOR_EACH (link, &node->active)
                message_free(ITEM_AT(link, struct message));
        }
    }
    while (world.kept_count)
        free(world.kept[--world.kept_count]);
    free(world.kept);
    sim_network_free();
    sim_processes_free();
}

void scenario_run(const struct scenario *scenario)
{
    sim_begin(scenario->seed, scenario->log);
    if (scenario->linear) {
        linear_run(scenario);
        free_world();
        return;
    }
    draw_world(scenario);
    unsigned steps = (unsigned)SIM_PICK(30, 100, 100, 300) * world.rank_count;
    if (scenario->steps)
        steps = scenario->steps;
    sim.fuel += (uint64_t)steps * FUEL_PER_STEP;
    for (unsigned rank = 0; rank < world.rank_count; rank++)
        node_start(rank);
    draw_faults();
    for (unsigned i = 0; i < steps; i++)
        step();
    settle();
    free_world();
}
