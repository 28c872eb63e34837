#include "frame/worker.h"

#include "frame/channel.h"
#include "frame/leftovers.h"
#include "frame/process.h"
#include "frame/tables.h"

#include <fabctx/ep.h>
#include <fabctx/peer.h>

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct assignment self;
static int conductor = -1;
static const struct driver *driver;
static bool opened, answered;

/* The conductor was killed outright, so nobody else will clean up. */
static void end_as_orphan(int number)
{
    (void)number;
    leftovers_remove();
    _exit(EXIT_FAILURE);
}

static _Noreturn void end(void)
{
    leftovers_note(getpid());
    leftovers_remove();
    _exit(EXIT_FAILURE);
}

static struct message receive(void)
{
    struct message message;
    if (!channel_receive(conductor, &message))
        end();
    return message;
}

void worker_fail(const char *text)
{
    if (conductor < 0)
        return;
    channel_send(conductor, MESSAGE_FAILURE, text, strlen(text) + 1);
    /* Stay until killed: a peer that saw us go could report that in place of the cause. */
    for (;;)
        free(receive().bytes);
}

void fail_as_library_says(void)
{
    fatal("%s", fabctx_last_error());
}

static bool receive_into(void *object, size_t size)
{
    struct message message = receive();
    if (message.len && message.len != size)
        fatal("the program was replaced while it ran; start it again");
    memcpy(object, message.bytes, message.len);
    free(message.bytes);
    return message.len;
}

/* The target of one-sided operations waits here, so system calls are kept rare. */
static void progress_until_called(void)
{
    struct pollfd channel = {.fd = conductor, .events = POLLIN};
    while (poll(&channel, 1, 0) <= 0) {
        for (int64_t until = fcx_now() + 100 * FCX_US; fcx_now() < until;)
            for (int i = 0; i < 64; i++)
                driver->progress();
        sched_yield();
    }
}

void *worker_gather(const void *mine, size_t len)
{
    if (!opened)
        leftovers_note(getpid());
    channel_send(conductor, MESSAGE_GATHER, mine, len);
    if (opened && driver->progress)
        progress_until_called();
    return receive().bytes;
}

void worker_barrier(void)
{
    free(worker_gather(NULL, 0));
}

void worker_answer(const void *bytes, size_t len)
{
    channel_send(conductor, MESSAGE_ANSWER, bytes, len);
    answered = true;
}

struct fabctx_ep *worker_open_endpoint(void)
{
    struct fabctx_ep *ep;
    struct fabctx_ep_opts opts = {.size = sizeof(opts),
                                  .provider = self.site.provider,
                                  .nic = settings.nic,
                                  .features = self.site.features,
                                  .rank = self.rank,
                                  .job = self.job,
                                  .trace_events = self.traced ? TRACE_EVENTS : 0};
    /* fabctx's default, which it would take back after the open. The baselines need it too. */
    if (strncmp(self.site.provider, "psm2", strlen("psm2")) == 0 || !*self.site.provider)
        setenv("PSM2_KASSIST_MODE", "none", 0);
    must(fabctx_ep_open(&opts, &ep));
    return ep;
}

static int gather_addresses(void *unused, const void *mine, void *all, size_t len)
{
    (void)unused;
    void *shares = worker_gather(mine, len);
    memcpy(all, shares, self.ranks * len);
    free(shares);
    return 0;
}

void worker_connect(struct fabctx_ep *ep)
{
    must(fabctx_connect_all(ep, self.ranks, gather_addresses, NULL));
}

static void imitate_environment(void)
{
    for (char *entry = self.site.environment; *entry; entry += strlen(entry) + 1)
        putenv(entry);
}

static const struct driver *find_driver(const char *name)
{
    for (const struct driver *const *built_in = drivers; *built_in; built_in++)
        if (strcmp((*built_in)->name, name) == 0)
            return *built_in;

    char file[2 * NAME_ROOM];
    snprintf(file, sizeof(file), "fabctx/bench-%s.so", name);
    imitate_environment(); /* UCX reads some of it while it is loaded */
    void *module = load_beside_library(file);
    const struct driver *loaded = module ? dlsym(module, DRIVER_ENTRY) : NULL;
    if (!loaded)
        fatal("the baseline is missing: %s; build fabctx again with that library's headers",
              dlerror());
    return loaded;
}

int worker_main(int channel)
{
    conductor = channel;
    leftovers_begin();
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = end_as_orphan}, NULL);
    receive_into(&settings, sizeof(settings));
    receive_into(&self, sizeof(self));
    driver = find_driver(self.driver);
    if (driver->raw)
        imitate_environment();
    if (driver->open)
        driver->open();
    opened = true;
    worker_barrier(); /* others may still be connecting to us */
    worker_answer(NULL, 0);

    struct order order;
    while (receive_into(&order, sizeof(order))) {
        struct result result = {0};
        answered = false;
        driver->run(&order, &result);
        if (!answered)
            worker_answer(&result, sizeof(result));
    }
    if (driver->close)
        driver->close();
    return EXIT_SUCCESS;
}
