/* The parent of the checked program. It creates the shared state, passes signals on, waits for the
 * whole process tree, and derives the exit status from what all of its processes reported. */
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
    /* These three as in the shell. */
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128
};

/* Descendants that outlive the program are awaited for 5 s. */
enum {
    ORPHAN_PAUSE_NS = 100000000,
    ORPHAN_PAUSES = 50
};

static bool was_interrupted;

static _Noreturn void exit_with_errno(const char *what)
{
    fprintf(stderr, "fabctx-strict: cannot %s: %s\n", what, strerror(errno));
    exit(EXIT_CHECKER_FAILED);
}

/* Descendants open the memory through the supervisor's /proc/PID/fd. That works even if they closed
 * their file descriptors, and leaves no file behind however the supervisor ends. */
static struct shared_state *create_shared_state(void)
{
    int file = memfd_create("fabctx-strict", MFD_CLOEXEC);
    pthread_mutexattr_t attributes;
    char path[sizeof "/proc/-2147483648/fd/-2147483648"];

    if (file < 0 || ftruncate(file, sizeof(struct shared_state)))
        exit_with_errno("create shared memory");
    struct shared_state *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        exit_with_errno("map shared memory");
    shared->magic = SHARED_MAGIC;
    shared->nonce = (uint32_t)getpid();
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&shared->remote_lock, &attributes);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    if (setenv(SHARED_VARIABLE, path, 1))
        exit_with_errno("set " SHARED_VARIABLE);
    return shared;
}

static pid_t start(struct shared_state *shared, char **program, const sigset_t *mask)
{
    /* With SIGCHLD ignored there would be no status to wait for. */
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();

    if (child < 0)
        exit_with_errno("fork");
    if (child > 0)
        return child;
    /* The supervisor cannot catch SIGKILL to pass it on, so the kernel does that. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, inherited);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(program[0], program);
    int error = errno;
    fprintf(stderr, "fabctx-strict: cannot run %s: %s\n", program[0],
            program_why_not_run(program[0], error));
    shared->exec_failed = true;
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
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
        /* Signals from a terminal (SI_KERNEL) go to the whole process group, so the program has
         * them already. A hang-up or an alarm may have reached only the supervisor. */
        if (received.si_code != SI_KERNEL || received.si_signo == SIGHUP ||
            received.si_signo == SIGALRM)
            kill(program, received.si_signo);
    }
}

/* Descendants that outlive the program may still have something to report. */
static void wait_for_orphans(const sigset_t *signals)
{
    const struct timespec pause = {.tv_nsec = ORPHAN_PAUSE_NS};

    for (int pauses = 0; pauses < ORPHAN_PAUSES;) {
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

static void print_summary(const struct shared_state *shared)
{
    fprintf(stderr, "fabctx-strict: seed=%" PRIu64 " operations=%" PRIuFAST64, shared->options.seed,
            atomic_load(&shared->operations));
    for (enum fault fault = 0; fault < FAULT_KINDS; fault++)
        fprintf(stderr, " %s=%" PRIuFAST64, fault_name(fault),
                atomic_load(&shared->injected[fault]));
    fputc('\n', stderr);
    suppressions_print(&shared->options);
}

static void print_deferred_note(const struct deferred_note *deferred, const char *text)
{
    if (!deferred->written)
        return;
    fprintf(stderr, "fabctx-strict: note: %s %s\n", deferred->site.call, text);
    call_site_print(stderr, &deferred->site);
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
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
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

/* The supervisor's exit status may replace the program's, which would otherwise be lost. */
static void print_ending(const char *name, int status)
{
    if (WIFSIGNALED(status))
        fprintf(stderr, "fabctx-strict: %s was killed by %s (signal %d, %s)\n", name,
                signal_name(WTERMSIG(status)), WTERMSIG(status), strsignal(WTERMSIG(status)));
    else if (status)
        fprintf(stderr, "fabctx-strict: %s exited with status %d\n", name, WEXITSTATUS(status));
}

static void print_why_nothing_was_wrapped(const struct shared_state *shared, const char *name)
{
    const char *reason = program_why_not_preloaded(name);

    fputs("fabctx-strict: wrapped nothing: no process opened a libfabric domain. ", stderr);
    if (shared->saw_getinfo)
        fputs("The program got as far as fi_getinfo.\n", stderr);
    else if (reason)
        fprintf(stderr, "%s %s.\n", name, reason);
    else
        fputs("The program must use the shared libfabric, and pass its environment on.\n", stderr);
}

static int final_status(const struct shared_state *shared, const char *name, int status)
{
    uint_fast64_t reports = shared->reports;

    if (shared->exec_failed)
        return end_as_program_did(status);
    if (shared->options.summary)
        print_summary(shared);
    if (reports || (WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE && !was_interrupted))
        print_ending(name, status);
    /* The process that reported may have had its output redirected. */
    if (reports) {
        fprintf(stderr, "fabctx-strict: %" PRIuFAST64 " report%s; the first: %s\n", reports,
                reports == 1 ? "" : "s", shared->first_report);
        return EXIT_REPORTED;
    }
    if (!shared->domains) {
        print_why_nothing_was_wrapped(shared, name);
        print_deferred_note(&shared->bad_hints,
                            "had hints without FI_CONTEXT, which would never get psm2");
        if (status == 0)
            return EXIT_WRAPPED_NOTHING;
    }
    for (int i = 0; i < MAX_DATA_LOSSES && status != 0 && !was_interrupted; i++)
        print_deferred_note(&shared->data_losses[i],
                            "overwrote a context that held data. If the program failed "
                            "for that, begin the object with a struct fi_context2.");
    return end_as_program_did(status);
}

int main(int argc, char **argv)
{
    struct shared_state *shared = create_shared_state();
    char **program = options_parse(argc, argv, &shared->options);
    sigset_t signals, mask;

    sigfillset(&signals);
    /* Job control must still stop this process. */
    sigdelset(&signals, SIGTSTP);
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    int status = wait_for_program(start(shared, program, &mask), &signals);
    wait_for_orphans(&signals);
    return final_status(shared, program[0], status);
}
