#include "frame/options.h"

#include "core/size.h"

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

struct settings settings = {
    .ranks = 2, .rounds = 21, .round_ms = 10, .window = 64, .timeout_s = 60, .flood = 100000000};

static const char option_help[] =
    "  --provider LIST  such as psm2,shm,tcp; else FABCTX_PROVIDER; else the library's choice\n"
    "  --nic NAME       else FABCTX_NIC; else loopback, or under a launcher the provider's choice\n"
    "  --sizes LIST     message sizes such as 8,4k,1M, at most 1G\n"
    "  --memory KIND    host or cuda: the buffers of latency, rate and bandwidth (host)\n"
    "  --verify         before timing, run each loop with every byte checked\n"
    "  --json, --csv    in place of the aligned table\n"
    "  --ranks N        processes to start when there is no launcher (2)\n"
    "  --rounds N       alternating rounds (21)\n"
    "  --round-ms N     length of one contender's round (10)\n"
    "  --window N       operations in flight (64)\n"
    "  --flood N        messages in the flood of `am` (100000000)\n"
    "  --timeout N      seconds that any one step may take (60)\n"
    "  --help, --version\n";

static _Noreturn void finish_text(void)
{
    exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
}

static _Noreturn void show_help(void)
{
    puts("Usage: " PROGRAM " COMMAND... [OPTION...]\n\n"
         "Measures fabctx beside the provider's own interface, in alternating rounds. Alone, it\n"
         "starts pinned processes on this host. Under mpirun or srun --mpi=pmix, it uses their\n"
         "ranks. With no Omni-Path card, psm2 runs over shared memory.\n\nCommands:");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-16s %s\n", (*command)->name, (*command)->summary);
    printf("\nOptions:\n%s", option_help);
    finish_text();
}

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs(PROGRAM ": ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs("\nSee " PROGRAM " --help.\n", stderr);
    exit(EXIT_USAGE);
}

static void copy_trimmed(const char *option, char name[NAME_ROOM], const char *text, size_t len)
{
    for (; len && isspace((unsigned char)*text); len--)
        text++;
    while (len && isspace((unsigned char)text[len - 1]))
        len--;
    if (!len || len >= NAME_ROOM)
        refuse("%s takes values of 1 to %d characters, not \"%.*s\"", option, NAME_ROOM - 1,
               (int)len, text);
    memcpy(name, text, len);
    name[len] = '\0';
}

static size_t split(const char *option, const char *list, char items[LIST_MAX][NAME_ROOM])
{
    for (size_t count = 0; count < LIST_MAX; count++) {
        size_t len = strcspn(list, ",");
        copy_trimmed(option, items[count], list, len);
        if (!list[len])
            return count + 1;
        list += len + 1;
    }
    refuse("%s takes at most %d values", option, LIST_MAX);
}

static void parse_providers(const char *option, const char *list)
{
    settings.provider_count = split(option, list, settings.providers);
    for (size_t i = 0; i < settings.provider_count; i++)
        for (char *letter = settings.providers[i]; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
}

static void parse_sizes(const char *list)
{
    char items[LIST_MAX][NAME_ROOM];
    settings.size_count = split("--sizes", list, items);
    for (size_t i = 0; i < settings.size_count; i++)
        if (!fcx_parse_size(items[i], &settings.sizes[i]) || settings.sizes[i] > MESSAGE_MAX)
            refuse("--sizes takes sizes from 0 to 1G, such as 8,4k,1MiB, not \"%s\"", items[i]);
}

static size_t parse_count(const char *option, const char *text, size_t least, size_t most)
{
    char digits[NAME_ROOM], *end;
    copy_trimmed(option, digits, text, strlen(text));
    errno = 0;
    unsigned long long count = strtoull(digits, &end, 10);
    if (errno || *end || !isdigit((unsigned char)*digits) || count < least || count > most)
        refuse("%s takes a whole number from %zu to %zu, not \"%s\"", option, least, most, digits);
    return count;
}

static void parse_memory(const char *text)
{
    char kind[NAME_ROOM];
    copy_trimmed("--memory", kind, text, strlen(text));
    settings.cuda = strcasecmp(kind, "cuda") == 0;
    if (!settings.cuda && strcasecmp(kind, "host") != 0)
        refuse("--memory takes host or cuda, not \"%s\"", kind);
}

static bool heeds_memory(const char *command)
{
    return strcmp(command, "latency") == 0 || strcmp(command, "rate") == 0 ||
           strcmp(command, "bandwidth") == 0 || strcmp(command, "jacobi") == 0;
}

static void set_format(enum format format)
{
    if (settings.format != FORMAT_TABLE && settings.format != format)
        refuse("--json and --csv exclude each other; give one");
    settings.format = format;
}

static void add_command(const struct command **chosen, const char *word)
{
    const struct command *const *command = commands;
    while (*command && strcasecmp((*command)->name, word) != 0)
        command++;
    if (!*command) {
        char names[TEXT_ROOM], *end = names;
        for (command = commands; *command; command++)
            end = stpcpy(stpcpy(end, " "), (*command)->name);
        refuse("there is no command \"%s\"; the commands are:%s", word, names);
    }
    if (chosen[0] && chosen[0]->layout != (*command)->layout)
        refuse("%s and %s print different tables; run them one at a time", chosen[0]->name, word);
    size_t count = 0;
    while (chosen[count])
        count++;
    if (count == LIST_MAX)
        refuse("one run takes at most %d commands", LIST_MAX);
    chosen[count] = *command;
}

static bool take_count(int code)
{
    static const struct {
        int code;
        const char *option;
        size_t *value, least, most;
    } counts[] = {{'N', "--ranks", &settings.ranks, 2, 256},
                  {'r', "--rounds", &settings.rounds, 1, ROUNDS_MAX},
                  {'m', "--round-ms", &settings.round_ms, 1, 10000},
                  {'w', "--window", &settings.window, 1, WINDOW_MAX},
                  {'f', "--flood", &settings.flood, 1, 1000000000000},
                  {'t', "--timeout", &settings.timeout_s, 1, 86400}};
    for (size_t i = 0; i < FCX_COUNT(counts); i++) {
        if (counts[i].code == code) {
            *counts[i].value =
                parse_count(counts[i].option, optarg, counts[i].least, counts[i].most);
            return true;
        }
    }
    return false;
}

static void take_option(int code, const char *word)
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
    case 'M':
        parse_memory(optarg);
        break;
    case 'v':
        settings.verify = true;
        break;
    case 'j':
    case 'c':
        set_format(code == 'j' ? FORMAT_JSON : FORMAT_CSV);
        break;
    case 'h':
        show_help();
    case 'V':
        printf(PROGRAM " %s\n", fabctx_version());
        finish_text();
    case ':':
        refuse("%s needs a value", word);
    default:
        refuse("there is no option %s", word);
    }
}

static const char *variable_if_set(const char *name)
{
    const char *value = getenv(name);
    return value && value[strspn(value, " \t")] ? value : NULL;
}

const struct command *const *options_parse(int argc, char **argv)
{
    static const struct option options[] = {{"provider", required_argument, NULL, 'p'},
                                            {"nic", required_argument, NULL, 'n'},
                                            {"sizes", required_argument, NULL, 's'},
                                            {"memory", required_argument, NULL, 'M'},
                                            {"verify", no_argument, NULL, 'v'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"csv", no_argument, NULL, 'c'},
                                            {"ranks", required_argument, NULL, 'N'},
                                            {"rounds", required_argument, NULL, 'r'},
                                            {"round-ms", required_argument, NULL, 'm'},
                                            {"window", required_argument, NULL, 'w'},
                                            {"flood", required_argument, NULL, 'f'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'},
                                            {0}};
    static const struct command *chosen[LIST_MAX + 1];
    for (int code, word = optind; (code = getopt_long(argc, argv, "-:h", options, NULL)) != -1;
         word = optind) {
        if (code == 1)
            add_command(chosen, optarg);
        else if (!take_count(code))
            take_option(code, argv[word]);
    }
    for (; optind < argc; optind++)
        add_command(chosen, argv[optind]);
    if (!chosen[0])
        refuse("name a command, such as info or latency");
    for (const struct command **command = chosen; settings.cuda && *command; command++)
        if (!heeds_memory((*command)->name))
            refuse("%s has no --memory cuda; latency, rate and bandwidth have", (*command)->name);

    const char *provider = variable_if_set("FABCTX_PROVIDER"), *nic = variable_if_set("FABCTX_NIC");
    if (!settings.provider_count && provider && strcmp(chosen[0]->name, "info") != 0)
        parse_providers("FABCTX_PROVIDER", provider);
    if (!settings.provider_count)
        settings.provider_count = 1;
    if (!*settings.nic && nic)
        copy_trimmed("FABCTX_NIC", settings.nic, nic, strlen(nic));
    return chosen;
}
