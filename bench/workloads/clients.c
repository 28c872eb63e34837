/* A server, and clients that come in turn. Each is a process that looks the server up, and sends a
 * request. The server fetches the client's data, where the provider has gets, and replies. Every
 * tenth client is killed as soon as its request has left.
 *
 * The clients are children of a process that was forked before the server opened its endpoint. */
#include "harness/process.h"
#include "harness/shm_files.h"
#include "harness/worker.h"
#include "workloads/peers.h"

#include <fabctx.h>

#include <errno.h>

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define KILLED_ONE_IN 10
#define BULK 65536
/* PSM2 takes seconds to close, so the next client need not wait for that. */
#define CLOSING_MAX 16
#define CLOSE_MS 1000
/* For the provider to let go of the last clients. */
#define SETTLE (2 * FCX_SECOND)

enum {
    REQUEST,
    REPLY
};

struct fetch {
    struct fabctx_req req;
    fabctx_peer client;
    struct fabctx_remote *remote;
    char data[BULK];
};

static struct fabctx_ep *ep;
static int spawner = -1; /* the socket to the clients' parent */
static pid_t spawner_pid;
static uint64_t clients, fetches;
static bool replied;

static void open_endpoint(void)
{
    self.rank = FABCTX_RANK_NONE;
    ep = worker_open_endpoint();
}

/* ---- A client ---- */

static void on_reply(void *arg, fabctx_peer source, const void *payload, size_t len)
{
    (void)arg, (void)source, (void)payload, (void)len;
    replied = true;
}

static _Noreturn void run_client(const char *server_name, bool killed, int done)
{
    static char data[BULK], key[FABCTX_KEY_MAX];
    size_t key_len = exposes_memory() ? sizeof(key) : 0;
    struct fabctx_mem *mem = NULL;
    fabctx_peer server;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_endpoint();
    memset(data, 1, sizeof(data));
    if (key_len) {
        must(fabctx_mem_register(fabctx_ep_domain(ep), data, sizeof(data), FABCTX_MEM_REMOTE_READ,
                                 &mem));
        must(fabctx_mem_export(mem, key, &key_len));
    }
    must(fabctx_am_handle(ep, REPLY, on_reply, NULL));
    must(fabctx_peer_lookup(ep, server_name, &server));
    must(fabctx_am_send(ep, server, REQUEST, key, key_len));
    for (int status; !replied; must(fabctx_wait(ep, 1))) {
        status = fabctx_am_test_sent(ep, server);
        if (status != -EAGAIN && !must(status) && killed)
            raise(SIGKILL);
    }
    close(done);
    fabctx_mem_release(mem);
    must(fabctx_ep_close(ep, CLOSE_MS));
    _exit(EXIT_SUCCESS);
}

/* ---- The clients' parent ---- */

static void reap_one(void)
{
    siginfo_t child = {0};
    waitid(P_ALL, 0, &child, WEXITED | WNOWAIT);
    shm_files_track(child.si_pid);
    waitpid(child.si_pid, NULL, 0);
    if (child.si_status && child.si_status != SIGKILL)
        fatal("a client ended with %s %d", child.si_code == CLD_EXITED ? "status" : "signal",
              child.si_status);
}

static void run_clients(const char *server_name, uint64_t count)
{
    static uint64_t started;
    unsigned running = 0;
    for (; count; count--) {
        int done[2];
        if (pipe(done) != 0)
            fatal("cannot make a pipe: %s", strerror(errno));
        bool killed = ++started % KILLED_ONE_IN == 0;
        pid_t pid = fork();
        if (pid < 0)
            fatal("cannot start a client: %s", strerror(errno));
        if (!pid)
            run_client(server_name, killed, done[1]);
        close(done[1]);
        poll(&(struct pollfd){.fd = done[0]}, 1, -1);
        close(done[0]);
        if (++running == CLOSING_MAX) {
            reap_one();
            running--;
        }
    }
    for (; running; running--)
        reap_one();
}

static void ignore_provider(void *arg, const struct fabctx_provider_info *info)
{
    (void)arg, (void)info;
}

/* The files that killed clients leave count against the server, so they stay until the end. */
static _Noreturn void run_spawner(int server)
{
    static char name[FABCTX_NAME_MAX];
    uint64_t count;
    prctl(PR_SET_PDEATHSIG, ORPHAN_SIGNAL);
    /* libfabric takes long to start, and the clients inherit that. */
    if (!starts_with(self.fabric.provider, "psm"))
        must(fabctx_providers(self.fabric.provider, ignore_provider, NULL));
    if (recv(server, name, sizeof(name), 0) > 0) {
        while (recv(server, &count, sizeof(count), 0) == sizeof(count)) {
            run_clients(name, count);
            send(server, "", 1, MSG_NOSIGNAL);
        }
    }
    shm_files_clear();
    _exit(EXIT_SUCCESS);
}

/* ---- The server ---- */

static void reply(fabctx_peer client)
{
    int status = fabctx_am_send(ep, client, REPLY, NULL, 0);
    if (status != -ECONNRESET && status != -ENOENT)
        must(status);
}

static void fetched(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct fetch *fetch = fabctx_container_of(req, struct fetch, req);
    if (!event->status && (fetch->data[0] != 1 || fetch->data[BULK - 1] != 1))
        fatal("a client's data has arrived damaged");
    if (!event->status)
        reply(fetch->client);
    fabctx_remote_release(fetch->remote);
    free(fetch);
    fetches--;
}

static void on_request(void *arg, fabctx_peer client, const void *key, size_t len)
{
    static const struct fabctx_req_ops ops = {.name = "fetch", .complete = fetched};
    (void)arg;
    if (!len) {
        reply(client);
        return;
    }
    struct fetch *fetch = allocate(1, sizeof(*fetch));
    fetch->client = client;
    fabctx_req_init(&fetch->req, &ops);
    fetches++;
    int status = fabctx_remote_import(ep, client, key, len, &fetch->remote);
    if (!status)
        status = fabctx_get(ep, fetch->remote, 0, fetch->data, BULK, NULL, &fetch->req);
    if (status)
        fetched(&fetch->req, &(struct fabctx_event){.status = status});
}

static int on_arrival(void *arg, fabctx_peer client)
{
    (void)arg, (void)client;
    clients++;
    return 0;
}

static void on_failure(void *arg, fabctx_peer client, int status)
{
    (void)arg, (void)status;
    must(fabctx_peer_remove(ep, client));
    clients--;
}

static void open_server(void)
{
    char name[FABCTX_NAME_MAX];
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0 || (spawner_pid = fork()) < 0)
        fatal("cannot start the clients' parent: %s", strerror(errno));
    close(ends[!spawner_pid]);
    spawner = ends[!!spawner_pid];
    if (!spawner_pid)
        run_spawner(spawner);
    open_endpoint();
    must(fabctx_am_handle(ep, REQUEST, on_request, NULL));
    must(fabctx_ep_on_peer_arrival(ep, on_arrival, NULL));
    must(fabctx_ep_on_peer_failure(ep, on_failure, NULL));
    size_t len = sizeof(name);
    must(fabctx_ep_name(ep, name, &len));
    send(spawner, name, len, MSG_NOSIGNAL);
}

static double count_lines(const char *path)
{
    FILE *file = fopen(path, "re");
    double lines = 0;
    for (int next; file && (next = getc(file)) != EOF;)
        lines += next == '\n';
    if (file)
        fclose(file);
    return lines;
}

/* Shared memory is left out, since it is counted in /dev/shm. */
static double private_bytes(void)
{
    char text[NAME_SIZE] = "", *at = text;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(text, sizeof(text), file))
        fatal("cannot read /proc/self/statm");
    fclose(file);
    strtoul(at, &at, 10);
    double resident = strtod(at, &at);
    return (resident - strtod(at, NULL)) * getpagesize();
}

static void measure(struct result *result)
{
    struct statvfs folder = {0};
    statvfs("/dev/shm", &folder);
    result->values[CLIENTS_MEMORY] = private_bytes();
    result->values[CLIENTS_FDS] = count_open_fds();
    result->values[CLIENTS_MAPPINGS] = count_lines("/proc/self/maps");
    result->values[CLIENTS_DEV_SHM] =
        (double)(folder.f_blocks - folder.f_bfree) * (double)folder.f_frsize;
}

/* A task with no clients lets the server settle, and measures it. */
static void run(const struct task *task, struct result *result)
{
    char done;
    ssize_t got;
    send(spawner, &task->count, sizeof(task->count), MSG_NOSIGNAL);
    while ((got = recv(spawner, &done, 1, MSG_DONTWAIT)) < 0)
        must(fabctx_wait(ep, 1));
    if (!got)
        fatal("the clients' parent has ended");

    if (task->count)
        return;
    while (clients || fetches)
        must(fabctx_wait(ep, 1));
    for (int64_t until = fcx_now() + SETTLE; fcx_now() < until;)
        must(fabctx_wait(ep, 1));
    measure(result);
}

static void close_server(void)
{
    close(spawner);
    waitpid(spawner_pid, NULL, 0);
    must(fabctx_ep_close(ep, 0));
}

const struct workload clients_workload = {
    .name = "fabctx-clients", .open = open_server, .run = run, .close = close_server};
