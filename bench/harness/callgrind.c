#include "harness/callgrind.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#define CAN_COUNT true
#else
#define CAN_COUNT false
#define CALLGRIND_START_INSTRUMENTATION
#define CALLGRIND_STOP_INSTRUMENTATION
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS
#endif

/* A file in memory, which workers inherit, so that there is none to clean up. */
static FILE *dumps;

void callgrind_begin(void)
{
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
}

void callgrind_end(void)
{
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
}

static bool has_valgrind(void)
{
    char *command[] = {"sh", "-c", "command -v valgrind >/dev/null", NULL};
    pid_t shell;
    int status;
    return posix_spawn(&shell, "/bin/sh", NULL, NULL, command, environ) == 0 &&
           waitpid(shell, &status, 0) == shell && status == 0;
}

const char *const *callgrind_command(void)
{
    static char output[64];
    static const char *const command[] = {"valgrind",
                                          "--tool=callgrind",
                                          "--quiet",
                                          "--vgdb=no",
                                          "--instr-atstart=no",
                                          "--combine-dumps=yes",
                                          "--compress-strings=no",
                                          "--compress-pos=no",
                                          output,
                                          NULL};
    if (!CAN_COUNT)
        fatal("counting instructions needs valgrind/callgrind.h; install valgrind (on Fedora "
              "valgrind-devel) and build fabctx again");
    if (!dumps && !has_valgrind())
        fatal("counting instructions needs valgrind, which is not on the PATH; install it");
    if (!dumps)
        dumps = fdopen(memfd_create("callgrind", 0), "r");
    if (!dumps || ftruncate(fileno(dumps), 0))
        fatal("cannot make a file for callgrind: %s", strerror(errno));
    snprintf(output, sizeof(output), "--callgrind-out-file=/proc/self/fd/%d", fileno(dumps));
    return command;
}

/* A name may go on with a recursion depth ('2) or a symbol version (@@GLIBC). */
static bool allocates(const char *function)
{
    static const char *const names[] = {"malloc",   "calloc",         "realloc", "aligned_alloc",
                                        "memalign", "posix_memalign", "mmap"};
    for (size_t i = 0; i < FCX_COUNT(names); i++)
        if (strcspn(function, "'@\n") == strlen(names[i]) && starts_with(function, names[i]))
            return true;
    return false;
}

/* In callgrind's format, "key=value" lines say which code the cost lines after them belong to. */
struct parser {
    bool in_library, in_tracing, in_known_file, calls_allocator;
    bool after_call; /* the next cost is a callee's, which has its own lines too */
};

static void read_cost(const char *line, struct parser *parser, struct counts *counts)
{
    const char *cost = strchr(line, ' ');
    double own = cost && !parser->after_call ? strtod(cost, NULL) : 0;
    parser->after_call = false;
    counts->instructions += own;
    if (!parser->in_library)
        return;
    counts->in_library += own;
    if (parser->in_known_file && isnan(counts->in_tracing))
        counts->in_tracing = 0;
    if (parser->in_tracing)
        counts->in_tracing += own;
}

static void read_setting(const char *line, struct parser *parser, struct counts *counts)
{
    const char *equals = strchr(line, '=');
    if (!equals)
        return;
    const char *value = basename(equals + 1);
    if (starts_with(line, "ob=")) {
        parser->in_library = starts_with(value, "libfabctx.so") || starts_with(value, "libfabctx-");
    } else if (starts_with(line, "fl=") || starts_with(line, "fi=") || starts_with(line, "fe=")) {
        parser->in_known_file = *value != '?';
        parser->in_tracing = strstr(value, "trace"); /* by the name of the source file */
    } else if (starts_with(line, "cfn=")) {
        parser->calls_allocator = allocates(value);
    } else if (starts_with(line, "calls=")) {
        parser->after_call = true;
        counts->allocations += parser->calls_allocator ? strtod(value, NULL) : 0;
    }
}

struct counts callgrind_take(void)
{
    struct counts counts = {.in_tracing = NAN};
    struct parser parser = {0};
    char *line = NULL;
    size_t capacity = 0;
    rewind(dumps);
    while (getline(&line, &capacity, dumps) > 0)
        if (isdigit((unsigned char)*line))
            read_cost(line, &parser, &counts);
        else
            read_setting(line, &parser, &counts);
    free(line);
    if (counts.instructions == 0 || ftruncate(fileno(dumps), 0))
        fatal("callgrind counted nothing; see its messages above");
    return counts;
}
