#include "suppress.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum {
    BUCKETS = 1024
};

/* The rules that one name or one return address matches. Naming an address runs addr2line, so the
 * answer is kept. */
struct verdict {
    const void *key;
    struct suppression *rule[CHECKS];
    SLIST_ENTRY(verdict) link;
};

static SLIST_HEAD(verdicts, verdict) verdicts[BUCKETS];

/* As in the sanitizers: a pattern matches any part of the text, unless ^ or $ ties it to an end,
 * and only * is a wildcard. */
static bool matches(const char *pattern, const char *text)
{
    char glob[2 * LONGEST_PATTERN + 3], *end = glob;

    if (*pattern == '^')
        pattern++;
    else
        *end++ = '*';
    for (; *pattern && strcmp(pattern, "$") != 0; pattern++) {
        if (strchr("?[\\", *pattern))
            *end++ = '\\';
        *end++ = *pattern;
    }
    if (!*pattern)
        *end++ = '*';
    *end = '\0';
    return fnmatch(glob, text, 0) == 0;
}

static void match_name(struct verdict *verdict, const char *name)
{
    for (size_t i = 0; i < run->options.suppression_count; i++) {
        struct suppression *rule = &run->options.suppressions[i];

        if (!matches(rule->pattern, name))
            continue;
        for (enum check check = 0; check < CHECKS; check++)
            if (rule->checks >> check & 1 && !verdict->rule[check])
                verdict->rule[check] = rule;
    }
}

static void match_path(struct verdict *verdict, const char *path)
{
    match_name(verdict, path);
    match_name(verdict, basename(path));
}

static void match_frame(struct verdict *verdict, const void *address)
{
    struct located_frame frame;
    struct source_reader reader;
    Dl_info exported;

    if (!frame_locate(address, &frame))
        return;
    match_path(verdict, frame.module);
    if (dladdr((const char *)address - 1, &exported) && exported.dli_sname)
        match_name(verdict, exported.dli_sname);
    for (source_open(&reader, &frame); source_next(&reader);) {
        match_name(verdict, reader.function);
        match_path(verdict, reader.file);
    }
}

/* `key` is a return address, or else the name of a libfabric call. */
static struct suppression *rule_for(enum check check, const void *key, bool is_frame)
{
    struct verdicts *bucket = &verdicts[mix((uintptr_t)key) % BUCKETS];
    struct verdict *verdict = SLIST_FIRST(bucket);

    while (verdict && verdict->key != key)
        verdict = SLIST_NEXT(verdict, link);
    if (verdict)
        return verdict->rule[check];
    verdict = calloc(1, sizeof *verdict);
    if (!verdict)
        return NULL;
    verdict->key = key;
    if (is_frame)
        match_frame(verdict, key);
    else
        match_name(verdict, key);
    SLIST_INSERT_HEAD(bucket, verdict, link);
    return verdict->rule[check];
}

bool is_suppressed(enum check check, const struct site *site)
{
    if (run->options.disabled_checks >> check & 1)
        return true;
    if (!(run->options.suppressed_checks >> check & 1))
        return false;
    checker_lock();
    struct suppression *rule = rule_for(check, site->call, false);
    for (int i = 0; !rule && i < SITE_FRAMES && site->frames[i]; i++)
        rule = rule_for(check, site->frames[i], true);
    checker_unlock();
    if (rule)
        rule->was_used = true;
    return rule;
}
