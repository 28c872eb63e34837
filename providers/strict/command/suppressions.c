/* Suppression files: a rule on each line, CHECK:PATTERN, and comments after #. */
#include "suppressions.h"

#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_FILE_SIZE = 1 << 20,
    CHECK_LIST_SIZE = 256
};

unsigned check_parse(const char *name, const char *where)
{
    char known[CHECK_LIST_SIZE] = "";

    for (enum check check = 0; check < CHECKS; check++) {
        size_t used = strlen(known);

        if (strcasecmp(name, check_name(check)) == 0)
            return 1U << check;
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", check_name(check));
    }
    usage_error("%s: no check is called '%s'. The checks are %s", where, name, known);
}

static char *trim(char *text)
{
    char *end = text + strlen(text);

    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* A # inside a word stays, since the names of C++ lambdas have one. */
static char *strip_comment(char *line)
{
    for (char *mark = line; (mark = strchr(mark, '#')); mark++)
        if (mark == line || isspace((unsigned char)mark[-1])) {
            *mark = '\0';
            break;
        }
    return trim(line);
}

static void add_rule(char *rule, const char *where, struct options *options)
{
    char *colon = strchr(rule, ':');

    if (!colon)
        usage_error("%s: a rule is CHECK:PATTERN, not '%s'", where, rule);
    *colon = '\0';
    const char *name = trim(rule), *pattern = trim(colon + 1);
    unsigned checks = strcmp(name, "*") == 0 ? EVERY_CHECK : check_parse(name, where);
    if (!*pattern)
        usage_error("%s: the pattern is empty. Write '%s:*' to match every call", where, name);
    if (strlen(pattern) > MAX_PATTERN)
        usage_error("%s: a pattern has at most %d bytes", where, MAX_PATTERN);
    if (options->suppression_count == MAX_SUPPRESSIONS)
        usage_error("%s: there may be at most %d rules", where, MAX_SUPPRESSIONS);
    struct suppression *added = &options->suppressions[options->suppression_count++];
    added->checks = checks;
    snprintf(added->pattern, sizeof added->pattern, "%s", pattern);
    options->suppressed_checks |= checks;
}

/* The text lasts until the next call. */
static char *read_text(const char *path)
{
    static char text[MAX_FILE_SIZE + 1];
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, sizeof text, file) : 0;

    if (!file || ferror(file))
        usage_error("cannot read the suppressions in %s: %s", path, strerror(errno));
    fclose(file);
    if (size > MAX_FILE_SIZE)
        usage_error("%s is larger than 1 MiB, the limit for a file of suppressions", path);
    if (memchr(text, '\0', size))
        usage_error("%s is UTF-16 or not text. Save it as UTF-8", path);
    text[size] = '\0';
    return text;
}

void suppressions_read(const char *path, struct options *options)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *line = read_text(path), where[PATH_MAX + sizeof ":4294967295"];

    for (unsigned number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end + (end[0] == '\r' && end[1] == '\n') + (end[0] != '\0');

        *end = '\0';
        /* Any line may begin with one, in a file that was concatenated from several. */
        if (strncmp(line, byte_order_mark, strlen(byte_order_mark)) == 0)
            line += strlen(byte_order_mark);
        line = strip_comment(line);
        snprintf(where, sizeof where, "%s:%u", path, number);
        if (*line)
            add_rule(line, where, options);
        line = next;
    }
}

void suppressions_print(const struct options *options)
{
    for (size_t i = 0; i < options->suppression_count; i++) {
        const struct suppression *rule = &options->suppressions[i];

        fprintf(stderr, "fabctx-strict: %s suppression %s:%s\n", rule->was_used ? "used" : "unused",
                rule->checks == EVERY_CHECK ? "*" : check_name(__builtin_ctz(rule->checks)),
                rule->pattern);
    }
}
