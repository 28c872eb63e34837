/* A node's life, and the calls that run callbacks. */
#include "model/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The library looks at its timers every so many polls. */
#define POLLS_PER_LOOK 34
/* It looks for a stall after 5 s of silence. */
#define TICKS_PER_STALL 23
#define KIB ((size_t)1 << 10)
#define DEFAULT_AM_CAP (16384 * KIB)
#define THREADS_MAX 2
/* How long a close without a limit waits for completed sends to leave. */
#define LONGEST_LINGER (5 * FCX_SECOND)

bool node_is_open(const struct node *node)
{
    return node && node->state == NODE_OPEN;
}

bool node_is_callable(const struct node *node)
{
    return node_is_open(node) && sim.now >= node->process->stopped_until &&
           (!node->process->threads || world.features & FABCTX_THREADS);
}

/* ---- Callbacks ---- */

struct node *callback_begin(void)
{
    SIM_CHECK(sim_self->may_call_back, "a callback runs outside progress, wait and close");
    SIM_CHECK(!sim_self->in_callback, "a callback runs inside another");
    SIM_CHECK(!sim_self->lock_count, "a callback runs under a lock");
    struct node *node = sim_self->process->node;
    SIM_CHECK(!node->calling_back, "two threads run callbacks at once");
    node->calling_back = sim_self->in_callback = true;
    sim_self->callbacks++;
    world.callbacks++;
    return node;
}

void callback_end(void)
{
    if (world.features & FABCTX_THREADS && sim_one_in(2))
        sim_yield();
    sim_self->process->node->calling_back = sim_self->in_callback = false;
}

static void allow_callbacks(void)
{
    sim_self->may_call_back = true;
    sim_self->callbacks = 0;
}

static void check_progress(struct node *node, int result)
{
    sim_self->may_call_back = false;
    SIM_CHECK(sim_self->callbacks == (result > 0 ? result : 0), "%d callbacks are counted as %d",
              sim_self->callbacks, result);
    if (result >= 0)
        return;
    SIM_LOG("progress gives %d: %s", result, fabctx_last_error());
    if (result == -ENOBUFS) {
        SIM_REACHED("progress reports a stall");
        SIM_CHECK(sim_provider.has_peek || sim_provider.max_sends ||
                      strstr(fabctx_last_error(), "has not been added"),
                  "a stall has no cause");
    } else {
        SIM_REACHED("progress reports an error");
        SIM_CHECK(result == -EIO && node->process->faults, "progress gives %d without a cause: %s",
                  result, fabctx_last_error());
    }
    /* Progress keeps one error at a time, so either kind may stand for a loss. */
    if (node->process->faults)
        node->loss_reported_at = ++world.serial;
}

void act_progress(struct node *node)
{
    if (sim_self->in_callback) {
        SIM_REACHED("progress is made from a callback");
        SIM_CHECK(fabctx_progress(node->ep) == 0, "progress from a callback does not give 0");
        return;
    }
    allow_callbacks();
    check_progress(node, fabctx_progress(node->ep));
}

void node_poll_for_a_tick(struct node *node)
{
    sim.now += TICK;
    for (int i = 0; i < POLLS_PER_LOOK; i++)
        act_progress(node);
}

void act_keep_polling(struct node *node)
{
    for (int64_t left = SIM_PICK(1, TICKS_PER_STALL); left; left--)
        node_poll_for_a_tick(node);
}

static void wait_on_thread(void *arg)
{
    struct node *node = arg;
    int timeout_ms = (int)SIM_PICK(0, 1, 3, 20);
    int64_t start = sim.now;
    bool woken_before = sim_one_in(8);
    if (woken_before)
        act_wake(node);
    SIM_LOG("wait for %d ms", timeout_ms);
    allow_callbacks();
    int result = fabctx_wait(node->ep, timeout_ms);
    SIM_LOG("the wait gives %d", result);
    SIM_CHECK(!woken_before || !sim_self->sleeps, "a wait sleeps after a wake");
    /* Another thread's callbacks, and room for active messages, end a wait too. */
    bool may_end_early = node->woken || world.features & (FABCTX_THREADS | FABCTX_AM);
    SIM_CHECK(result || may_end_early || sim.now >= start + timeout_ms * FCX_MS,
              "a wait ends early");
    /* A wake that comes as the time runs out is left for the next wait. */
    node->woken &= result || sim.now >= start + timeout_ms * FCX_MS;
    check_progress(node, result);
}

void act_wait(struct node *node)
{
    if (node->process->threads < THREADS_MAX)
        sim_thread_start(node->process, wait_on_thread, node);
}

void node_check_awake(const struct node *node, const char *call)
{
    SIM_CHECK(!sim_sleeps_on_files(node->process), "a wait sleeps on after %s", call);
}

void act_wake(struct node *node)
{
    node->woken = true;
    fabctx_wake(node->ep);
    node_check_awake(node, "a wake");
}

void act_trywait(struct node *node)
{
    int sleep_ms;
    uint64_t faults = node->process->faults;
    int fd = fabctx_ep_fd(node->ep), status = fabctx_ep_trywait(node->ep, &sleep_ms);
    SIM_CHECK(fd >= 0 || node->process->faults > faults, "there is no file descriptor: %d", fd);
    SIM_CHECK(status == -EAGAIN || (!status && sleep_ms > 0), "trywait gives %d", status);
}

void act_block_in_callback(struct node *node)
{
    int sleep_ms;
    SIM_CHECK(fabctx_wait(node->ep, 1) == -EDEADLK && fabctx_ep_close(node->ep, 0) == -EDEADLK &&
                  fabctx_ep_trywait(node->ep, &sleep_ms) == -EDEADLK,
              "a call that would block is not refused in a callback");
}

/* ---- Observing ---- */

void node_check_counters(struct node *node)
{
    struct fabctx_counters counters = {.size = sizeof(counters)};
    SIM_CHECK(fabctx_ep_counters(node->ep, &counters) == 0, "the counters cannot be read");
    SIM_CHECK(counters.posted == node->posted && counters.completed == node->completed &&
                  counters.outstanding == node->op_count && !counters.stray,
              "the counters say %" PRIu64 " posted and %" PRIu64 " completed, not %" PRIu64
              " and %" PRIu64,
              counters.posted, counters.completed, node->posted, node->completed);
    if (counters.backlog)
        SIM_REACHED("a request waits in a backlog");
    cache_check_counters(node);
    if (world.features & FABCTX_AM)
        am_check_counters(node);
}

void act_observe(struct node *node)
{
    static FILE *nowhere;
    node_check_counters(node);
    if (!sim_one_in(8))
        return;
    if (!nowhere)
        nowhere = fopen("/dev/null", "we");
    fabctx_ep_dump(node->ep, nowhere);
    SIM_CHECK(!node->traces || fabctx_ep_write_trace(node->ep, nowhere) == 0,
              "no trace is written");
}

static void stalled(void *arg, int stalled_ms)
{
    struct node *node = callback_begin();
    SIM_REACHED("the watchdog calls back");
    /* With FABCTX_MATCH, an inject that waits its turn counts too. */
    SIM_CHECK(arg == node && stalled_ms > 0 && (node->op_count || world.features & FABCTX_MATCH),
              "the watchdog has no cause");
    act_in_callback(node);
    callback_end();
}

/* ---- Opening ---- */

static void configure(struct node *node)
{
    node->domain = fabctx_ep_domain(node->ep);
    node->info.size = sizeof(node->info);
    node->address_len = sizeof(node->address);
    struct fabctx_cache_opts cache = {.size = sizeof(cache)};
    cache.flags = (uint64_t)SIM_PICK(0, 0, FABCTX_CACHE_KEEP_HOST, FABCTX_CACHE_KEEP_NONE);
    cache.max_entries = (size_t)SIM_PICK(0, 2);
    node->idle_entries_max = cache.max_entries ? cache.max_entries : SIZE_MAX;
    if (cache.flags == FABCTX_CACHE_KEEP_NONE)
        node->idle_entries_max = 0;
    SIM_CHECK(fabctx_ep_query(node->ep, &node->info) == 0 &&
                  fabctx_ep_address(node->ep, node->address, &node->address_len) == 0 &&
                  fabctx_domain_configure(node->domain, &cache) == 0 &&
                  fabctx_ep_on_peer_failure(node->ep, peer_failed, node) == 0,
              "a new endpoint refuses a call: %s", fabctx_last_error());
    SIM_CHECK(fabctx_ep_name(node->ep, node->name, &(size_t){sizeof(node->name)}) == 0,
              "there is no name");
    snprintf(node->port, sizeof(node->port), "%s", node->info.listen);
    node->accepts = world.services && (world.only_restarts || !sim_one_in(4));
    if (node->accepts)
        SIM_CHECK(fabctx_ep_on_peer_arrival(node->ep, peer_arrived, node) == 0,
                  "the arrival callback is refused");
    if (sim_one_in(8))
        fabctx_ep_watchdog(node->ep, (int)SIM_PICK(1, 100), stalled, node);
    if (world.features & FABCTX_AM)
        am_listen(node);
    /* A stream cannot wait where the path is forced to direct. */
    if (world.features & FABCTX_DEVICE && world.device_path != FABCTX_PATH_DIRECT && sim_one_in(2))
        node->stream = sim_gpu_stream();
    if (world.features & FABCTX_RMA)
        act_open_window(node);
}

static void check_clean(const struct sim_process *process)
{
    sim_network_check_clean(process);
    sim_gpu_check_clean(process);
    sim_process_check_clean(process);
}

static struct node *open_node(unsigned rank)
{
    struct node *node = world_keep(sizeof(*node));
    struct fcx_link *lists[] = {&node->peers,  &node->removed_peers, &node->ops,  &node->tagged,
                                &node->active, &node->windows,       &node->keys, &node->unflushed};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        fcx_list_init(lists[i]);
    node->rank = rank;
    node->process = sim_process_create(rank % world.hosts);
    node->process->node = node;
    node->impatient = !world.orderly && !world.only_restarts && sim_one_in(16);
    node->traces = sim_one_in(5);
    node->am_cap = (size_t)SIM_PICK(512, 512, 512, 1024, 1024, DEFAULT_AM_CAP / KIB) * KIB;
    sim_enter(node->process);

    bool listens = world.services && sim_provider.has_ports && sim_one_in(2);
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = SIM_PROVIDER,
                                  .features = world.features,
                                  .rank = world.rankless ? FABCTX_RANK_NONE : rank,
                                  .connect_timeout_ms = node->impatient ? 5 : 0,
                                  .trace_events = node->traces ? 16 : 0,
                                  .am_memory = node->am_cap,
                                  .unexpected_memory = sim_one_in(2) ? 1024 * KIB : 0,
                                  .device_path = world.device_path,
                                  .device_ring_memory = SIM_GPU_ALLOCATION_MAX,
                                  .pinned_memory = (size_t)SIM_PICK(1024, 2048) * KIB,
                                  .listen = listens ? "127.0.0.1:0" : NULL};
    int status = fabctx_ep_open(&opts, &node->ep);
    SIM_LOG("open as rank %u: %d", rank, status);
    if (!status)
        return node;
    SIM_REACHED("an open fails");
    SIM_CHECK(node->process->faults, "an open gives %d: %s", status, fabctx_last_error());
    check_clean(node->process);
    sim_process_end(node->process);
    return NULL;
}

static bool remove_everywhere(unsigned rank)
{
    for (unsigned i = 0; i < neighbour_count(rank); i++) {
        struct node *other = world.ranks[neighbour(rank, i)];
        for (struct peer *peer; other && other->ep && (peer = peer_of_rank(other, rank));) {
            if (!node_is_callable(other))
                return false;
            sim_enter(other->process);
            peer_remove(peer);
            if (!peer->removed)
                return false;
        }
    }
    return true;
}

void node_start(unsigned rank)
{
    struct node *old = world.ranks[rank];
    bool tidy = !world.rankless && sim_one_in(2);
    struct node *node = !tidy || remove_everywhere(rank) ? open_node(rank) : NULL;
    if (!node)
        return;
    world.ranks[rank] = node;
    node->predecessor = old;
    node->generation = old ? old->generation + 1 : 0;
    configure(node);
    if (old)
        SIM_REACHED("a rank is started again");
    /* Some peers are left to be added later, after their messages have arrived. */
    for (unsigned i = 0; i < neighbour_count(rank); i++) {
        struct node *other = world.ranks[neighbour(rank, i)];
        size_t odds = world.services ? 2 : 16;
        sim_enter(node->process);
        if (node_is_open(other) && !sim_one_in(odds))
            peer_add(node, other->rank);
        if (node_is_callable(other) && !sim_one_in(odds)) {
            sim_enter(other->process);
            peer_add(other, rank);
        }
    }
}

/* ---- Ending ---- */

static void close_on_thread(void *arg)
{
    struct node *node = arg;
    SIM_LOG("close with %d ms to drain", node->drain_ms);
    node->state = NODE_CLOSING;
    node->closer = sim_self;
    node->drain_ends = fcx_deadline(sim.now, node->drain_ms);
    int64_t linger_ends = node->drain_ms < 0 ? sim.now + LONGEST_LINGER : node->drain_ends;
    allow_callbacks();
    int status = fabctx_ep_close(node->ep, node->drain_ms);
    sim_self->may_call_back = false;
    SIM_LOG("the close gives %d", status);
    SIM_CHECK(!status || status == FABCTX_UNCONFIRMED, "a close gives %d", status);
    SIM_CHECK(!status || (node->drain_ms && sim.now >= linger_ends),
              "a close is unconfirmed, though it has not used up its time");
    SIM_CHECK(!node->op_count, "the close keeps #%" PRIu64,
              ITEM_AT(node->ops.next, struct op)->serial);
    if (status)
        SIM_REACHED("a close is unconfirmed");
    node->unconfirmed |= status || !node->drain_ms;
    /* No progress is left to report an error. */
    if (node->process->faults)
        node->loss_reported_at = ++world.serial;
    node->state = NODE_CLOSED;
    node->ep = NULL;
    rma_leave(node);
    check_clean(node->process);
}

void node_close(struct node *node, int drain_ms)
{
    world.stopped_any = true;
    node->drain_ms = drain_ms;
    sim_thread_start(node->process, close_on_thread, node);
}

void act_close(struct node *node)
{
    node_close(node, (int)SIM_PICK(0, 1, 20, 100));
}

void node_exit(struct node *node)
{
    /* Its closing thread may still be releasing memory. */
    if (node->process->state != SIM_RUNNING ||
        (node->state == NODE_CLOSED && node->process->threads))
        return;
    sim_gpu_kill(node->process);
    sim_process_end(node->process);
}

void node_kill(struct node *node)
{
    SIM_REACHED("a process is killed");
    node->state = NODE_KILLED;
    node->ep = NULL;
    node->unconfirmed = true;
    sim_network_kill(node->process);
    FCX_FOR_EACH (link, &node->ops)
        op_free(ITEM_AT(link, struct op));
    rma_leave(node);
    node_exit(node);
}

void act_stall(struct node *node)
{
    SIM_REACHED("a process is stopped for a while");
    node->process->stopped_until = sim.now + SIM_PICK(1, 10, 300) * FCX_MS;
}
