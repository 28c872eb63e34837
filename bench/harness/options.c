#include "harness/options.h"

#include "core/size.h"
#include "harness/help.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EXIT_USAGE 2
#define MESSAGE_MAX ((size_t)1 << 30)
#define RANKS_MAX 256
#define ROUND_MS_MAX 10000
#define CLIENTS_MAX 100000000
#define FLOOD_MAX 1000000000000
#define TIMEOUT_S_MAX 86400 /* a day */
/* What getopt_long returns for a word that is no option. */
#define CODE_WORD 1

struct settings settings = {.ranks = 2,
                            .rounds = 21,
                            .round_ms = 10,
                            .window = 64,
                            .timeout_s = 60,
                            .flood = 100000000,
                            .clients = 10000,
                            .threads = {1, 2, 4, 8},
                            .thread_count = 4};

static _Noreturn void flush_and_exit(void)
{
    exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
}

__attribute__((format(printf, 1, 2))) static _Noreturn void usage_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs(PROGRAM ": ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs("\nSee " PROGRAM " --help.\n", stderr);
    exit(EXIT_USAGE);
}

static void copy_trimmed(const char *option, char name[NAME_SIZE], const char *text, size_t len)
{
    for (; len && isspace((unsigned char)*text); len--)
        text++;
    while (len && isspace((unsigned char)text[len - 1]))
        len--;
    if (!len || len >= NAME_SIZE)
        usage_error("%s takes values of 1 to %d characters, not \"%.*s\"", option, NAME_SIZE - 1,
                    (int)len, text);
    memcpy(name, text, len);
    name[len] = '\0';
}

static size_t split(const char *option, const char *list, char items[LIST_MAX][NAME_SIZE])
{
    for (size_t count = 0; count < LIST_MAX; count++) {
        size_t len = strcspn(list, ",");
        copy_trimmed(option, items[count], list, len);
        if (!list[len])
            return count + 1;
        list += len + 1;
    }
    usage_error("%s takes at most %d values", option, LIST_MAX);
}

static void parse_providers(const char *option, const char *list)
{
    settings.provider_count = split(option, list, settings.providers);
    for (size_t i = 0; i < settings.provider_count; i++)
        for (char *letter = settings.providers[i]; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
}

static bool parse_size(const char *text, size_t *size)
{
    return fcx_parse_size(text + strspn(text, " \t"), size) && *size <= MESSAGE_MAX;
}

/* Reads a size, or two with "-", ":" or ".." between them. */
static bool parse_range(const char *item, size_t *first, size_t *last)
{
    char head[NAME_SIZE];
    size_t len = strcspn(item, "-:.");
    if (!item[len])
        return parse_size(item, first) && parse_size(item, last);
    bool dots = item[len] == '.';
    if (dots && item[len + 1] != '.')
        return false;
    const char *tail = item + len + (dots ? 2 : 1);
    while (len && isspace((unsigned char)item[len - 1]))
        len--;
    snprintf(head, sizeof(head), "%.*s", (int)len, item);
    return parse_size(head, first) && parse_size(tail, last);
}

static void parse_sizes(const char *list)
{
    char items[LIST_MAX][NAME_SIZE];
    size_t count = split("--sizes", list, items);
    settings.size_count = 0;
    for (size_t i = 0; i < count; i++) {
        size_t size, last;
        if (!parse_range(items[i], &size, &last))
            usage_error("--sizes takes sizes from 0 to 1G, such as 8,4k,1MiB or 8-1M, not \"%s\"",
                        items[i]);
        if (size > last)
            usage_error("--sizes takes a range with its smaller end first, not \"%s\"", items[i]);
        for (; size <= last; size = size ? 2 * size : 1) {
            if (settings.size_count == LIST_MAX)
                usage_error("--sizes takes at most %d sizes, those of ranges included", LIST_MAX);
            settings.sizes[settings.size_count++] = size;
        }
    }
}

static size_t parse_count(const char *option, const char *text, size_t least, size_t most)
{
    char digits[NAME_SIZE], *end;
    copy_trimmed(option, digits, text, strlen(text));
    errno = 0;
    unsigned long long count = strtoull(digits, &end, 10);
    if (errno || *end || !isdigit((unsigned char)*digits) || count < least || count > most)
        usage_error("%s takes a whole number from %zu to %zu, not \"%s\"", option, least, most,
                    digits);
    return count;
}

static void parse_threads(const char *list)
{
    char items[LIST_MAX][NAME_SIZE];
    settings.thread_count = split("--threads", list, items);
    for (size_t i = 0; i < settings.thread_count; i++)
        settings.threads[i] = parse_count("--threads", items[i], 1, THREADS_MAX);
}

static void parse_memory(const char *text)
{
    char kind[NAME_SIZE];
    static const char *const kinds[] = {"host", "cuda", "cuda-mapped", "cuda-async"};
    copy_trimmed("--memory", kind, text, strlen(text));
    for (settings.memory = 0; settings.memory < FCX_COUNT(kinds); settings.memory++)
        if (strcasecmp(kind, kinds[settings.memory]) == 0)
            return;
    usage_error("--memory takes host or cuda, or cuda-mapped or cuda-async, not \"%s\"", kind);
}

static void set_format(enum format format)
{
    if (settings.format != FORMAT_TABLE && settings.format != format)
        usage_error("--json and --csv exclude each other; give one");
    settings.format = format;
}

static void add_command(const struct command **chosen, const char *word)
{
    const struct command *const *command = commands;
    while (*command && strcasecmp((*command)->name, word) != 0)
        command++;
    if (!*command) {
        char names[TEXT_SIZE], *end = names;
        for (command = commands; *command; command++)
            end = stpcpy(stpcpy(end, " "), (*command)->name);
        usage_error("there is no command \"%s\"; the commands are:%s", word, names);
    }
    size_t count = 0;
    while (chosen[count])
        count++;
    if (count == LIST_MAX)
        usage_error("one run takes at most %d commands", LIST_MAX);
    chosen[count] = *command;
}

static bool parse_count_option(int code)
{
    static const struct {
        int code;
        const char *option;
        size_t *value, least, most;
    } counts[] = {{'N', "--ranks", &settings.ranks, 2, RANKS_MAX},
                  {'r', "--rounds", &settings.rounds, 1, ROUNDS_MAX},
                  {'m', "--round-ms", &settings.round_ms, 1, ROUND_MS_MAX},
                  {'w', "--window", &settings.window, 1, WINDOW_MAX},
                  {'f', "--flood", &settings.flood, 1, FLOOD_MAX},
                  {'C', "--clients", &settings.clients, 1, CLIENTS_MAX},
                  {'t', "--timeout", &settings.timeout_s, 1, TIMEOUT_S_MAX}};
    for (size_t i = 0; i < FCX_COUNT(counts); i++) {
        if (counts[i].code == code) {
            *counts[i].value =
                parse_count(counts[i].option, optarg, counts[i].least, counts[i].most);
            return true;
        }
    }
    return false;
}

static void parse_option(int code, const char *word)
{
    switch (code) {
    case 'p':
        parse_providers("--provider", optarg);
        break;
    case 'n':
        copy_trimmed("--nic", settings.nic, optarg, strlen(optarg));
        break;
    case 's':
        parse_sizes(optarg);
        break;
    case 'T':
        parse_threads(optarg);
        break;
    case 'M':
        parse_memory(optarg);
        break;
    case 'K':
        settings.kernels = true;
        break;
    case 'v':
        settings.verify = true;
        break;
    case 'j':
    case 'c':
        set_format(code == 'j' ? FORMAT_JSON : FORMAT_CSV);
        break;
    case 'V':
        printf(PROGRAM " %s\n", fabctx_version());
        flush_and_exit();
    case ':':
        usage_error("%s needs a value", word);
    default:
        usage_error("there is no option %s", word);
    }
}

static void check_commands(const struct command *const *chosen)
{
    if (!chosen[0])
        usage_error("name a command, such as info or latency");
    if (settings.kernels && !settings.memory)
        usage_error("--kernels needs GPU memory; add --memory cuda");
    for (const struct command *const *command = chosen; *command; command++) {
        if ((*command)->layout != chosen[0]->layout)
            usage_error("%s and %s print different tables; run them one at a time", chosen[0]->name,
                        (*command)->name);
        if (settings.memory && !((*command)->options & TAKES_MEMORY))
            usage_error("%s has no --memory cuda; latency, rate and bandwidth have",
                        (*command)->name);
    }
}

static const char *variable_if_set(const char *name)
{
    const char *value = getenv(name);
    return value && value[strspn(value, " \t")] ? value : NULL;
}

const struct command *const *options_parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"provider", required_argument, NULL, 'p'},
        {"nic", required_argument, NULL, 'n'},
        {"sizes", required_argument, NULL, 's'},
        {"memory", required_argument, NULL, 'M'},
        {"kernels", no_argument, NULL, 'K'},
        {"verify", no_argument, NULL, 'v'},
        {"json", no_argument, NULL, 'j'},
        {"csv", no_argument, NULL, 'c'},
        {"c", no_argument, NULL, 'c'}, /* its shortest form in 1.0.0 */
        {"ranks", required_argument, NULL, 'N'},
        {"rounds", required_argument, NULL, 'r'},
        {"round-ms", required_argument, NULL, 'm'},
        {"window", required_argument, NULL, 'w'},
        {"flood", required_argument, NULL, 'f'},
        {"clients", required_argument, NULL, 'C'},
        {"threads", required_argument, NULL, 'T'},
        {"timeout", required_argument, NULL, 't'},
        {"t", required_argument, NULL, 't'}, /* its shortest form in 1.0.0 */
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0}};
    static const struct command *chosen[LIST_MAX + 1];
    bool help = false;
    for (int code, word = optind; (code = getopt_long(argc, argv, "-:h", options, NULL)) != -1;
         word = optind) {
        if (code == 'h' || (code == CODE_WORD && strcasecmp(optarg, "help") == 0))
            help = true;
        else if (code == CODE_WORD)
            add_command(chosen, optarg);
        else if (!parse_count_option(code))
            parse_option(code, argv[word]);
    }
    for (; optind < argc; optind++)
        add_command(chosen, argv[optind]);
    if (help) {
        print_help(chosen);
        flush_and_exit();
    }
    check_commands(chosen);

    const char *provider = variable_if_set("FABCTX_PROVIDER"), *nic = variable_if_set("FABCTX_NIC");
    if (!settings.provider_count && provider && !chosen[0]->only_lists)
        parse_providers("FABCTX_PROVIDER", provider);
    if (!settings.provider_count)
        settings.provider_count = 1; /* "", the library's choice */
    if (!*settings.nic && nic)
        copy_trimmed("FABCTX_NIC", settings.nic, nic, strlen(nic));
    return chosen;
}
