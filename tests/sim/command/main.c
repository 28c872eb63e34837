/* The command that runs seeds. Workers run them in processes of their own, so that the seed can be
 * named however one of them ends: by a check, a crash, a sanitizer's report or its time limit. */
#include "model/scenario.h"
#include "os/run.h"

#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define JOBS_MAX 256
#define RANKS_MAX 1000000
#define SITUATIONS_MAX 256
/* For a loop that calls nothing, which no fuel stops. It is CPU time, so load does not count. */
#define SECONDS_PER_SEED 120
#define EXIT_USAGE 2

static const char usage[] =
    "Usage: simulate [OPTION...] FIRST[-LAST]\n"
    "Runs the simulator on one seed, or on a range of them.\n"
    "  --log          print each event\n"
    "  --ranks N      use N ranks, instead of 3 to 5\n"
    "  --steps N      take N random steps, instead of up to 300 for each rank\n"
    "  --restarts     use no ranks, and no faults but closes and kills\n"
    "  --linear       check the order of FABCTX_MATCH against two plain lists\n"
    "  --jobs N       run N seeds at a time\n"
    "  --keep-going   go on after a seed has failed\n"
    "  --reached      count the situations reached, and fail if one was not\n";

static struct {
    struct scenario scenario;
    uint64_t first, last;
    unsigned jobs;
    bool keep_going, reached;
} options = {.jobs = 1};

/* What the workers share with the command. */
static struct board {
    _Atomic uint64_t taken, passed;
    uint64_t running[JOBS_MAX];
    bool finished[JOBS_MAX];
    _Atomic uint64_t counts[SITUATIONS_MAX];
} * board;

/* A small quarantine is enough for one seed, and keeps the run within the CPU's cache. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "quarantine_size_mb=8:allocator_release_to_os_interval_ms=-1:malloc_context_size=12";
}

static _Noreturn void refuse(const char *what, const char *text)
{
    fprintf(stderr, "simulate: %s \"%s\"\n%s", what, text, usage);
    exit(EXIT_USAGE);
}

/* Reads a number, and leaves `*text` after it. */
static bool read_number(const char **text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    bool sound = !errno && **text >= '0' && **text <= '9';
    *text = end;
    return sound;
}

static unsigned read_count(const char *text, unsigned most)
{
    uint64_t count;
    const char *rest = text;
    if (!read_number(&rest, &count) || *rest || !count || count > most) {
        fprintf(stderr, "simulate: \"%s\" is not a number from 1 to %u\n", text, most);
        exit(EXIT_USAGE);
    }
    return (unsigned)count;
}

static void read_seeds(const char *text)
{
    const char *rest = text;
    bool sound = read_number(&rest, &options.first);
    options.last = options.first;
    if (sound && *rest == '-') {
        rest++;
        sound = read_number(&rest, &options.last);
    }
    if (!sound || *rest || options.last < options.first)
        refuse("there are no such seeds as", text);
}

static void read_options(int count, char **arguments)
{
    static const struct option known[] = {
        {"log", no_argument, NULL, 'l'},         {"ranks", required_argument, NULL, 'r'},
        {"steps", required_argument, NULL, 's'}, {"jobs", required_argument, NULL, 'j'},
        {"keep-going", no_argument, NULL, 'k'},  {"reached", no_argument, NULL, 'c'},
        {"restarts", no_argument, NULL, 'e'},    {"linear", no_argument, NULL, 'L'},
        {"help", no_argument, NULL, 'h'},        {0}};
    for (;;) {
        int option = getopt_long(count, arguments, "", known, NULL);
        if (option == -1)
            break;
        if (option == 'l')
            options.scenario.log = stdout;
        else if (option == 'r')
            options.scenario.ranks = read_count(optarg, RANKS_MAX);
        else if (option == 's')
            options.scenario.steps = read_count(optarg, INT32_MAX);
        else if (option == 'e')
            options.scenario.only_restarts = true;
        else if (option == 'L')
            options.scenario.linear = true;
        else if (option == 'j')
            options.jobs = read_count(optarg, JOBS_MAX);
        else if (option == 'k')
            options.keep_going = true;
        else if (option == 'c')
            options.reached = true;
        else
            exit(fputs(usage, option == 'h' ? stdout : stderr) < 0 || option != 'h' ? EXIT_USAGE
                                                                                    : 0);
    }
    if (optind + 1 != count)
        refuse("give one seed or one range, such as", "1-1000");
    read_seeds(arguments[optind]);
}

static _Noreturn void work(unsigned job)
{
    size_t count;
    struct sim_situation *situations = sim_situations(&count);
    SIM_CHECK(count <= SITUATIONS_MAX, "raise SITUATIONS_MAX");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    /* A crash must not take the last lines of the log with it. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (uint64_t at = board->taken++; at <= options.last - options.first; at = board->taken++) {
        board->running[job] = options.scenario.seed = options.first + at;
        setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = SECONDS_PER_SEED}, NULL);
        scenario_run(&options.scenario);
        board->passed++;
        for (size_t i = 0; i < count; i++) {
            board->counts[i] += situations[i].count;
            situations[i].count = 0;
        }
    }
    board->finished[job] = true;
    exit(EXIT_SUCCESS);
}

static pid_t start_worker(unsigned job)
{
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0) {
        perror("simulate: cannot start a worker");
        exit(EXIT_FAILURE);
    }
    if (!pid)
        work(job);
    return pid;
}

static void report_failure(const char *command, unsigned job, int status)
{
    if (board->finished[job]) {
        fprintf(stderr, "A worker failed after its last seed.\n");
        return;
    }
    bool looped = WIFSIGNALED(status) && WTERMSIG(status) == SIGVTALRM;
    fprintf(stderr, "Seed %" PRIu64 " failed (%s). To replay it:\n    %s --log",
            board->running[job],
            looped                ? "livelock: it used up its CPU time"
            : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                  : "see the report above",
            command);
    if (options.scenario.only_restarts)
        fprintf(stderr, " --restarts");
    if (options.scenario.linear)
        fprintf(stderr, " --linear");
    if (options.scenario.ranks)
        fprintf(stderr, " --ranks %u", options.scenario.ranks);
    if (options.scenario.steps)
        fprintf(stderr, " --steps %u", options.scenario.steps);
    fprintf(stderr, " %" PRIu64 "\n", board->running[job]);
}

/* Returns how many workers have failed. */
static unsigned run_workers(const char *command)
{
    pid_t workers[JOBS_MAX];
    unsigned failures = 0;
    for (unsigned job = 0; job < options.jobs; job++)
        workers[job] = start_worker(job);
    int status;
    for (pid_t pid = wait(&status); pid > 0; pid = wait(&status)) {
        unsigned job = 0;
        while (job < options.jobs && workers[job] != pid)
            job++;
        if (!status || job == options.jobs)
            continue;
        failures++;
        report_failure(command, job, status);
        if (!options.keep_going)
            board->taken = options.last - options.first + 1;
        else if (!board->finished[job])
            workers[job] = start_worker(job);
    }
    return failures;
}

/* Returns how many were never reached. */
static unsigned print_situations(void)
{
    size_t count;
    unsigned missed = 0;
    const struct sim_situation *situations = sim_situations(&count);
    for (size_t i = 0; i < count; i++) {
        printf("%12" PRIu64 "  %s\n", board->counts[i], situations[i].name);
        missed += !board->counts[i];
    }
    if (missed)
        fprintf(stderr, "%u situations were never reached.\n", missed);
    return missed;
}

int main(int count, char **arguments)
{
    read_options(count, arguments);
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) {
        perror("simulate: cannot share memory");
        return EXIT_FAILURE;
    }
    unsigned failures = run_workers(arguments[0]);
    unsigned missed = options.reached && !failures ? print_situations() : 0;
    printf("%" PRIu64 " seeds passed, %u failed\n", board->passed, failures);
    return failures || missed ? EXIT_FAILURE : EXIT_SUCCESS;
}
