/* fabctx-bench. harness/bench.h says how it works, and docs/benchmark.md how to add to it. */
#include "harness/launcher.h"
#include "harness/options.h"
#include "harness/process.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fatal(const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    worker_fail(text);
    processes_kill();
    /* Exit without leaving PMIx: the launcher then counts this rank as failed and ends the
     * others. */
    _exit(report_end(text));
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fatal("out of memory for %zu times %zu bytes", count, size);
    return memory;
}

static void prepare_environment(bool opens_endpoints)
{
    /* PSM1, which Debian's libfabric links, would hide a crash behind exit status 1 and a file. */
    setenv("IPATH_NO_BACKTRACE", "1", 0);
    if (launcher.present || *settings.nic || !opens_endpoints)
        return;
    /* Without a launcher all ranks are on this host, so their traffic stays on loopback. */
    static const char *const interfaces[] = {"FI_TCP_IFACE", "FI_NET_IFACE", "FI_SOCKETS_IFACE",
                                             "FI_UDP_IFACE", "UCX_NET_DEVICES"};
    for (size_t i = 0; i < FCX_COUNT(interfaces); i++)
        setenv(interfaces[i], "lo", 0);
}

int main(int argc, char **argv)
{
    const char *channel = getenv(WORKER_VARIABLE);
    if (channel)
        return worker_main((int)strtol(channel, NULL, 10));

    const struct command *const *chosen = options_parse(argc, argv);
    report_begin(chosen[0]->layout);
    processes_init();
    launcher_join();
    prepare_environment(!chosen[0]->only_lists);
    for (const struct command *const *command = chosen; *command; command++)
        if ((*command)->single_process && launcher.ranks > 1)
            fatal("%s looks at one process; run it without a launcher", (*command)->name);

    for (size_t i = 0; i < settings.provider_count; i++)
        for (const struct command *const *command = chosen; *command; command++)
            (*command)->run(settings.providers[i]);

    int status = report_end(NULL);
    /* The launcher ends all ranks at the first failing exit, so the report must be out by then. */
    launcher_barrier();
    launcher_leave();
    return status;
}
