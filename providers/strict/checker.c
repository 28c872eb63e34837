#include "checker.h"

#include "suppress.h"

#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct run *run;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned lock_depth;

/* A recursive pthread mutex could not be unlocked in the child of a fork. */
void checker_lock(void)
{
    if (lock_depth++ == 0)
        pthread_mutex_lock(&lock);
}

void checker_unlock(void)
{
    if (--lock_depth == 0)
        pthread_mutex_unlock(&lock);
}

static void attach(void)
{
    const char *path = getenv(RUN_VARIABLE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct stat status;

    run = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0 && status.st_size == sizeof *run)
        run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (run == MAP_FAILED || run->magic != RUN_MAGIC) {
        /* Going on would lose reports, and the run would pass for clean. */
        dprintf(STDERR_FILENO,
                "fabctx-strict: process %d cannot reach its supervisor through %s. Start it under "
                "a fabctx-strict of its own.\n",
                getpid(), path ? path : RUN_VARIABLE);
        _exit(125);
    }
    close(file);
    if (run->options.suppressed_checks)
        site_take_all_frames();
    pthread_atfork(checker_lock, checker_unlock, checker_unlock);
}

void checker_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, attach);
}

uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

static int compare_prints(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

/* True once for each site and topic. */
static bool is_news(const struct site *site, const char *topic)
{
    static void *seen;
    uintptr_t print = (uintptr_t)topic;

    for (int frame = 0; frame < SHOWN_FRAMES; frame++)
        print = mix(print + (uintptr_t)site->frames[frame]);
    checker_lock();
    bool news = !tfind((void *)print, &seen, compare_prints);
    if (news)
        tsearch((void *)print, &seen, compare_prints);
    checker_unlock();
    return news;
}

/* One write, so that the reports of several processes do not mingle. */
static void print_with_sites(const char *kind, const char *text, const struct site *site,
                             const struct site *earlier)
{
    char whole[4096] = "";
    FILE *memory = fmemopen(whole, sizeof whole - 1, "w"), *out = memory ? memory : stderr;
    struct located_site located;

    fprintf(out, "fabctx-strict: %s in process %d: %s: %s\n", kind, getpid(), site->call, text);
    site_locate(site, &located);
    if (site->frames[0])
        site_print(out, &located);
    if (earlier) {
        site_locate(earlier, &located);
        fputs("  earlier,", out);
        site_print(out, &located);
    }
    if (memory)
        fclose(memory);
    dprintf(STDERR_FILENO, "%s", whole);
}

bool report(enum check check, const struct site *site, const struct site *earlier,
            const char *format, ...)
{
    char text[256], named[280];
    va_list arguments;

    if (is_suppressed(check, site) || (earlier && is_suppressed(check, earlier)))
        return false;
    if (!is_news(site, format))
        return true;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(named, sizeof named, "%s [%s]", text, check_name(check));
    if (atomic_fetch_add(&run->reports, 1) == 0)
        snprintf(run->first_report, sizeof run->first_report, "%s: %s", site->call, named);
    print_with_sites("violation", named, site, earlier);
    if (run->options.abort_on_report)
        abort();
    return true;
}

void note(const struct site *site, const char *format, ...)
{
    char text[280];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (is_news(site, format))
        print_with_sites("note", text, site, NULL);
}

void leave_clue(struct clue *clue, const struct site *site)
{
    if (atomic_exchange(&clue->claimed, true))
        return;
    site_locate(site, &clue->site);
    clue->written = true;
}

void leave_suspect(const struct site *site)
{
    if (run->suspect_count >= SUSPECTS || !is_news(site, NULL))
        return;
    unsigned slot = atomic_fetch_add(&run->suspect_count, 1);
    if (slot < SUSPECTS)
        leave_clue(&run->suspects[slot], site);
}

static uint64_t draw(enum fault fault)
{
    static atomic_uint_fast64_t drawn[FAULT_KINDS];
    uint64_t stream = mix(mix(run->options.seed) + fault + 1);

    return mix(stream + atomic_fetch_add(&drawn[fault], 1) * UINT64_C(0x9e3779b97f4a7c15));
}

bool fault_strikes(enum fault fault)
{
    double rate = run->options.rate[fault];

    if (rate == 0 || (double)(draw(fault) >> 11) * 0x1p-53 >= rate)
        return false;
    run->injected[fault]++;
    return true;
}

unsigned fault_size(enum fault fault, unsigned most)
{
    return 1 + (unsigned)(draw(fault) % most);
}
