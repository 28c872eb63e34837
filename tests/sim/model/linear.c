/* FABCTX_MATCH against the plainest matcher there is: two lists that are searched from the front.
 *
 * Rank 0 receives from all ranks. One sender at a time sends a burst, and all make progress until
 * nothing moves, so the order of arrival is known. The lists then say exactly which message each
 * receive and each probe must get, and which requests must still be waiting. The provider refuses,
 * delays and reorders as it likes, and allocations fail, but it loses nothing. */
#include "model/model.h"
#include "model/scenario.h"

#include <stdlib.h>
#include <string.h>

#define RANKS_MAX 8
#define HOUR_MS 3600000
#define UNDECIDED 1
#define POLLS_PER_LOOK 34
#define FUEL_PER_STEP 100000

struct party {
    struct sim_process *process;
    struct fabctx_ep *ep;   /* NULL once it is killed */
    fabctx_peer peer, root; /* its number at rank 0, and that of rank 0 here */
    bool failed;            /* rank 0 has been told */
};

/* A send or a receive. A send stands for its message too, and all last until the end of the run. */
struct entry {
    struct fcx_link link; /* on `posted`, `unexpected` or `claimed`, or on none */
    struct fabctx_req req;
    uint64_t serial, tag, ignore;
    struct party *party; /* the sender; NULL in a receive from any */
    char *buf;
    size_t len;
    bool receives, synchronous, timed, in_flight;
    bool withdrawing;    /* a send that is cancelled, unless a receive comes first */
    bool gone;           /* a claimed message whose bytes may have died with their sender */
    int status;          /* that it must end with, or UNDECIDED */
    struct entry *match; /* a receive's send */
    struct fabctx_claim *claim;
    fabctx_peer source; /* of a receive that has matched */
};

static struct linear {
    struct party *parties[RANKS_MAX];
    unsigned count;
    struct fcx_link posted, unexpected, claimed;
    struct entry **entries;
    size_t entry_count, tags, masks;
    unsigned allocation_faults;
    bool small_cap;
    uint64_t callbacks;
} model;

#define ROOT (model.parties[0])
#define FOR_ENTRIES(name, list)                                                                    \
    for (struct entry * (name) = (struct entry *)(list)->next, *name##_next;                       \
         &(name)->link != (list) && (name##_next = (struct entry *)(name)->link.next);             \
         (name) = name##_next)

/* ---- The model ---- */

static bool matches(const struct entry *receive, const struct entry *send)
{
    return !((receive->tag ^ send->tag) & ~receive->ignore) &&
           (!receive->party || receive->party == send->party);
}

static void decide(struct entry *entry, int status)
{
    fcx_list_detach(&entry->link);
    entry->status = status;
}

static void pair(struct entry *receive, struct entry *send)
{
    decide(receive, send->len > receive->len ? -EMSGSIZE : 0);
    decide(send, 0);
    receive->match = send;
    receive->source = send->party->peer;
}

static struct entry *first_message(const struct entry *receive)
{
    FOR_ENTRIES (send, &model.unexpected)
        if (matches(receive, send))
            return send;
    return NULL;
}

static void arrive(struct entry *send)
{
    FOR_ENTRIES (receive, &model.posted) {
        if (matches(receive, send)) {
            pair(receive, send);
            return;
        }
    }
    fcx_list_append(&model.unexpected, &send->link);
}

/* ---- Checking the library ---- */

static void check_received(const struct entry *receive, const struct fabctx_event *event)
{
    const struct entry *send = receive->match;
    size_t len = fcx_min(send->len, receive->len);
    SIM_CHECK(event->tag == send->tag && event->len == len && event->source == receive->source &&
                  memcmp(receive->buf, payload_of(send->serial, len), len) == 0,
              "#%" PRIu64 " does not get message %" PRIu64, receive->serial, send->serial);
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct entry *entry = fabctx_container_of(req, struct entry, req);
    SIM_LOG("#%" PRIu64 " completes: %d", entry->serial, event->status);
    model.callbacks++;
    entry->in_flight = false;
    bool is_eager =
        !entry->receives && !entry->synchronous && entry->status == UNDECIDED && !event->status;
    bool is_lost = entry->match && entry->match->gone && event->status == -ECONNRESET;
    SIM_CHECK(event->status == entry->status || is_eager || is_lost,
              "#%" PRIu64 " ends with %d instead of %d", entry->serial, event->status,
              entry->status);
    if (entry->match && !is_lost)
        check_received(entry, event);
    free(entry->buf);
    entry->buf = NULL;
}

static void failed(void *arg, fabctx_peer peer, int status)
{
    (void)arg, (void)status;
    for (unsigned i = 0; i < model.count; i++) {
        struct party *party = model.parties[i];
        SIM_CHECK(party->peer != peer || !party->ep, "a healthy peer is reported: %s",
                  fabctx_last_error());
        party->failed |= party->peer == peer;
    }
}

static void poll_all(void)
{
    for (unsigned i = 0; i < model.count; i++) {
        struct party *party = model.parties[i];
        sim_enter(party->process);
        int result = party->ep ? fabctx_progress(party->ep) : 0;
        /* A receive buffer that cannot be posted is reported, and tried again. */
        SIM_CHECK(result >= 0 || (result == -EIO && party->process->faults),
                  "progress gives %d: %s", result, fabctx_last_error());
    }
}

static void run_until_quiet(void)
{
    /* Together they outlast a provider's connecting, and the wait for a dead peer's last message.
     */
    static const int64_t pauses[] = {FCX_US, FCX_US, 110 * FCX_MS, FCX_US, FCX_US, FCX_US};
    for (size_t idle = 0; idle < FCX_COUNT(pauses);) {
        uint64_t before = sim.activity + model.callbacks;
        poll_all();
        int64_t next = sim_network_next();
        if (sim.activity + model.callbacks != before || next != FCX_NEVER)
            idle = 0;
        else
            sim.now += pauses[idle++];
        if (next != FCX_NEVER)
            sim.now = (next > sim.now ? next : sim.now) + sim_provider.latency;
    }
}

/* Faults are on only at first, since a few refusals in a row would look like the end. */
static void check_quiet(void)
{
    FOR_ENTRIES (send, &model.unexpected)
        if (send->withdrawing)
            decide(send, -ECANCELED);
    sim.faults.allocation = model.allocation_faults;
    run_until_quiet();
    struct sim_faults faults = sim.faults;
    sim.faults = (struct sim_faults){0};
    run_until_quiet();
    sim.faults.refusal = faults.refusal;
    for (size_t i = 0; i < model.entry_count; i++)
        SIM_CHECK(!model.entries[i]->in_flight || model.entries[i]->status == UNDECIDED,
                  "hang: #%" PRIu64 " never completes", model.entries[i]->serial);
}

/* ---- Steps ---- */

static uint64_t draw_tag(void)
{
    uint64_t number = sim_below(model.tags);
    return number | number << 60;
}

static struct entry draw_receive(void)
{
    uint64_t mask = sim_below(model.masks);
    struct party *from = sim_one_in(2) ? model.parties[sim_below(model.count)] : NULL;
    uint64_t ignore = sim_one_in(16) ? UINT64_MAX : mask | mask << 60;
    return (struct entry){.receives = true, .tag = draw_tag(), .ignore = ignore, .party = from};
}

static size_t draw_len(void)
{
    return (size_t)SIM_PICK(0, 8, 8, 8, 8, 8, 8, 20, 20, 300, 3000, 16000, 40000);
}

static struct entry *enter(struct entry draft, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "entry", .complete = completed};
    struct entry *entry = world_keep(sizeof(*entry));
    *entry = draft;
    entry->serial = ++world.serial;
    entry->len = len;
    entry->buf = sim_new(len + 1);
    entry->status = UNDECIDED;
    entry->in_flight = true;
    entry->timed = sim_one_in(8);
    fcx_list_init(&entry->link);
    fabctx_req_init(&entry->req, &ops);
    if (entry->timed)
        fabctx_req_timeout(&entry->req, HOUR_MS);
    model.entries = sim_grow(model.entries, model.entry_count, sizeof(struct entry *));
    return model.entries[model.entry_count++] = entry;
}

static void posted(const struct entry *entry, int status)
{
    SIM_LOG("#%" PRIu64 " %s tag %#" PRIx64 ", ignore %#" PRIx64 ", %zu bytes", entry->serial,
            entry->receives ? "receives" : "sends", entry->tag, entry->ignore, entry->len);
    SIM_CHECK(!status, "a post gives %d: %s", status, fabctx_last_error());
}

static void send_one(struct party *party, size_t len)
{
    struct entry *send =
        enter((struct entry){.tag = draw_tag(), .party = party, .synchronous = sim_one_in(8)}, len);
    memcpy(send->buf, payload_of(send->serial, len), len);
    arrive(send);
    /* Past the cap an inject is announced, and nothing shows that. */
    if (!model.small_cap && len <= 8 && !send->synchronous && sim_one_in(8) &&
        !fabctx_inject(party->ep, party->root, send->tag, send->buf, len)) {
        completed(&send->req, &(struct fabctx_event){0});
        return;
    }
    posted(send, (send->synchronous ? fabctx_send_sync : fabctx_send)(
                     party->ep, party->root, send->tag, send->buf, len, NULL, &send->req));
}

static void send_burst(void)
{
    struct party *party = model.parties[sim_below(model.count)];
    size_t same_len = sim_one_in(2) ? draw_len() : SIZE_MAX;
    sim_enter(party->process);
    for (int64_t left = party->ep ? SIM_PICK(1, 1, 3, 10, 60) : 0; left; left--)
        send_one(party, same_len == SIZE_MAX ? draw_len() : same_len);
    check_quiet();
}

static fabctx_peer number_of(const struct party *party)
{
    return party ? party->peer : FABCTX_PEER_ANY;
}

static void receive_burst(void)
{
    sim_enter(ROOT->process);
    for (int64_t left = SIM_PICK(1, 1, 3, 10, 60); left; left--) {
        struct entry *receive = enter(draw_receive(), sim_one_in(2) ? 40000 : draw_len());
        struct entry *send = first_message(receive);
        if (send)
            pair(receive, send);
        else if (receive->party && !receive->party->ep)
            receive->status = -ECONNRESET;
        else
            fcx_list_append(&model.posted, &receive->link);
        posted(receive,
               fabctx_recv(ROOT->ep, number_of(receive->party), receive->tag, receive->ignore,
                           receive->buf, receive->len, NULL, &receive->req));
    }
}

static void probe(void)
{
    struct entry pattern = draw_receive(), *send = first_message(&pattern);
    struct fabctx_event found;
    struct fabctx_claim *claim = NULL;
    bool claims = sim_one_in(3);
    sim_enter(ROOT->process);
    int status = fabctx_probe(ROOT->ep, number_of(pattern.party), pattern.tag, pattern.ignore,
                              &found, claims ? &claim : NULL);
    SIM_CHECK(send ? !status && found.tag == send->tag && found.len == send->len &&
                         found.source == send->party->peer
                   : status == -ENOMSG,
              "a probe gives %d, and not message %" PRIu64, status, send ? send->serial : 0);
    if (!send || !claims)
        return;
    send->claim = claim;
    fcx_list_remove(&send->link);
    fcx_list_append(&model.claimed, &send->link);
}

static void receive_claimed(void)
{
    struct entry *send = (struct entry *)random_link(&model.claimed);
    if (!send)
        return;
    struct entry *receive =
        enter((struct entry){.receives = true}, sim_one_in(4) ? draw_len() : send->len);
    pair(receive, send);
    sim_enter(ROOT->process);
    posted(receive, fabctx_recv_claimed(ROOT->ep, send->claim, receive->buf, receive->len, NULL,
                                        &receive->req));
}

static void cancel(struct party *party, struct entry *entry)
{
    SIM_LOG("cancel #%" PRIu64, entry->serial);
    sim_enter(party->process);
    SIM_CHECK(!fabctx_cancel(party->ep, &entry->req), "a cancel is refused");
}

/* The newest may have matched, and the cancel then comes too late. */
static void cancel_receive(void)
{
    struct entry *receive = (struct entry *)random_link(&model.posted);
    if (model.entry_count && sim_one_in(2))
        receive = model.entries[model.entry_count - 1];
    if (!receive || !receive->receives || !receive->in_flight || receive->status == -ECONNRESET)
        return;
    if (receive->status == UNDECIDED)
        decide(receive, -ECANCELED);
    cancel(ROOT, receive);
}

/* Until the next progress, a receive or a claim can still take the message. */
static void cancel_send(void)
{
    struct entry *send =
        (struct entry *)random_link(sim_one_in(4) ? &model.claimed : &model.unexpected);
    if (!send || !send->in_flight)
        return;
    send->withdrawing = true;
    cancel(send->party, send);
    if (sim_one_in(2))
        (sim_one_in(2) ? receive_burst : probe)();
    check_quiet();
}

static void look_at_timers(void)
{
    for (int i = 0; i < POLLS_PER_LOOK; i++)
        poll_all();
}

static void let_time_outs_pass(void)
{
    check_quiet();
    const struct fcx_link *lists[] = {&model.posted, &model.unexpected};
    for (size_t i = 0; i < FCX_COUNT(lists); i++)
        FOR_ENTRIES (entry, lists[i])
            if (entry->timed && entry->in_flight)
                decide(entry, -ETIMEDOUT);
    sim.now += 2 * (HOUR_MS * FCX_MS);
    look_at_timers();
    check_quiet();
}

static fabctx_peer add(const struct party *at, const struct party *other)
{
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer peer;
    sim_enter(other->process);
    fabctx_ep_address(other->ep, address, &len);
    sim_enter(at->process);
    SIM_CHECK(!fabctx_peer_add(at->ep, address, len, &peer), "an add fails: %s",
              fabctx_last_error());
    return peer;
}

static void start(unsigned rank)
{
    struct party *party = model.parties[rank] = world_keep(sizeof(*party));
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = SIM_PROVIDER,
                                  .features = world.features,
                                  .unexpected_memory = model.small_cap ? 1 << 20 : 0};
    party->process = sim_process_create(0);
    sim_enter(party->process);
    SIM_CHECK(!fabctx_ep_open(&opts, &party->ep), "an open fails: %s", fabctx_last_error());
    party->peer = add(ROOT, party);
    party->root = rank ? add(party, ROOT) : party->peer;
}

/* What it had only announced goes with it. What has arrived stays until its removal. */
static void kill_sender(struct party *party)
{
    FOR_ENTRIES (send, &model.unexpected)
        if (send->party == party && send->in_flight)
            fcx_list_detach(&send->link);
    FOR_ENTRIES (receive, &model.posted)
        if (receive->party == party)
            decide(receive, -ECONNRESET);
    for (size_t i = 0; i < model.entry_count; i++) {
        struct entry *send = model.entries[i];
        if (!send->receives && send->party == party && send->in_flight) {
            send->gone = true;
            send->in_flight = false;
        }
    }
    party->ep = NULL;
    sim_enter(party->process);
    sim_network_kill(party->process);
    sim_process_end(party->process);
    while (!party->failed) {
        sim.now += TICK;
        look_at_timers();
    }
}

static void kill_or_replace(void)
{
    unsigned rank = 1 + (unsigned)sim_below(model.count - 1);
    struct party *party = model.parties[rank];
    check_quiet();
    if (party->ep) {
        kill_sender(party);
        check_quiet();
        return;
    }
    FOR_ENTRIES (send, &model.unexpected)
        if (send->party == party)
            fcx_list_detach(&send->link);
    sim_enter(ROOT->process);
    SIM_CHECK(!fabctx_peer_remove(ROOT->ep, party->peer), "a removal fails");
    party->peer = FABCTX_PEER_ANY;
    start(rank);
}

static void close_all(void)
{
    for (size_t i = 0; i < model.entry_count; i++)
        if (model.entries[i]->in_flight)
            model.entries[i]->status = -ECANCELED;
    sim.faults = (struct sim_faults){0};
    /* Rank 0 goes last, or its goodbye would fail the others' sends. */
    for (unsigned i = model.count; i--;) {
        struct party *party = model.parties[i];
        if (!party->ep)
            continue;
        sim_enter(party->process);
        fabctx_ep_on_peer_failure(party->ep, NULL, NULL);
        fabctx_ep_close(party->ep, 0);
        sim_network_check_clean(party->process);
        sim_process_check_clean(party->process);
    }
    for (size_t i = 0; i < model.entry_count; i++) {
        SIM_CHECK(!model.entries[i]->in_flight, "a close keeps a request");
        free(model.entries[i]->buf);
    }
    for (unsigned i = 0; i < model.count; i++)
        if (model.parties[i]->ep)
            sim_process_end(model.parties[i]->process);
}

void linear_run(const struct scenario *scenario)
{
    static void (*const steps[])(void) = {
        send_burst,     send_burst,    send_burst,    send_burst,         send_burst,
        receive_burst,  receive_burst, receive_burst, receive_burst,      probe,
        probe,          probe,         probe,         receive_claimed,    cancel_receive,
        cancel_receive, cancel_send,   cancel_send,   let_time_outs_pass, kill_or_replace};
    world = (struct world){.features = FABCTX_MATCH | (sim_one_in(4) ? FABCTX_THREADS : 0)};
    model =
        (struct linear){.count = scenario->ranks ? (unsigned)fcx_min(scenario->ranks + 1, RANKS_MAX)
                                                 : (unsigned)SIM_PICK(3, 4, 5)};
    /* Many masks use up the patterns that the library can index. */
    model.tags = (size_t)SIM_PICK(1, 3, 16, 500);
    model.masks = (size_t)SIM_PICK(1, 1, 2, 4, 32);
    model.allocation_faults = (unsigned)SIM_PICK(0, 0, 100);
    model.small_cap = sim_one_in(3);
    fcx_list_init(&model.posted);
    fcx_list_init(&model.unexpected);
    fcx_list_init(&model.claimed);
    sim_provider_draw(world.features);
    for (unsigned rank = 0; rank < model.count; rank++)
        start(rank);
    sim_enter(ROOT->process);
    fabctx_ep_on_peer_failure(ROOT->ep, failed, NULL);
    sim.faults.refusal = (unsigned)SIM_PICK(0, 50, 300);
    for (unsigned left = scenario->steps ? scenario->steps : 60; left; left--) {
        sim.fuel += FUEL_PER_STEP;
        steps[sim_below(FCX_COUNT(steps))]();
    }
    check_quiet();
    close_all();
    free(model.entries);
}
