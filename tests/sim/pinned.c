/* Faults that the simulator has found, and rules that its model cannot see. Each is a scenario that
 * does not depend on how seeds are drawn. They use the scripted back end and the simulated
 * processes, but not the model. */
#include "backend/control.h"

#include <fabctx.h>

#include <criterion/criterion.h>

#include <errno.h>
#include <string.h>

#define PENDING 1
#define LEAST_AM_CAP ((size_t)512 << 10)
#define MAX_AM 15360
#define EAGER_MAX 1024

enum {
    A,
    B,
    C,
    RANKS
};

struct request {
    struct fabctx_req req;
    int status;
};

static struct {
    struct sim_process *process;
    struct fabctx_ep *ep; /* NULL once it is closed or killed */
    int close_status;
} ranks[RANKS];

/* Enters the rank's process. */
static struct fabctx_ep *at(int rank)
{
    sim_enter(ranks[rank].process);
    return ranks[rank].ep;
}

static void add(int rank, int other)
{
    char address[FABCTX_ADDRESS_MAX];
    size_t len = sizeof(address);
    fabctx_peer peer;
    cr_assert_eq(fabctx_ep_address(at(other), address, &len), 0);
    cr_assert_eq(fabctx_peer_add(at(rank), address, len, &peer), 0);
    cr_assert_eq(peer, (fabctx_peer)other);
}

/* Peer i is rank i everywhere. Nothing takes any time, and there are no faults. */
static void start(uint64_t features, struct sim_provider provider)
{
    sim_begin(1, NULL);
    sim_provider = provider;
    sim_provider.tag_bits = 64;
    sim_provider.max_eager = EAGER_MAX;
    for (int rank = 0; rank < RANKS; rank++) {
        struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                      .features = features,
                                      .rank = (uint32_t)rank,
                                      .am_memory = LEAST_AM_CAP};
        sim_enter(ranks[rank].process = sim_process_create(0));
        cr_assert_eq(fabctx_ep_open(&opts, &ranks[rank].ep), 0, "%s", fabctx_last_error());
    }
    for (int pair = 0; pair < RANKS * RANKS; pair++)
        add(pair / RANKS, pair % RANKS);
}

static void kill_rank(int rank)
{
    ranks[rank].ep = NULL;
    sim_network_kill(ranks[rank].process);
    sim_gpu_kill(ranks[rank].process);
    sim_process_end(ranks[rank].process);
}

static void stop(void)
{
    for (int rank = 0; rank < RANKS; rank++)
        if (ranks[rank].process->state == SIM_RUNNING)
            kill_rank(rank);
    sim_network_free();
    sim_processes_free();
}

TestSuite(pinned, .fini = stop, .timeout = 120);

static void run(int one, int other)
{
    for (int round = 0; round < 20; round++) {
        sim.now += FCX_MS;
        cr_assert_geq(fabctx_progress(at(one)), 0, "%s", fabctx_last_error());
        cr_assert_geq(fabctx_progress(at(other)), 0, "%s", fabctx_last_error());
    }
}

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    fabctx_container_of(req, struct request, req)->status = event->status;
}

static struct fabctx_req *fresh(struct request *request)
{
    static const struct fabctx_req_ops ops = {.complete = completed};
    request->status = PENDING;
    fabctx_req_init(&request->req, &ops);
    return &request->req;
}

static void close_a(void *arg)
{
    (void)arg;
    ranks[A].close_status = fabctx_ep_close(ranks[A].ep, 5);
    ranks[A].ep = NULL;
}

static void begin_closing_a(void)
{
    sim_thread_start(ranks[A].process, close_a, NULL);
    sim_threads_run();
}

static int finish_closing_a(void)
{
    sim.now += FCX_SECOND;
    while (ranks[A].ep)
        sim_threads_run();
    return ranks[A].close_status;
}

Test(pinned, a_first_inject_is_not_tried_on_a_peer_that_is_gone)
{
    start(0, (struct sim_provider){.check_before_connect = true, .tries_inject = true});
    kill_rank(C);
    uint64_t state = sim.random_state;
    cr_assert_eq(fabctx_inject(at(A), C, 0, "", 1), -ECONNRESET);
    cr_assert_eq(sim.random_state, state, "the back end was asked to inject");
}

Test(pinned, a_first_send_is_not_tried_on_a_peer_that_is_gone_when_memory_is_short)
{
    struct request send;
    start(0, (struct sim_provider){.check_before_connect = true});
    kill_rank(C);
    sim.faults.next_allocation = true;
    cr_assert_eq(fabctx_send(at(A), C, 0, "", 1, NULL, fresh(&send)), -ENOMEM);
    cr_assert_eq(fabctx_send(at(A), C, 0, "", 1, NULL, fresh(&send)), -ECONNRESET);
}

/* A's key of some memory of a rank. */
static struct fabctx_remote *reach(int rank)
{
    static char memory[8], key[FABCTX_KEY_MAX];
    size_t key_len = sizeof(key);
    struct fabctx_mem *mem;
    struct fabctx_remote *remote;
    cr_assert_eq(fabctx_mem_register(fabctx_ep_domain(at(rank)), memory, sizeof(memory),
                                     FABCTX_MEM_REMOTE_WRITE, &mem),
                 0);
    cr_assert_eq(fabctx_mem_export(mem, key, &key_len), 0);
    cr_assert_eq(fabctx_remote_import(at(A), rank, key, key_len, &remote), 0);
    return remote;
}

Test(pinned, a_flush_fails_with_the_status_of_the_put_that_it_waited_for)
{
    struct request put, flush;
    start(FABCTX_RMA, (struct sim_provider){0});
    struct fabctx_remote *remote = reach(B);
    sim.faults.refusal = 1000;
    fabctx_req_timeout(fresh(&put), 1);
    cr_assert_eq(fabctx_put(at(A), remote, 0, "x", 1, NULL, &put.req), 0);
    cr_assert_eq(fabctx_flush(at(A), B, fresh(&flush)), 0);
    run(A, B);
    sim.faults.refusal = 0;
    run(A, B);
    cr_assert_eq(put.status, -ETIMEDOUT);
    cr_assert_eq(flush.status, -ETIMEDOUT);
}

Test(pinned, a_put_that_has_left_does_not_time_out_when_its_notice_loses_the_peer)
{
    struct request put;
    start(FABCTX_RMA, (struct sim_provider){0});
    struct fabctx_remote *remote = reach(B);
    fabctx_req_timeout(fresh(&put), 1);
    cr_assert_eq(fabctx_put_notify(at(A), remote, 0, "x", 1, NULL, 0, &put.req), 0);
    sim.faults.refusal = 1000;
    run(A, B);
    cr_assert_eq(put.status, PENDING);
    cr_assert_eq(fabctx_peer_remove(at(A), B), 0);
    run(A, B);
    cr_assert_eq(put.status, -ECONNRESET);
}

static void append_letter(void *text, fabctx_peer source, const void *payload, size_t len)
{
    (void)source;
    strncat(text, payload, len);
}

Test(pinned, active_messages_keep_their_order_when_their_channel_finds_no_memory)
{
    char handled[4] = "";
    start(FABCTX_AM, (struct sim_provider){.full_batches = true});
    fabctx_am_handle(at(B), 0, append_letter, handled);
    for (const char *letter = "abc"; *letter; letter++) {
        cr_assert_eq(fabctx_am_send(at(A), B, 0, letter, 1), 0);
        cr_assert_eq(fabctx_am_flush(at(A)), 0);
    }
    sim.faults.next_allocation = true;
    run(B, B);
    cr_assert_not(sim.faults.next_allocation);
    cr_assert_str_eq(handled, "abc");
}

static void count_failure(void *count, fabctx_peer peer, int status)
{
    cr_assert(peer == A && status == -ECONNRESET);
    ++*(int *)count;
}

/* B fails to receive the second of A's messages. */
static void lose_message(const char *letters)
{
    char handled[4] = "";
    int failures = 0;
    start(FABCTX_AM, (struct sim_provider){.max_done = MAX_AM});
    fabctx_am_handle(at(B), 0, append_letter, handled);
    fabctx_ep_on_peer_failure(at(B), count_failure, &failures);
    for (const char *letter = letters; *letter; letter++) {
        cr_assert_eq(fabctx_am_send(at(A), B, 0, letter, 1), 0);
        cr_assert_eq(fabctx_am_flush(at(A)), 0);
        sim.faults.completion_error = *letter == 'b' ? 1000 : 0;
        fabctx_progress(at(B));
        fabctx_progress(at(B));
        sim.faults.completion_error = 0;
    }
    for (int i = 0; i < 5; i++) {
        sim.now += FCX_SECOND;
        run(A, B);
    }
    cr_assert_str_eq(handled, "a");
    cr_assert_eq(failures, 1);
}

Test(pinned, no_message_is_handled_after_one_that_was_lost)
{
    lose_message("abc");
}

Test(pinned, the_loss_of_a_last_message_fails_its_sender)
{
    lose_message("ab");
}

static void readd(int rank, int other)
{
    cr_assert_eq(fabctx_peer_remove(at(rank), other), 0);
    add(rank, other);
}

Test(pinned, a_goodbye_that_the_next_hello_has_passed_ends_nothing)
{
    char handled[4] = "";
    start(FABCTX_AM, (struct sim_provider){0});
    fabctx_am_handle(at(B), 0, append_letter, handled);
    for (const char *letter = "abc"; *letter; letter++) {
        if (*letter == 'b')
            readd(A, B);
        cr_assert_eq(fabctx_am_send(at(A), B, 0, letter, 1), 0);
        cr_assert_eq(fabctx_am_flush(at(A)), 0);
        run(A, B);
    }
    cr_assert_str_eq(handled, "abc");
}

static void remove_sender_once(void *count, fabctx_peer source, const void *payload, size_t len)
{
    (void)payload;
    (void)len;
    if (++*(int *)count == 1)
        cr_assert_eq(fabctx_peer_remove(ranks[A].ep, source), 0);
}

Test(pinned, a_peer_that_is_replaced_twice_in_a_row_gets_its_credit_back)
{
    static char payload[MAX_AM];
    int handled = 0;
    start(FABCTX_AM, (struct sim_provider){.full_batches = true, .max_done = 2 * MAX_AM});
    fabctx_am_handle(at(A), 0, remove_sender_once, &handled);
    fabctx_am_handle(at(B), 0, append_letter, (char[2]){0});
    while (fabctx_am_send(at(B), A, 0, payload, MAX_AM) == 0)
        continue;
    run(A, A);
    add(A, B);
    cr_assert_eq(fabctx_am_send(at(A), B, 0, NULL, 0), 0);
    cr_assert_eq(fabctx_peer_remove(at(A), B), 0);
    add(A, B);
    run(A, B);
    cr_assert_eq(handled, 2, "the message that waited for credit has not come");
}

Test(pinned, packs_of_a_removed_peer_do_not_keep_the_receive_buffers_after_a_lack_of_memory)
{
    char handled[2] = {0};
    start(FABCTX_AM, (struct sim_provider){0});
    fabctx_am_handle(at(A), 0, append_letter, handled);
    cr_assert_eq(fabctx_peer_remove(at(A), C), 0);
    /* More packs than the least cap has receive buffers, each of which fails to be copied. */
    for (int i = 0; i < 8; i++) {
        cr_assert_eq(fabctx_am_send(at(C), A, 0, "c", 1), 0);
        run(C, C);
        sim.faults.next_allocation = true;
        run(A, A);
    }
    sim.faults.next_allocation = false;
    cr_assert_eq(fabctx_am_send(at(B), A, 0, "b", 1), 0);
    run(A, B);
    cr_assert_str_eq(handled, "b");
}

static void forward_to_c(void *forwards, fabctx_peer source, const void *payload, size_t len)
{
    (void)source;
    if (forwards)
        cr_assert_eq(fabctx_am_send(ranks[A].ep, C, 0, payload, len), 0);
}

/* C takes nothing, so A's packs for it pile up, one by one, past the point where A is busy. */
Test(pinned, headers_stop_whatever_the_number_of_packs_that_wait)
{
    static char payload[MAX_AM];
    start(FABCTX_AM, (struct sim_provider){0});
    fabctx_am_handle(at(A), 0, forward_to_c, NULL);
    fabctx_am_handle(at(A), 1, forward_to_c, payload);
    int status = 0, packs = 0;
    for (; !status; packs++) {
        status = fabctx_am_send(at(B), A, 1, payload, MAX_AM);
        /* This takes B past half of its window, so that it asks A for a header. */
        if (!status)
            cr_assert_eq(fabctx_am_send(at(B), A, 0, payload, MAX_AM), 0);
        run(A, B);
        uint64_t activity = sim.activity;
        run(A, B);
        cr_assert_eq(sim.activity, activity, "with %d packs sent, traffic never ends", packs);
    }
    cr_assert(status == -EAGAIN && packs > 10);
}

Test(pinned, a_receive_that_hangs_does_not_make_a_close_hide_lost_sends)
{
    static char message[2 * EAGER_MAX];
    struct request long_send, receive, send;
    start(0, (struct sim_provider){.lingers = true, .silent = true});
    cr_assert_eq(fabctx_send(at(C), A, 0, message, sizeof(message), NULL, fresh(&long_send)), 0);
    cr_assert_eq(fabctx_send(at(A), B, 0, "x", 1, NULL, fresh(&send)), 0);
    run(A, A);
    kill_rank(C);
    cr_assert_eq(
        fabctx_recv(at(A), FABCTX_PEER_ANY, 0, 0, message, sizeof(message), NULL, fresh(&receive)),
        0);
    begin_closing_a();
    cr_assert_eq(finish_closing_a(), FABCTX_UNCONFIRMED);
    cr_assert(send.status == 0 && receive.status == -ECANCELED);
}

Test(pinned, a_send_that_completes_in_the_last_poll_of_a_close_is_not_confirmed)
{
    struct request send;
    start(0, (struct sim_provider){.lingers = true});
    sim.faults.refusal = 1000;
    cr_assert_eq(fabctx_send(at(A), B, 0, "x", 1, NULL, fresh(&send)), 0);
    begin_closing_a();
    sim.faults.refusal = 0;
    cr_assert_eq(finish_closing_a(), FABCTX_UNCONFIRMED);
    cr_assert_eq(send.status, 0);
}

Test(pinned, a_flush_that_succeeds_at_the_end_of_a_close_does_not_hide_lost_sends)
{
    struct request send, put, flush;
    start(FABCTX_RMA, (struct sim_provider){.lingers = true});
    struct fabctx_remote *remote = reach(A);
    cr_assert_eq(fabctx_send(at(A), B, 0, "x", 1, NULL, fresh(&send)), 0);
    cr_assert_eq(fabctx_put(at(A), remote, 0, "x", 1, NULL, fresh(&put)), 0);
    run(A, A);
    sim.faults.refusal = 1000;
    cr_assert_eq(fabctx_flush(at(A), A, fresh(&flush)), 0);
    begin_closing_a();
    sim.faults.refusal = 0;
    cr_assert_eq(finish_closing_a(), FABCTX_UNCONFIRMED);
    cr_assert(send.status == 0 && flush.status == 0);
}

Test(pinned, an_empty_send_in_stream_order_is_not_cancelled_once_it_has_left)
{
    struct request send;
    struct fabctx_message message = {.peer = B, .req = fresh(&send)};
    start(FABCTX_DEVICE, (struct sim_provider){0});
    struct fabctx_ep *ep = at(A);
    cr_assert_eq(fabctx_stream_exchange(ep, sim_gpu_stream(), &message, 1, NULL, 0), 0);
    sim.now += FCX_SECOND;
    sim_gpu_advance();
    /* The provider takes the send, and then needs long to report it. */
    sim_provider.latency = FCX_SECOND;
    fabctx_progress(ep);
    cr_assert_eq(fabctx_cancel(ep, &send.req), 0);
    run(A, B);
    cr_assert_eq(send.status, PENDING);
    sim.now += 60 * FCX_SECOND;
    run(A, B);
    cr_assert_eq(send.status, 0);
}

Test(pinned, a_long_message_keeps_the_registrations_that_were_released_in_flight)
{
    static char sent[100000] = "first", received[sizeof(sent)];
    struct fabctx_mem *mem;
    struct request send, receive;
    start(FABCTX_DEVICE, (struct sim_provider){0});
    cr_assert_eq(fabctx_mem_register(fabctx_ep_domain(at(A)), sent, sizeof(sent), 0, &mem), 0);
    cr_assert_eq(fabctx_send(at(A), B, 0, sent, sizeof(sent), mem, fresh(&send)), 0);
    fabctx_mem_release(mem);
    cr_assert_eq(fabctx_mem_register(fabctx_ep_domain(at(B)), received, sizeof(sent), 0, &mem), 0);
    cr_assert_eq(
        fabctx_recv(at(B), FABCTX_PEER_ANY, 0, 0, received, sizeof(sent), mem, fresh(&receive)), 0);
    fabctx_mem_release(mem);
    run(A, B);
    cr_assert(send.status == 0 && receive.status == 0);
    cr_assert_arr_eq(received, sent, sizeof(sent));
}

/* Past three eighths of the cap, even without the packs that C's window lets through. */
#define PACKS_TO_BE_BUSY 18

static void pass_on_to_c(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    static const char longest[MAX_AM];
    for (int i = 0; i < PACKS_TO_BE_BUSY; i++)
        cr_assert_eq(fabctx_am_send(arg, C, 1, longest, sizeof(longest)), 0);
    cr_assert_eq(fabctx_am_send(arg, source, 1, payload, len), 0);
}

static void ignore(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)arg, (void)source, (void)payload, (void)len;
}

Test(pinned, the_first_stage_of_a_pipeline_is_refused_while_the_second_is_busy)
{
    start(FABCTX_AM, (struct sim_provider){0});
    for (int rank = 0; rank < RANKS; rank++)
        fabctx_am_handle(at(rank), 1, ignore, NULL);
    fabctx_am_handle(at(B), 0, pass_on_to_c, ranks[B].ep);
    cr_assert_eq(fabctx_am_send(at(A), B, 0, "", 1), 0);
    run(A, B);
    cr_assert_eq(fabctx_am_send(at(A), B, 1, "", 1), -EAGAIN);
    run(B, C);
    run(A, B);
    cr_assert_eq(fabctx_am_send(at(A), B, 1, "", 1), 0);
}
