/* The end of a run. With faults off, every node makes progress until nothing more happens. Then all
 * between live peers must have finished, and every close must leave nothing behind. */
#include "model/model.h"

/* The library probes so many of its local peers in each tick without traffic. */
#define PROBES_PER_TICK 16
/* One for the time-out, and one for the grace period after it. */
#define TICKS_UNTIL_OVERDUE 2
#define LAST_MESSAGES_MAX 4
#define TICKS_FOR_PROBES 260
#define FUEL_PER_TICK 400

#define FOR_OPEN_NODES(name)                                                                       \
    for (struct node * (name) = next_open(0); (name); (name) = next_open((name)->rank + 1))

/* It also enters the node's process. */
static struct node *next_open(unsigned rank)
{
    for (; rank < world.rank_count; rank++) {
        if (node_is_callable(world.ranks[rank])) {
            sim_enter(world.ranks[rank]->process);
            return world.ranks[rank];
        }
    }
    return NULL;
}

static uint64_t happenings(void)
{
    return sim.activity + world.callbacks;
}

static void run_until_quiet(void)
{
    /* Together they outlast a provider's connecting, each time-out, and the library's grace. */
    static const int64_t pauses[] = {FCX_US, FCX_US, 110 * FCX_MS, 15 * FCX_MS, FCX_US, FCX_US};
    for (size_t idle = 0; idle < FCX_COUNT(pauses);) {
        uint64_t before = happenings();
        sim_burn_fuel();
        FOR_OPEN_NODES (node)
            act_progress(node);
        sim_gpu_advance();
        sim_threads_run();
        int64_t next = fcx_earlier(sim_network_next(), sim_gpu_next());
        if (next == FCX_NEVER && sim_threads_next() != FCX_NEVER)
            next = sim.now + 5 * FCX_MS;
        if (happenings() != before || next != FCX_NEVER)
            idle = 0;
        else
            sim.now += pauses[idle++];
        if (next != FCX_NEVER)
            sim.now = (next > sim.now ? next : sim.now) + sim_provider.latency + 100 * FCX_US;
    }
}

static struct peer *unreported_death(const struct node *node)
{
    FCX_FOR_EACH (link, &node->peers) {
        struct peer *peer = ITEM_AT(link, struct peer);
        const struct sim_process *process = peer->target->process;
        /* Of a peer that was looked up by its port, the process may not be known. */
        if (!peer->failed && peer->origin != BY_PORT && process->state != SIM_RUNNING &&
            process->host == node->process->host)
            return peer;
    }
    return NULL;
}

static void await_deaths(struct node *node)
{
    /* A tick in which callbacks have run probes nobody. */
    size_t ticks = 2 * (world.rank_count / PROBES_PER_TICK + 1) + 2 * node->op_count + 4;
    for (; unreported_death(node); ticks--) {
        SIM_CHECK(ticks, "the end of the local process p%u is never reported",
                  unreported_death(node)->target->process->index);
        uint64_t before = world.callbacks;
        node_poll_for_a_tick(node);
        ticks += world.callbacks != before;
    }
}

/* Gives each node a healthy peer for each of its live neighbours, and no other. */
static bool mend_peers(void)
{
    bool changed = false;
    FOR_OPEN_NODES (node) {
        FCX_FOR_EACH (link, &node->peers) {
            struct peer *peer = ITEM_AT(link, struct peer);
            if (peer->failed || !node_is_open(peer->target)) {
                peer_remove(peer);
                changed = true;
            }
        }
        for (unsigned i = 0; i < neighbour_count(node->rank); i++) {
            unsigned rank = neighbour(node->rank, i);
            if (node_is_open(world.ranks[rank]) && !peer_of_node(node, world.ranks[rank])) {
                peer_add(node, rank);
                changed = true;
            }
        }
    }
    return changed;
}

static void calm_down(void)
{
    do
        run_until_quiet();
    while (mend_peers());
}

static bool may_await_acceptance(const struct message *message)
{
    return world.services && history_may_end_channel(message->peer);
}

static bool waits_for_channel(void)
{
    FOR_OPEN_NODES (node) {
        FCX_FOR_EACH (link, &node->active)
            if (!message_may_be_lost(ITEM_AT(link, struct message)))
                return true;
        FCX_FOR_EACH (link, &node->ops) {
            const struct op *op = ITEM_AT(link, struct op);
            if (!op->kind->receives && !op->peer && world.services)
                return true;
            if (!op->kind->receives && op->peer && !op->peer->removed &&
                history_may_end_channel(op->peer))
                return true;
        }
        FCX_FOR_EACH (link, &node->tagged) {
            const struct message *message = ITEM_AT(link, struct message);
            if (!message_may_be_lost(message) && may_await_acceptance(message))
                return true;
        }
        if (world.features & FABCTX_AM && fabctx_am_test_sent(node->ep, FABCTX_PEER_ANY))
            return true;
    }
    return false;
}

/* A lost goodbye, hello or acknowledgement shows only after a probe, or the connect time-out. */
static void await_probes(void)
{
    int ticks = history_has_channel() && !world.orderly ? TICKS_FOR_PROBES : 0;
    for (; ticks && waits_for_channel(); ticks--) {
        SIM_REACHED("traffic waits for a probe");
        int64_t now = sim.now;
        FOR_OPEN_NODES (node) {
            sim.now = now;
            sim.fuel += FUEL_PER_TICK;
            node_poll_for_a_tick(node);
        }
        calm_down();
    }
}

/* Limits, and streams that wait, can rightly keep a message from the receive that matches it. */
static void check_nothing_matches(const struct node *node)
{
    if (sim_provider.max_receives || sim_provider.max_sends || world.features & FABCTX_DEVICE)
        return;
    FCX_FOR_EACH (op_link, &node->ops) {
        const struct op *op = ITEM_AT(op_link, struct op);
        if (!op->kind->receives || tagged_may_be_stuck(op) || tagged_may_await_stranger(op))
            continue;
        FCX_FOR_EACH (link, &node->tagged) {
            const struct message *message = ITEM_AT(link, struct message);
            SIM_CHECK(!tagged_must_match(op, message) || message_may_be_lost(message) ||
                          may_await_acceptance(message),
                      "hang: #%" PRIu64 " never gets message %" PRIu64, op->serial,
                      message->serial);
        }
    }
}

/* The oldest go first, since a receive that waits for their room may have a message. */
static bool cancel_receives(size_t most)
{
    bool any = false;
    FOR_OPEN_NODES (node) {
        size_t left = most;
        FCX_FOR_EACH (link, &node->ops) {
            struct op *op = ITEM_AT(link, struct op);
            if (left && op->kind->receives && !op->cancelled) {
                op_cancel(op);
                any = true;
                left--;
            }
        }
    }
    return any;
}

static size_t count_tagged(void)
{
    size_t count = 0;
    FOR_OPEN_NODES (node) {
        FCX_FOR_EACH (link, &node->tagged)
            count++;
        count += node->op_count;
    }
    return count;
}

static void receive_everything(void)
{
    for (size_t before = SIZE_MAX; count_tagged() && count_tagged() < before;) {
        before = count_tagged();
        FOR_OPEN_NODES (node)
            FCX_FOR_EACH (link, &node->tagged)
                tagged_receive(node, ITEM_AT(link, struct message));
        do
            calm_down();
        while (cancel_receives(sim_provider.max_receives ? 2 : SIZE_MAX));
    }
}

/* Whatever has happened, each connection must carry new traffic. */
static void use_every_peer(struct node *node)
{
    for (unsigned i = 0; i < neighbour_count(node->rank); i++) {
        unsigned rank = neighbour(node->rank, i);
        struct peer *peer = peer_of_rank(node, rank);
        if (!peer || !(world.features & FABCTX_AM) || am_send(peer, ID_SIZE, REPLY_NONE))
            continue;
        /* Only the sends just before it can have filled the buffers. */
        run_until_quiet();
        sim_enter(node->process);
        SIM_CHECK(peer->removed || am_send(peer, ID_SIZE, REPLY_NONE),
                  "hang: active messages to p%u are refused for ever",
                  peer->target->process->index);
    }
    if (world.features & FABCTX_RMA)
        rma_flush(node, NULL);
}

/* Later calls in stream order, and later sends, wait behind such an operation. The first of them
 * all still needs a cause of its own. */
static bool stream_stays_before(const struct node *node, uint64_t serial)
{
    FCX_FOR_EACH (link, &node->ops)
        if (ITEM_AT(link, struct op)->in_stream && ITEM_AT(link, struct op)->serial < serial)
            return true;
    return false;
}

static bool may_stay(const struct op *op)
{
    if ((op->in_stream || op->message) && stream_stays_before(op->node, op->serial))
        return true;
    if (op->kind->receives)
        return tagged_may_be_stuck(op);
    return op->peer && op->peer->removed;
}

static bool has_time_out(const struct node *node)
{
    FCX_FOR_EACH (link, &node->ops)
        if (ITEM_AT(link, struct op)->deadline != FCX_NEVER)
            return true;
    return false;
}

/* What was to be cancelled by then must have completed, or have been reported. */
static void check_overdue(const struct node *node, int64_t time)
{
    FCX_FOR_EACH (link, &node->ops) {
        const struct op *op = ITEM_AT(link, struct op);
        bool due = time >= op->deadline || (op->peer && op->peer->removed);
        SIM_CHECK(!due || op->overdue || limit_loses_overdue(op),
                  "#%" PRIu64 " is never reported overdue", op->serial);
    }
}

static void check_finished(struct node *node)
{
    const struct fcx_link *lists[] = {&node->tagged, &node->active};
    for (size_t i = 0; i < FCX_COUNT(lists); i++) {
        FCX_FOR_EACH (link, lists[i]) {
            const struct message *message = ITEM_AT(link, struct message);
            SIM_CHECK(message_may_be_lost(message) ||
                          (message->kind != MESSAGE_ACTIVE &&
                           stream_stays_before(message->peer->node, message->serial)),
                      "%smessage %" PRIu64 " of p%u never arrives", i ? "active " : "",
                      message->serial, message->peer->node->process->index);
        }
    }
    FCX_FOR_EACH (link, &node->ops) {
        const struct op *op = ITEM_AT(link, struct op);
        SIM_CHECK(may_stay(op), "hang: the %s #%" PRIu64 " never completes", op->kind->ops.name,
                  op->serial);
    }
    check_overdue(node, sim.now);
    SIM_CHECK(!node->stream || node->op_count || sim_gpu_stream_idle(node->stream),
              "hang: a stream is never released");
    node_check_counters(node);
}

static bool may_hang_in_close(const struct node *node)
{
    return node->op_count;
}

static void send_last_messages(struct peer *peer)
{
    struct node *node = peer->node, *target = peer->target;
    uint64_t before = world.serial;
    for (size_t left = 1 + sim_below(LAST_MESSAGES_MAX); left; left--) {
        if (sim_one_in(2))
            tagged_send(peer);
        else if (world.features & FABCTX_AM && sim_one_in(2))
            am_send(peer, sim_below(node->info.max_am + 1), REPLY_NONE);
        else
            tagged_inject(peer);
    }
    sim_enter(target->process);
    FCX_FOR_EACH (link, &target->tagged)
        if (ITEM_AT(link, struct message)->serial > before)
            tagged_receive(target, ITEM_AT(link, struct message));
    sim_enter(node->process);
}

/* A close without a limit must deliver all that was sent to peers that go on making progress. */
static void close_with_traffic(void)
{
    struct node *node = next_open((unsigned)sim_below(world.rank_count));
    if (!node || may_hang_in_close(node))
        return;
    world.last_messages = true;
    FCX_FOR_EACH (link, &node->peers) {
        struct peer *peer = ITEM_AT(link, struct peer);
        if (peer->target != node && !peer->target->op_count &&
            !(history_spoiled(node, peer->target) && history_renewed(node, peer->target)))
            send_last_messages(peer);
    }
    if (node->op_count)
        SIM_REACHED("a close without a limit has sends to wait for");
    node_close(node, -1);
    calm_down();
    if (cancel_receives(SIZE_MAX))
        calm_down();
    /* Only the failure of that node may have let a stream go on to its next send. */
    if (world.features & FABCTX_DEVICE)
        receive_everything();
    FOR_OPEN_NODES (other)
        check_finished(other);
}

void settle(void)
{
    sim_enter(NULL);
    SIM_LOG("---- faults are off");
    sim.faults = (struct sim_faults){0};
    world.calm = true;
    world.timeout_rate = world.callback_rate = 0;
    for (unsigned rank = 0; rank < world.rank_count; rank++)
        if (world.ranks[rank])
            world.ranks[rank]->process->stopped_until = 0;
    run_until_quiet();
    FOR_OPEN_NODES (node)
        await_deaths(node);
    calm_down();
    /* Time-outs are checked before the cancels below, which would end the same requests. */
    int64_t quiet_since = sim.now;
    for (int tick = 0; tick < TICKS_UNTIL_OVERDUE; tick++)
        FOR_OPEN_NODES (node)
            if (has_time_out(node))
                node_poll_for_a_tick(node);
    calm_down();
    FOR_OPEN_NODES (node) {
        check_overdue(node, quiet_since);
        check_nothing_matches(node);
    }
    if (cancel_receives(SIZE_MAX))
        calm_down();
    receive_everything();
    await_probes();
    FOR_OPEN_NODES (node)
        use_every_peer(node);
    FOR_OPEN_NODES (node)
        FCX_FOR_EACH (link, &node->peers)
            tagged_send(ITEM_AT(link, struct peer));
    calm_down();
    receive_everything();
    await_probes();
    receive_everything();
    FOR_OPEN_NODES (node)
        check_finished(node);
    close_with_traffic();

    sim_enter(NULL);
    SIM_LOG("---- all close");
    FOR_OPEN_NODES (node)
        node_close(node, may_hang_in_close(node) ? 1 : (int)SIM_PICK(-1, 0, 1));
    while (sim_threads_next() != FCX_NEVER) {
        sim_gpu_advance();
        sim_threads_run();
        sim.now += FCX_MS;
    }
}
