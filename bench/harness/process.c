#include "harness/process.h"

#include "harness/affinity.h"
#include "harness/shm_files.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_EXEC_FAILED 127 /* as in the shell */

/* Guards `running` and the list of shm_files.h against signal_thread. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct process *running;
static sigset_t ending_signals;

/* Waits for a change of state, and leaves the process unreaped. */
static void await(const struct process *process, int events)
{
    siginfo_t info;
    while (waitid(P_PID, (id_t)process->pid, &info, events | WNOWAIT) < 0 && errno == EINTR)
        continue;
}

void process_track_shm_files(const struct process *process)
{
    pthread_mutex_lock(&lock);
    shm_files_track(process->pid);
    pthread_mutex_unlock(&lock);
}

int process_reap(struct process *process, bool force)
{
    int status = 0;
    pthread_mutex_lock(&lock);
    if (force) {
        /* Stop it first, so that it creates no file after they have been listed. */
        kill(process->pid, SIGSTOP);
        await(process, WSTOPPED | WEXITED);
        shm_files_track(process->pid);
        kill(process->pid, SIGKILL);
    }
    await(process, WEXITED);
    shm_files_track(process->pid);
    waitpid(process->pid, &status, 0);

    struct process **link = &running;
    while (*link != process)
        link = &(*link)->next;
    *link = process->next;
    process->pid = 0;
    if (!running)
        shm_files_clear();
    pthread_mutex_unlock(&lock);
    return status;
}

void processes_kill(void)
{
    pthread_mutex_lock(&lock);
    /* Stop them all first, so that none reports the death of a peer as an error. */
    for (const struct process *process = running; process; process = process->next)
        kill(process->pid, SIGSTOP);
    while (running)
        process_reap(running, true);
    pthread_mutex_unlock(&lock);
}

/* A thread of its own, so that signals are handled while the main thread is blocked in PMIx. */
static void *signal_thread(void *unused)
{
    int number;
    while (sigwait(&ending_signals, &number))
        continue;
    /* Never unlocked, so that the main thread starts and reaps no more workers. */
    pthread_mutex_lock(&lock);
    processes_kill();
    signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &ending_signals, NULL);
    raise(number);
    return unused;
}

void processes_init(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    shm_files_init();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&ending_signals);
    for (size_t i = 0; i < FCX_COUNT(numbers); i++) {
        struct sigaction action;
        sigaction(numbers[i], NULL, &action);
        if (action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&ending_signals, numbers[i]);
    }
    /* Workers inherit the mask, so a signal to the process group reaches only the coordinator. */
    pthread_sigmask(SIG_BLOCK, &ending_signals, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, signal_thread, NULL))
        fatal("cannot start a thread; raise the limit on processes");
    pthread_detach(thread);
}

/* Between fork and exec, in a process that has threads: only async-signal-safe calls. */
static _Noreturn void become_worker(const char **command, int channel, const cpu_set_t *cpus)
{
    prctl(PR_SET_PDEATHSIG, ORPHAN_SIGNAL);
    fcntl(channel, F_SETFD, 0);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* keeps providers' output out of the report */
    sched_setaffinity(0, sizeof(*cpus), cpus);
    execvp(command[0], (char **)command);
    _exit(EXIT_EXEC_FAILED);
}

void process_start(struct process *process, const char *const *wrapper, int cpu_index)
{
    const char *command[WRAPPER_MAX + 2] = {0};
    size_t words = 0;
    for (; wrapper[words] && words < WRAPPER_MAX; words++)
        command[words] = wrapper[words];
    char *program = realpath("/proc/self/exe", NULL), number[16];
    if (!program)
        fatal("cannot find this program's own file: %s", strerror(errno));
    command[words] = program;

    cpu_set_t cpus;
    affinity_choose(cpu_index, &cpus);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        fatal("cannot make a socket for a rank: %s", strerror(errno));
    snprintf(number, sizeof(number), "%d", ends[1]);
    setenv(WORKER_VARIABLE, number, 1);

    pthread_mutex_lock(&lock);
    pid_t pid = fork();
    if (pid == 0)
        become_worker(command, ends[1], &cpus);
    if (pid < 0)
        fatal("cannot start a rank: %s", strerror(errno));
    *process = (struct process){pid, ends[0], running};
    running = process;
    pthread_mutex_unlock(&lock);
    close(ends[1]);
    free(program);
}
