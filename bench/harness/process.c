#include "harness/process.h"

#include "harness/shm_files.h"

#include <fabctx/base.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Guards the list and the leftovers against the thread that takes signals. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct process *running;
static sigset_t ending_signals;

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
        /* Stopped, it can create nothing between our look and its end. */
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
    /* All stop first, so that none sees another die and complains. */
    for (const struct process *process = running; process; process = process->next)
        kill(process->pid, SIGSTOP);
    while (running)
        process_reap(running, true);
    pthread_mutex_unlock(&lock);
}

/* A thread, so that signals count also while the main one is blocked in PMIx. */
static void *signal_thread(void *unused)
{
    int number;
    while (sigwait(&ending_signals, &number))
        continue;
    pthread_mutex_lock(&lock); /* for good: the main thread must start and report nothing more */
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
    /* Workers inherit the mask, so a signal to the whole group reaches only us. */
    pthread_sigmask(SIG_BLOCK, &ending_signals, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, signal_thread, NULL))
        fatal("cannot start a thread; raise the limit on processes");
    pthread_detach(thread);
}

static bool is_first_of_its_core(int cpu)
{
    char text[96];
    snprintf(text, sizeof(text), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    FILE *siblings = fopen(text, "re");
    if (!siblings)
        return true;
    bool first = !fgets(text, sizeof(text), siblings) || strtol(text, NULL, 10) == cpu;
    fclose(siblings);
    return first;
}

/* Whole cores are used up before their further hardware threads. */
static void choose_processor(int cpu_index, cpu_set_t *chosen)
{
    int cpus[CPU_SETSIZE], count = 0;
    if (sched_getaffinity(0, sizeof(*chosen), chosen))
        fatal("cannot learn which processors may be used: %s", strerror(errno));
    for (int pass = 0; pass < 2 && cpu_index >= 0; pass++)
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, chosen) && is_first_of_its_core(cpu) == !pass)
                cpus[count++] = cpu;
    if (!count)
        return;
    CPU_ZERO(chosen);
    CPU_SET(cpus[cpu_index % count], chosen);
}

static char *path_beside(const char *file, const char *name)
{
    char *resolved = realpath(file, NULL), *path;
    if (!resolved)
        fatal("cannot find %s: %s", file, strerror(errno));
    *strrchr(resolved, '/') = '\0';
    if (asprintf(&path, "%s/%s", resolved, name) < 0)
        fatal("out of memory");
    free(resolved);
    return path;
}

char *path_beside_program(const char *name)
{
    return path_beside("/proc/self/exe", name);
}

void *load_beside_library(const char *name)
{
    Dl_info library;
    if (!dladdr(fabctx_version(), &library))
        fatal("cannot learn where libfabctx is");
    char *path = path_beside(library.dli_fname, name);
    void *handle = dlopen(path, RTLD_NOW);
    free(path);
    return handle;
}

/* Between fork and exec, in a process that has threads: only async-signal-safe calls. */
static _Noreturn void become_worker(const char **command, int channel, const cpu_set_t *cpus)
{
    prctl(PR_SET_PDEATHSIG, SIGUSR2);
    fcntl(channel, F_SETFD, 0);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* what providers print must not spoil a report */
    sched_setaffinity(0, sizeof(*cpus), cpus);
    execvp(command[0], (char **)command);
    _exit(127);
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
    choose_processor(cpu_index, &cpus);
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
