/*
 * This program runs an RPC server and its clients on adopted queues. Calls arrive in multi-receive
 * buffers, the server sleeps in its own epoll loop, and a client uses a time-out to give up on a
 * call that is not answered.
 */
#include "common/fabric.h"
#include "common/launch.h"

#include <errno.h>
#include <fabctx.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

enum {
    SERVER = 0,
    CLIENTS = 2,
    CALLS = 200
};

enum procedure {
    SQUARE,
    STALL, /* is never answered */
    GOODBYE
};

/* The answer is a tagged message, with `id` as its tag. */
struct call {
    uint32_t client, procedure;
    uint64_t id, argument;
};

static struct fabric f;
static struct fabctx_cq *cq;

static void progress(void *unused)
{
    (void)unused;
    TRY(fabctx_cq_wait(cq, 1));
}

/* Returns whether an fi_* call accepted the request. After -FI_EAGAIN the caller tries again. */
static bool taken(struct fabctx_req *req, ssize_t result)
{
    if (result)
        fabctx_disarm(cq, req);
    if (result != -FI_EAGAIN)
        FI_TRY(result);
    return result == 0;
}

/* ---- The server */

struct inbox {
    struct fabctx_req req;
    bool posted;
    char bytes[32 * sizeof(struct call)]; /* small, so that it fills many times */
};

struct answer {
    struct fabctx_req req;
    struct answer *next;
    uint32_t client;
    uint64_t id, value;
};

static struct answer *unsent;
static int served, goodbyes, buffers_filled;

static void answer_sent(struct fabctx_req *req, const struct fabctx_event *event)
{
    if (event->status)
        warnx("an answer was lost: %s", strerror(-event->status));
    free(fabctx_container_of(req, struct answer, req));
}

/* Runs once for each call. One client's bad message must not stop the server. */
static void call_arrived(struct fabctx_req *req, const struct fabctx_event *event)
{
    static const struct fabctx_req_ops ops = {.name = "answer", .complete = answer_sent};
    struct call call;
    (void)req;
    if (event->status || event->len != sizeof(call))
        return;
    memcpy(&call, event->buf, sizeof(call)); /* messages lie end to end, with no alignment */
    if (call.client == SERVER || call.client > CLIENTS || call.procedure == STALL)
        return;
    goodbyes += call.procedure == GOODBYE;
    served++;

    struct answer *answer = malloc(sizeof(*answer));
    EXPECT(answer);
    *answer = (struct answer){.next = unsent,
                              .client = call.client,
                              .id = call.id,
                              .value = call.argument * call.argument};
    fabctx_req_init(&answer->req, &ops);
    unsent = answer;
}

/* Runs after the buffer's last message. Its event carries no message. */
static void inbox_full(struct fabctx_req *req, const struct fabctx_event *event)
{
    fabctx_container_of(req, struct inbox, req)->posted = false;
    buffers_filled += event->status == 0;
}

static bool post_inbox(struct inbox *inbox)
{
    if (inbox->posted)
        return true;
    struct iovec whole = {inbox->bytes, sizeof(inbox->bytes)};
    struct fi_msg message = {.msg_iov = &whole, .iov_count = 1, .addr = FI_ADDR_UNSPEC};
    message.context = fabctx_arm_multi(cq, f.ep, &inbox->req, whole.iov_base, whole.iov_len);
    EXPECT(message.context);
    inbox->posted = taken(&inbox->req, fi_recvmsg(f.ep, &message, FI_MULTI_RECV | FI_COMPLETION));
    return inbox->posted;
}

static bool post_answers(void)
{
    for (; unsent; unsent = unsent->next) {
        void *context = fabctx_arm(cq, &unsent->req, 0);
        EXPECT(context);
        if (!taken(&unsent->req, fi_tsend(f.ep, &unsent->value, sizeof(unsent->value), NULL,
                                          unsent->client, unsent->id, context)))
            return false;
    }
    return true;
}

static void watch(int epoll, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
}

/* Returns the server's second file descriptor, on which a SIGHUP asks for its statistics. */
static int hangups(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, 0);
}

static void print_statistics(void)
{
    printf("server: %d calls answered, %d buffers filled\n", served, buffers_filled);
    fflush(stdout);
}

static void serve(void)
{
    static const struct fabctx_req_ops ops = {
        .name = "inbox", .partial = call_arrived, .complete = inbox_full};
    static struct inbox inboxes[2];
    fabctx_req_init(&inboxes[0].req, &ops);
    fabctx_req_init(&inboxes[1].req, &ops);

    int epoll = epoll_create1(0), signals = hangups();
    watch(epoll, fabctx_cq_fd(cq));
    watch(epoll, signals);
    while (goodbyes < CLIENTS || unsent) {
        bool all_posted = post_inbox(&inboxes[0]) && post_inbox(&inboxes[1]) && post_answers();
        int limit_ms, status = fabctx_cq_trywait(cq, &limit_ms);
        struct epoll_event ready;
        struct signalfd_siginfo signal;
        if (status == -EAGAIN || (status == 0 && !all_posted))
            limit_ms = status ? 0 : 1;
        else
            TRY(status);
        if (epoll_wait(epoll, &ready, 1, limit_ms) == 1 && ready.data.fd == signals &&
            read(signals, &signal, sizeof(signal)) > 0)
            print_statistics();
        TRY(fabctx_cq_poll(cq, 64));
    }
    EXPECT(served == CLIENTS * (CALLS + 1) && buffers_filled > 0);
    print_statistics();
}

/* ---- A client */

struct future {
    struct fabctx_req req;
    int status; /* 1 while it is pending */
    uint64_t value;
};

static void resolved(struct fabctx_req *req, const struct fabctx_event *event)
{
    fabctx_container_of(req, struct future, req)->status = event->status;
}

static int call(int client, enum procedure procedure, uint64_t *value, int timeout_ms)
{
    static const struct fabctx_req_ops ops = {.name = "future", .complete = resolved};
    static uint64_t last_id;
    struct call call = {client, procedure, ++last_id, *value};
    struct future future = {.status = 1};
    fabctx_req_init(&future.req, &ops);
    TRY(fabctx_req_timeout(&future.req, timeout_ms));

    /* Naming the endpoint lets the time-out cancel the receive. */
    for (;; progress(NULL)) {
        void *context = fabctx_arm_on(cq, f.ep, &future.req, FABCTX_ARM_RECV);
        EXPECT(context);
        if (taken(&future.req, fi_trecv(f.ep, &future.value, sizeof(future.value), NULL,
                                        FI_ADDR_UNSPEC, call.id, 0, context)))
            break;
    }
    ssize_t result;
    while ((result = fi_inject(f.ep, &call, sizeof(call), SERVER)) == -FI_EAGAIN &&
           future.status == 1)
        progress(NULL);
    EXPECT(result == 0 || result == -FI_EAGAIN);
    while (future.status == 1)
        TRY(fabctx_cq_wait(cq, -1));
    *value = future.value;
    return future.status;
}

static void ask(int client)
{
    uint64_t value = 0;
    for (uint64_t i = 0; i < CALLS; i++) {
        value = i + client;
        EXPECT(call(client, SQUARE, &value, 20000) == 0 && value == (i + client) * (i + client));
    }
    EXPECT(call(client, STALL, &value, 50) == -ETIMEDOUT);
    EXPECT(call(client, GOODBYE, &value, 20000) == 0);
    printf("client %d: %d right answers, and one call timed out\n", client, CALLS);
}

static void run(int rank)
{
    struct fi_info *hints = fabric_hints(FI_MSG | FI_TAGGED | FI_MULTI_RECV);
    fabctx_hints(hints);
    f.min_multi_recv = sizeof(struct call);
    fabric_open(&f, hints, FI_WAIT_FD);
    fabric_connect(&f, 1 + CLIENTS, launch_allgather);
    struct fabctx_cq_opts opts = {.size = sizeof(opts),
                                  .info = f.info,
                                  .format = FI_CQ_FORMAT_TAGGED,
                                  .features = FABCTX_SLEEP,
                                  .fabric = f.fabric};
    TRY(fabctx_cq_adopt(f.cq, &opts, &cq));
    if (rank == SERVER)
        serve();
    else
        ask(rank);
    launch_barrier(progress, NULL);
    FI_TRY(fi_close(&f.ep->fid));
    TRY(fabctx_cq_release(cq));
    fabric_close(&f);
}

int main(void)
{
    return launch(1 + CLIENTS, run);
}
