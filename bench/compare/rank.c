/* The tagged loops on MPI, as a program that is built once for each library. See relay.h. */
#include "compare/relay.h"
#include "harness/callgrind.h"
#include "harness/channel.h"
#include "workloads/tagged_loops.h"

#include <mpi.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct settings settings;
struct worker_config self;

static int proxy = -1, source;
static MPI_Request requests[SLOTS];
static bool receive_blocks;

/* ---- What the shared loops expect of a worker */

void fatal(const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (!channel_send(proxy, MESSAGE_FAILURE, text, strlen(text) + 1))
        fprintf(stderr, "%s\n", text);
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        fatal("out of memory");
    return memory;
}

void worker_barrier(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

void callgrind_begin(void)
{
    fatal("MPI's instructions are not counted");
}

void callgrind_end(void)
{
    callgrind_begin();
}

/* ---- The loops. STYLE_INJECT stands for the blocking calls. MPI ends the job on any error. */

FCX_INLINE void post_send(enum style style, size_t slot, uint32_t to, uint64_t tag, const void *buf,
                          size_t len)
{
    (void)slot;
    if (style == STYLE_INJECT)
        MPI_Send(buf, (int)len, MPI_BYTE, (int)to, (int)tag, MPI_COMM_WORLD);
    else
        MPI_Isend(buf, (int)len, MPI_BYTE, (int)to, (int)tag, MPI_COMM_WORLD, &requests[pending++]);
}

FCX_INLINE void post_recv(enum style style, size_t slot, uint64_t tag, void *buf, size_t len)
{
    (void)slot;
    if (style == STYLE_INJECT && receive_blocks)
        MPI_Recv(buf, (int)len, MPI_BYTE, source, (int)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Irecv(buf, (int)len, MPI_BYTE, source, (int)tag, MPI_COMM_WORLD, &requests[pending++]);
}

FCX_INLINE void poll_completions(enum style style)
{
    (void)style;
    /* gcc takes MPICH's constant for an array that is too short. */
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it ignores the count. */
    MPI_Waitall((int)pending, requests, ignore);
    pending = 0;
}

static uint64_t loop(const struct task *task)
{
    receive_blocks = task->test == TEST_PING_PONG;
    return task->style == STYLE_INJECT ? tagged_loop(STYLE_INJECT, task)
                                       : tagged_loop(STYLE_SEND, task);
}

/* ---- Receiving tasks */

static bool receive_into(void *object, size_t size)
{
    struct message message;
    alarm(0);
    if (!channel_receive(proxy, &message))
        return false;
    if (message.len != size)
        fatal("this program and fabctx-compare are from different builds; run make compare");
    memcpy(object, message.bytes, size);
    free(message.bytes);
    /* The coordinator cannot kill an MPI rank, so one that is stuck must end itself. */
    alarm((unsigned)settings.timeout_s);
    return true;
}

/* Also pins this rank. That precedes MPI_Init, so that the library's memory and threads follow. */
static void connect_to_proxy(const char *job)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank)
        rank = getenv("PMI_RANK");
    if (!job || !rank)
        fatal("this program is started by make compare");
    struct sockaddr_un address = relay_address(job, (uint32_t)strtoul(rank, NULL, 10));
    struct rank_setup setup;
    proxy = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (proxy < 0 || connect(proxy, (struct sockaddr *)&address, sizeof(address)) ||
        !receive_into(&setup, sizeof(setup)))
        fatal("fabctx-compare has ended");
    settings = setup.settings;
    self = setup.worker_config;
    source = (int)partner();
    alarm((unsigned)settings.timeout_s);
    if (sched_setaffinity(0, sizeof(setup.processors), &setup.processors))
        fatal("cannot pin the MPI rank");
}

static void check_library(void)
{
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if ((uint32_t)rank != self.rank || (uint32_t)ranks != self.ranks)
        fatal("the launcher belongs to another MPI library; name the right one to make");
#ifdef MPICH
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int len;
    MPI_Get_library_version(version, &len);
    if (!strstr(version, "ch4:ucx"))
        fatal("this MPICH was not built on UCX; use one whose device is ch4:ucx");
#endif
}

int main(int argc, char **argv)
{
    connect_to_proxy(argv[1]);
    MPI_Init(&argc, &argv);
    check_library();
    buffers_open();
    worker_barrier();

    struct task task;
    struct result result = {0};
    while (channel_send(proxy, MESSAGE_REPLY, &result, sizeof(result)) &&
           receive_into(&task, sizeof(task)))
        stopwatch_run(loop, &task, &result);

    alarm((unsigned)settings.timeout_s);
    MPI_Finalize();
    buffers_close();
    return EXIT_SUCCESS;
}
