#include "compare/relay.h"

#include "harness/channel.h"
#include "harness/paths.h"
#include "harness/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORDS_MAX 48
#define LAUNCHER_CHECK_MS 100

static const struct mpi_setup *setup;
static int rank_socket = -1;
static pid_t launcher; /* only in rank 0's proxy, which starts it */

static void launch(void)
{
    const char *words[WORDS_MAX + 3] = {0};
    size_t count = 0;
    for (; setup->command[count] && count < WORDS_MAX; count++)
        words[count] = setup->command[count];
    words[0] = getenv(setup->command[0]);
    if (!words[0])
        fatal("%s does not name a launcher; run make compare", setup->command[0]);
    char *program = path_beside_program(setup->program);
    words[count++] = program;
    words[count] = self.job;

    if (setup->on_fabctx) {
        setenv("FABCTX_PROVIDER", setup->provider, 1);
        setenv("FABCTX_NIC", self.fabric.nic, 1);
    }

    /* The launcher must not inherit the channel, or the coordinator would not see this process
     * exit. */
    const char *channel = getenv(WORKER_VARIABLE);
    if (channel)
        fcntl((int)strtol(channel, NULL, 10), F_SETFD, FD_CLOEXEC);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int error = posix_spawnp(&launcher, words[0], &files, NULL, (char **)words, environ);
    if (error)
        fatal("cannot run %s: %s; `make deps compare` installs it", words[0], strerror(error));
    posix_spawn_file_actions_destroy(&files);
    free(program);
}

static void accept_rank(int listener)
{
    while (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, LAUNCHER_CHECK_MS) <= 0)
        if (launcher && waitpid(launcher, NULL, WNOHANG))
            fatal("the launcher of %s ended without starting its ranks", setup->name);
    rank_socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred caller;
    socklen_t len = sizeof(caller);
    if (getsockopt(rank_socket, SOL_SOCKET, SO_PEERCRED, &caller, &len) || caller.uid != geteuid())
        fatal("another user's process connected in place of the MPI rank");
}

static void round_trip(const void *bytes, size_t len, struct result *result)
{
    struct message reply;
    channel_send(rank_socket, MESSAGE_TASK, bytes, len);
    if (!channel_receive(rank_socket, &reply))
        fatal("its MPI rank has ended");
    if (reply.kind == MESSAGE_FAILURE)
        fatal("%s", reply.bytes);
    memcpy(result, reply.bytes, sizeof(*result));
    free(reply.bytes);
}

void relay_open(void)
{
    for (setup = mpi_setups; strcmp(setup->workload.name, self.workload) != 0; setup++)
        continue;
    struct sockaddr_un address = relay_address(self.job, self.rank);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
        listen(listener, 1))
        fatal("cannot listen for an MPI rank: %s", strerror(errno));
    worker_barrier();
    if (self.rank == 0)
        launch();
    accept_rank(listener);
    close(listener);

    struct rank_setup first = {.settings = settings, .worker_config = self};
    sched_getaffinity(0, sizeof(first.processors), &first.processors);
    round_trip(&first, sizeof(first), &(struct result){0});
}

void relay_run(const struct task *task, struct result *result)
{
    round_trip(task, sizeof(*task), result);
}

void relay_close(void)
{
    int status = 0;
    close(rank_socket);
    if (launcher && (waitpid(launcher, &status, 0) < 0 || status))
        fatal("the launcher of %s reports a failure", setup->name);
}
