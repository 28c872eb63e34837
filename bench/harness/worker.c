#include "harness/worker.h"

#include "harness/channel.h"
#include "harness/paths.h"
#include "harness/process.h"
#include "harness/registry.h"
#include "harness/shm_files.h"
#include "workloads/cuda.h"

#include <fabctx/peer.h>

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* While it waits, a worker makes progress for this long between looks at its channel, and this
 * many times between looks at the clock. */
#define PROGRESS_SLICE (100 * FCX_US)
#define PROGRESS_BURST 64

struct worker_config self;
static int coordinator = -1;
static const struct workload *workload;
static bool opened, replied;

/* The coordinator was killed before it could clean up, so each worker removes its own files. */
static void end_as_orphan(int number)
{
    (void)number;
    shm_files_unlink();
    _exit(EXIT_FAILURE);
}

static _Noreturn void clean_up_and_exit(void)
{
    shm_files_track(getpid());
    shm_files_unlink();
    _exit(EXIT_FAILURE);
}

static struct message receive(void)
{
    struct message message;
    if (!channel_receive(coordinator, &message))
        clean_up_and_exit();
    return message;
}

void worker_fail(const char *text)
{
    if (coordinator < 0)
        return;
    channel_send(coordinator, MESSAGE_FAILURE, text, strlen(text) + 1);
    /* Wait to be killed. If we exited, a peer could report the lost connection before our
     * failure. */
    for (;;)
        free(receive().bytes);
}

void fatal_last_error(void)
{
    fatal("%s", fabctx_last_error());
}

/* Returns false for an empty message. */
static bool receive_into(void *object, size_t size)
{
    struct message message = receive();
    if (message.len && message.len != size)
        fatal("the program was replaced while it ran; start it again");
    memcpy(object, message.bytes, message.len);
    free(message.bytes);
    return message.len;
}

/* The target of one-sided operations waits here while they are timed, so it makes few system
 * calls. */
static void progress_until_message(void)
{
    struct pollfd channel = {.fd = coordinator, .events = POLLIN};
    while (poll(&channel, 1, 0) <= 0) {
        for (int64_t until = fcx_now() + PROGRESS_SLICE; fcx_now() < until;)
            for (int i = 0; i < PROGRESS_BURST; i++)
                workload->progress();
        sched_yield();
    }
}

void *worker_allgather(const void *mine, size_t len)
{
    if (!opened)
        shm_files_track(getpid());
    channel_send(coordinator, MESSAGE_ALLGATHER, mine, len);
    if (opened && workload->progress)
        progress_until_message();
    return receive().bytes;
}

void worker_barrier(void)
{
    free(worker_allgather(NULL, 0));
}

void worker_reply(const void *bytes, size_t len)
{
    channel_send(coordinator, MESSAGE_REPLY, bytes, len);
    replied = true;
}

struct fabctx_ep *worker_open_endpoint(void)
{
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = self.fabric.provider,
                                  .nic = settings.nic,
                                  .features = self.fabric.features,
                                  .rank = self.rank,
                                  .job = self.job,
                                  .trace_events = self.traced ? TRACE_EVENTS : 0};
    /* This is fabctx's default, but fabctx would unset it again after the open. Set here, it stays
     * for the probe to pass on to the baselines. */
    if (starts_with(self.fabric.provider, "psm2") || !*self.fabric.provider)
        setenv("PSM2_KASSIST_MODE", "none", 0);
    /* Each figure names its mode, so only `check` leaves that to the variable. */
    if (!starts_with(self.workload, "fabctx-check"))
        unsetenv("FABCTX_MATCHING");
    /* A libpsm2 before version 12 turns CUDA on only if it finds a context when it starts. */
    if (self.fabric.features & FABCTX_DEVICE && cuda_is_present())
        cuda_stream();
    must(fabctx_ep_open(&opts, &ep));
    return ep;
}

static int gather_addresses(void *unused, const void *mine, void *all, size_t len)
{
    (void)unused;
    void *gathered = worker_allgather(mine, len);
    memcpy(all, gathered, self.ranks * len);
    free(gathered);
    return 0;
}

void worker_connect(struct fabctx_ep *ep)
{
    must(fabctx_connect_all(ep, self.ranks, gather_addresses, NULL));
}

static void apply_probed_environment(void)
{
    for (char *entry = self.fabric.environment; *entry; entry += strlen(entry) + 1)
        putenv(entry);
}

static const struct workload *find_workload(const char *name)
{
    for (const struct workload *const *built_in = workloads; *built_in; built_in++)
        if (strcmp((*built_in)->name, name) == 0)
            return *built_in;

    char file[2 * NAME_SIZE];
    snprintf(file, sizeof(file), "fabctx/bench-%s.so", name);
    apply_probed_environment(); /* UCX reads some of it while it is loaded */
    void *module = load_beside_library(file);
    const struct workload *loaded = module ? dlsym(module, WORKLOAD_SYMBOL) : NULL;
    if (!loaded)
        fatal("the baseline is missing: %s; build fabctx again with that library's headers",
              dlerror());
    return loaded;
}

int worker_main(int channel)
{
    coordinator = channel;
    shm_files_init();
    sigaction(ORPHAN_SIGNAL, &(struct sigaction){.sa_handler = end_as_orphan}, NULL);
    receive_into(&settings, sizeof(settings));
    receive_into(&self, sizeof(self));
    workload = find_workload(self.workload);
    if (workload->raw)
        apply_probed_environment();
    if (workload->open)
        workload->open();
    opened = true;
    worker_barrier(); /* others may still be connecting to us */
    worker_reply(NULL, 0);

    struct task task;
    while (receive_into(&task, sizeof(task))) {
        struct result result = {0};
        replied = false;
        workload->run(&task, &result);
        if (!replied)
            worker_reply(&result, sizeof(result));
    }
    if (workload->close)
        workload->close();
    return EXIT_SUCCESS;
}
