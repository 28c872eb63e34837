#include "suppress.h"

#include "source_reader.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum {
    BUCKETS = 1024
};

/* For each check, the first rule that a name or a return address matches. Naming an address runs
 * addr2line, so the result is cached. */
struct cached_match {
    const void *key;
    struct suppression *rule[CHECKS];
    SLIST_ENTRY(cached_match) link;
};

static SLIST_HEAD(match_list, cached_match) match_cache[BUCKETS];

/* As in the sanitizers: a pattern matches any part of the text, unless ^ or $ ties it to an end,
 * and only * is a wildcard. */
static bool matches(const char *pattern, const char *text)
{
    /* Every character may need a backslash, and each end a star. */
    char glob[2 * MAX_PATTERN + 3], *end = glob;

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

static void match_name(struct cached_match *match, const char *name)
{
    for (size_t i = 0; i < shared->options.suppression_count; i++) {
        struct suppression *rule = &shared->options.suppressions[i];

        if (!matches(rule->pattern, name))
            continue;
        for (enum check check = 0; check < CHECKS; check++)
            if (rule->checks >> check & 1 && !match->rule[check])
                match->rule[check] = rule;
    }
}

static void match_path(struct cached_match *match, const char *path)
{
    match_name(match, path);
    match_name(match, basename(path));
}

static void match_frame(struct cached_match *match, const void *address)
{
    struct located_frame frame;
    struct source_reader reader;
    Dl_info exported;

    if (!frame_locate(address, &frame))
        return;
    match_path(match, frame.module);
    if (dladdr((const char *)address - 1, &exported) && exported.dli_sname)
        match_name(match, exported.dli_sname);
    for (source_open(&reader, &frame); source_next(&reader);) {
        match_name(match, reader.function);
        match_path(match, reader.file);
    }
}

/* `key` is a return address, or else the name of a libfabric call. */
static struct suppression *rule_for(enum check check, const void *key, bool is_frame)
{
    struct match_list *bucket = &match_cache[hash64((uintptr_t)key) % BUCKETS];
    struct cached_match *match = SLIST_FIRST(bucket);

    while (match && match->key != key)
        match = SLIST_NEXT(match, link);
    if (match)
        return match->rule[check];
    match = calloc(1, sizeof *match);
    if (!match)
        return NULL;
    match->key = key;
    if (is_frame)
        match_frame(match, key);
    else
        match_name(match, key);
    SLIST_INSERT_HEAD(bucket, match, link);
    return match->rule[check];
}

bool is_suppressed(enum check check, const struct call_site *site)
{
    if (shared->options.disabled_checks >> check & 1)
        return true;
    if (!(shared->options.suppressed_checks >> check & 1))
        return false;
    checker_lock();
    struct suppression *rule = rule_for(check, site->call, false);
    for (int i = 0; !rule && i < CAPTURED_FRAMES && site->frames[i]; i++)
        rule = rule_for(check, site->frames[i], true);
    checker_unlock();
    if (rule)
        rule->was_used = true;
    return rule;
}
