#include "report.h"

#include "suppress.h"

#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TEXT_SIZE = 256,
    NAMED_TEXT_SIZE = 280, /* with the check's name after it */
    OUTPUT_SIZE = 4096     /* PIPE_BUF: a longer write would not be atomic */
};

static int compare_fingerprints(const void *left, const void *right)
{
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

/* True once for each call site and topic. A topic is known by its address. */
static bool is_first_occurrence(const struct call_site *site, const char *topic)
{
    static void *seen;
    uintptr_t fingerprint = (uintptr_t)topic;

    for (int frame = 0; frame < SHOWN_FRAMES; frame++)
        fingerprint = hash64(fingerprint + (uintptr_t)site->frames[frame]);
    checker_lock();
    bool is_first = !tfind((void *)fingerprint, &seen, compare_fingerprints);
    if (is_first)
        tsearch((void *)fingerprint, &seen, compare_fingerprints);
    checker_unlock();
    return is_first;
}

/* One write, so that the reports of several processes do not mingle. */
static void print_with_call_sites(const char *kind, const char *text, const struct call_site *site,
                                  const struct call_site *earlier)
{
    char whole[OUTPUT_SIZE] = "";
    FILE *memory = fmemopen(whole, sizeof whole - 1, "w"), *out = memory ? memory : stderr;
    struct located_call_site located;

    fprintf(out, "fabctx-strict: %s in process %d: %s: %s\n", kind, getpid(), site->call, text);
    call_site_locate(site, &located);
    if (site->frames[0])
        call_site_print(out, &located);
    if (earlier) {
        call_site_locate(earlier, &located);
        fputs("  earlier,", out);
        call_site_print(out, &located);
    }
    if (memory)
        fclose(memory);
    dprintf(STDERR_FILENO, "%s", whole);
}

bool report(enum check check, const struct call_site *site, const struct call_site *earlier,
            const char *format, ...)
{
    char text[TEXT_SIZE], named[NAMED_TEXT_SIZE];
    va_list arguments;

    if (is_suppressed(check, site) || (earlier && is_suppressed(check, earlier)))
        return false;
    if (!is_first_occurrence(site, format))
        return true;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(named, sizeof named, "%s [%s]", text, check_name(check));
    if (atomic_fetch_add(&shared->reports, 1) == 0)
        snprintf(shared->first_report, sizeof shared->first_report, "%s: %s", site->call, named);
    print_with_call_sites("violation", named, site, earlier);
    if (shared->options.abort_on_report)
        abort();
    return true;
}

void note(const struct call_site *site, const char *format, ...)
{
    char text[NAMED_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (is_first_occurrence(site, format))
        print_with_call_sites("note", text, site, NULL);
}

void defer_note(struct deferred_note *deferred, const struct call_site *site)
{
    if (atomic_exchange(&deferred->claimed, true))
        return;
    call_site_locate(site, &deferred->site);
    deferred->written = true;
}

void defer_data_loss_note(const struct call_site *site)
{
    if (shared->data_loss_count >= MAX_DATA_LOSSES || !is_first_occurrence(site, NULL))
        return;
    unsigned slot = atomic_fetch_add(&shared->data_loss_count, 1);
    if (slot < MAX_DATA_LOSSES)
        defer_note(&shared->data_losses[slot], site);
}
