/* The parent of the checked program: it passes signals on, and judges the whole process tree. */
#include "options.h"
#include "program.h"
#include "suppressions.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    EXIT_REPORTED = 86,
    EXIT_WRAPPED_NOTHING = 87,
    EXIT_BROKEN = 125,
    ORPHAN_SECONDS = 5
};

static bool was_interrupted;

static _Noreturn void give_up(const char *what)
{
    fprintf(stderr, "fabctx-strict: cannot %s: %s\n", what, strerror(errno));
    exit(EXIT_BROKEN);
}

/* Reached through /proc, the mapping survives descendants that close descriptors, and leaves no
 * file behind however this process ends. */
static struct run *create_run(void)
{
    int file = memfd_create("fabctx-strict", MFD_CLOEXEC);
    pthread_mutexattr_t shared;
    char path[64];

    if (file < 0 || ftruncate(file, sizeof(struct run)))
        give_up("create shared memory");
    struct run *run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (run == MAP_FAILED)
        give_up("map shared memory");
    run->magic = RUN_MAGIC;
    run->nonce = (uint32_t)getpid();
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&run->targets_lock, &shared);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    if (setenv(RUN_VARIABLE, path, 1))
        give_up("set " RUN_VARIABLE);
    return run;
}

static pid_t start(struct run *run, char **program, const sigset_t *mask)
{
    /* With SIGCHLD ignored there would be no status to wait for. */
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();

    if (child < 0)
        give_up("fork");
    if (child > 0)
        return child;
    /* The one signal that cannot be passed on. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, inherited);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(program[0], program);
    int error = errno;
    fprintf(stderr, "fabctx-strict: cannot run %s: %s\n", program[0],
            program_why_not_run(program[0], error));
    run->exec_failed = true;
    _exit(error == ENOENT ? 127 : 126);
}

static int wait_for_program(pid_t program, const sigset_t *signals)
{
    for (;;) {
        siginfo_t received;
        int status;

        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == program)
                return status;
        if (sigwaitinfo(signals, &received) < 0 || received.si_signo == SIGCHLD)
            continue;
        was_interrupted |= received.si_signo == SIGINT || received.si_signo == SIGTERM;
        /* A terminal signals the whole group, so the program has those already. */
        if (received.si_code != SI_KERNEL || received.si_signo == SIGHUP ||
            received.si_signo == SIGALRM)
            kill(program, received.si_signo);
    }
}

/* Descendants that outlive the program may still have something to report. */
static void wait_for_orphans(const sigset_t *signals)
{
    const struct timespec pause = {.tv_nsec = 100000000};

    for (int pauses = 0; pauses < 10 * ORPHAN_SECONDS;) {
        pid_t ended = waitpid(-1, NULL, WNOHANG);

        if (ended < 0)
            return;
        if (ended > 0)
            continue;
        int received = sigtimedwait(signals, NULL, &pause);
        if (received == SIGINT || received == SIGTERM)
            break;
        pauses++;
    }
    fputs("fabctx-strict: some descendants still run; their reports will not count\n", stderr);
}

static void print_summary(const struct run *run)
{
    fprintf(stderr, "fabctx-strict: seed=%" PRIu64 " operations=%" PRIuFAST64, run->options.seed,
            atomic_load(&run->operations));
    for (enum fault fault = 0; fault < FAULT_KINDS; fault++)
        fprintf(stderr, " %s=%" PRIuFAST64, fault_name(fault), atomic_load(&run->injected[fault]));
    fputc('\n', stderr);
    suppressions_print(&run->options);
}

static void print_clue(const struct clue *clue, const char *text)
{
    if (!clue->written)
        return;
    fprintf(stderr, "fabctx-strict: note: %s %s\n", clue->site.call, text);
    site_print(stderr, &clue->site);
}

static int end_as_program_did(int status)
{
    sigset_t fatal;

    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}

/* sigabbrev_np would need glibc 2.32. */
static const char *signal_name(int number)
{
#define NAME(signal) [signal] = #signal
    static const char *const names[NSIG] = {
        NAME(SIGHUP),  NAME(SIGINT),  NAME(SIGQUIT), NAME(SIGILL),  NAME(SIGTRAP), NAME(SIGABRT),
        NAME(SIGBUS),  NAME(SIGFPE),  NAME(SIGKILL), NAME(SIGUSR1), NAME(SIGSEGV), NAME(SIGUSR2),
        NAME(SIGPIPE), NAME(SIGALRM), NAME(SIGTERM), NAME(SIGXCPU), NAME(SIGXFSZ), NAME(SIGSYS),
    };
#undef NAME

    return names[number] ? names[number] : "a signal";
}

/* Our own status may replace the program's, so this is the only trace of it. */
static void print_ending(const char *name, int status)
{
    if (WIFSIGNALED(status))
        fprintf(stderr, "fabctx-strict: %s was killed by %s (signal %d, %s)\n", name,
                signal_name(WTERMSIG(status)), WTERMSIG(status), strsignal(WTERMSIG(status)));
    else if (status)
        fprintf(stderr, "fabctx-strict: %s exited with status %d\n", name, WEXITSTATUS(status));
}

static void print_why_nothing_was_wrapped(const struct run *run, const char *name)
{
    const char *obstacle = program_why_not_preloaded(name);

    fputs("fabctx-strict: wrapped nothing: no process opened a libfabric domain. ", stderr);
    if (run->saw_getinfo)
        fputs("The program got as far as fi_getinfo.\n", stderr);
    else if (obstacle)
        fprintf(stderr, "%s %s.\n", name, obstacle);
    else
        fputs("The program must use the shared libfabric, and pass its environment on.\n", stderr);
}

static int judge(const struct run *run, const char *name, int status)
{
    uint_fast64_t reports = run->reports;

    if (run->exec_failed)
        return end_as_program_did(status);
    if (run->options.summary)
        print_summary(run);
    if (reports || (WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE && !was_interrupted))
        print_ending(name, status);
    /* The process that reported may have had its output redirected. */
    if (reports) {
        fprintf(stderr, "fabctx-strict: %" PRIuFAST64 " report%s; the first: %s\n", reports,
                reports == 1 ? "" : "s", run->first_report);
        return EXIT_REPORTED;
    }
    if (!run->domains) {
        print_why_nothing_was_wrapped(run, name);
        print_clue(&run->bad_hints, "had hints without FI_CONTEXT, which would never get psm2");
        if (status == 0)
            return EXIT_WRAPPED_NOTHING;
    }
    for (int i = 0; i < SUSPECTS && status != 0 && !was_interrupted; i++)
        print_clue(&run->suspects[i], "overwrote a context that held data. If the program failed "
                                      "for that, begin the object with a struct fi_context2.");
    return end_as_program_did(status);
}

int main(int argc, char **argv)
{
    struct run *run = create_run();
    char **program = options_parse(argc, argv, &run->options);
    sigset_t signals, mask;

    sigfillset(&signals);
    /* Job control must still stop this process. */
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status = wait_for_program(start(run, program, &mask), &signals);
    wait_for_orphans(&signals);
    return judge(run, program[0], status);
}
