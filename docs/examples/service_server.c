/*
 * This server sorts arrays for clients that come and go. It needs no launcher and no ranks:
 *
 *     service_server HOST:PORT
 *
 * The main thread makes progress, and so runs every callback. A request passes through these steps:
 *
 *     on_request -> get -> a worker thread sorts -> put -> flush -> the reply
 */
#include "common/launch.h"
#include "service.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORKERS = 2,
    TASKS_PER_CLIENT = 8,
    STALL_MS = 10000 /* a client that holds up a transfer for so long is removed */
};

/* What the server keeps with each peer. */
struct client {
    struct client *next;
    int tasks;
};

struct task {
    struct fabctx_req req;
    struct task *next;
    fabctx_peer peer; /* the number is not given out again while `remote` exists */
    struct fabctx_remote *remote;
    uint64_t id;
    size_t count;
    uint32_t values[];
};

static struct fabctx_ep *ep;
static atomic_bool stopping;
static int arrivals, departures, sorted;

/* The workers take `waiting` tasks, and hand back in `refused` those whose put was refused. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static struct task *waiting, **waiting_end = &waiting, *refused;

/* ---- Clients */

static struct client *clients;

static int on_arrival(void *arg, fabctx_peer peer)
{
    struct client *client = calloc(1, sizeof(*client));
    (void)arg;
    if (!client || fabctx_peer_set_data(ep, peer, client) != 0) {
        free(client);
        return -1;
    }
    client->next = clients;
    clients = client;
    arrivals++;
    return 0;
}

/* Its transfers then complete with an error, which frees their tasks. */
static void remove_client(fabctx_peer peer)
{
    struct client *client = fabctx_peer_data(ep, peer), **at = &clients;
    if (!client)
        return;
    TRY(fabctx_peer_remove(ep, peer));
    while (*at != client)
        at = &(*at)->next;
    *at = client->next;
    free(client);
    departures++;
}

/* A client that closes its endpoint is reported in the same way as one that dies. */
static void on_failure(void *arg, fabctx_peer peer, int status)
{
    (void)arg, (void)status;
    puts(fabctx_last_error());
    remove_client(peer);
}

/* A reply to a client that has just gone fails, and nobody misses it. */
static void reply(fabctx_peer peer, uint64_t id, int status)
{
    struct sort_reply message = {id, status};
    fabctx_am_send(ep, peer, SORT_REPLY, &message, sizeof(message));
}

/* ---- The steps of a task */

static struct task *task_of(struct fabctx_req *req)
{
    return fabctx_container_of(req, struct task, req);
}

static void finish(struct task *task, int status)
{
    struct client *client = fabctx_peer_data(ep, task->peer);
    if (client) {
        client->tasks--;
        reply(task->peer, task->id, status);
    }
    sorted += status == 0;
    fabctx_remote_release(task->remote);
    free(task);
}

static void stalled(struct fabctx_req *req)
{
    remove_client(task_of(req)->peer);
}

static struct fabctx_req *next_step(struct task *task, const struct fabctx_req_ops *ops)
{
    fabctx_req_init(&task->req, ops);
    TRY(fabctx_req_timeout(&task->req, STALL_MS));
    return &task->req;
}

static void flushed(struct fabctx_req *req, const struct fabctx_event *event)
{
    finish(task_of(req), event->status);
}

/* Without the flush, the reply could arrive before the data. */
static void put_done(struct fabctx_req *req, const struct fabctx_event *event)
{
    static const struct fabctx_req_ops ops = {
        .name = "flush", .complete = flushed, .overdue = stalled};
    struct task *task = task_of(req);
    int status =
        event->status ? event->status : fabctx_flush(ep, task->peer, next_step(task, &ops));
    if (status)
        finish(task, status);
}

static int compare(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

/* With FABCTX_THREADS a worker posts by itself. */
static void *work(void *arg)
{
    static const struct fabctx_req_ops ops = {
        .name = "put", .complete = put_done, .overdue = stalled};
    pthread_mutex_lock(&mutex);
    while (waiting || !stopping) {
        struct task *task = waiting;
        if (!task) {
            pthread_cond_wait(&has_work, &mutex);
            continue;
        }
        waiting = task->next;
        if (!waiting)
            waiting_end = &waiting;
        pthread_mutex_unlock(&mutex);
        qsort(task->values, task->count, sizeof(uint32_t), compare);
        int status = fabctx_put(ep, task->remote, 0, task->values, task->count * sizeof(uint32_t),
                                NULL, next_step(task, &ops));
        pthread_mutex_lock(&mutex);
        if (status) {
            task->next = refused;
            refused = task;
            fabctx_wake(ep);
        }
    }
    pthread_mutex_unlock(&mutex);
    return arg;
}

static void finish_refused(void)
{
    pthread_mutex_lock(&mutex);
    struct task *task = refused;
    refused = NULL;
    pthread_mutex_unlock(&mutex);
    for (struct task *next; task; task = next) {
        next = task->next;
        finish(task, -EIO);
    }
}

static void fetched(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct task *task = task_of(req);
    if (event->status || stopping) {
        finish(task, event->status ? event->status : -ESHUTDOWN);
        return;
    }
    pthread_mutex_lock(&mutex);
    *waiting_end = task;
    waiting_end = &task->next;
    pthread_cond_signal(&has_work);
    pthread_mutex_unlock(&mutex);
}

static int start(struct client *client, fabctx_peer peer, uint64_t id, struct fabctx_remote *remote)
{
    static const struct fabctx_req_ops ops = {
        .name = "get", .complete = fetched, .overdue = stalled};
    size_t count = fabctx_remote_size(remote) / sizeof(uint32_t), bytes = count * sizeof(uint32_t);
    if (bytes > SERVICE_MAX_BYTES || client->tasks == TASKS_PER_CLIENT)
        return bytes > SERVICE_MAX_BYTES ? -EMSGSIZE : -EBUSY;
    struct task *task = malloc(sizeof(*task) + bytes);
    if (!task)
        return -ENOMEM;
    *task = (struct task){.peer = peer, .remote = remote, .id = id, .count = count};
    int status = fabctx_get(ep, remote, 0, task->values, bytes, NULL, next_step(task, &ops));
    if (status)
        free(task);
    client->tasks += status == 0;
    return status;
}

/* One client's bad request must not stop the server. */
static void on_request(void *arg, fabctx_peer peer, const void *payload, size_t len)
{
    const struct sort_request *request = payload;
    const size_t head = offsetof(struct sort_request, key);
    struct fabctx_remote *remote = NULL;
    (void)arg;
    if (len < head)
        return;
    int status = fabctx_remote_import(ep, peer, request->key, len - head, &remote);
    if (!status)
        status = start(fabctx_peer_data(ep, peer), peer, request->id, remote);
    if (status) {
        fabctx_remote_release(remote);
        reply(peer, request->id, status);
    }
}

/* ---- The main thread */

static void stop(int number)
{
    (void)number;
    stopping = true;
    fabctx_wake(ep); // NOLINT(bugprone-signal-handler): it is async-signal-safe
}

int main(int count, char **arguments)
{
    if (count != 2)
        errx(2, "usage: service_server HOST:PORT");
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .features = SERVICE_FEATURES | FABCTX_THREADS,
                                  .rank = FABCTX_RANK_NONE,
                                  .job = SERVICE_JOB,
                                  .listen = arguments[1]};
    struct fabctx_ep_info info = {.size = sizeof(info)};
    pthread_t workers[WORKERS];
    TRY(fabctx_ep_open(&opts, &ep));
    TRY(fabctx_ep_on_peer_arrival(ep, on_arrival, NULL));
    TRY(fabctx_ep_on_peer_failure(ep, on_failure, NULL));
    TRY(fabctx_am_handle(ep, SORT_REQUEST, on_request, NULL));
    TRY(fabctx_ep_query(ep, &info));
    for (int i = 0; i < WORKERS; i++)
        EXPECT(pthread_create(&workers[i], NULL, work, NULL) == 0);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("listening on %s\n", info.listen);

    while (!stopping) {
        if (fabctx_wait(ep, -1) < 0)
            warnx("%s", fabctx_last_error());
        finish_refused();
    }

    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&has_work);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    finish_refused();
    TRY(fabctx_ep_close(ep, 1000));
    for (struct client *next; clients; clients = next) {
        next = clients->next;
        free(clients);
    }
    printf("%d clients came, %d left, and %d arrays were sorted\n", arrivals, departures, sorted);
    return 0;
}
