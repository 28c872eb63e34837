#include "options.h"

#include "suppressions.h"

#include <ctype.h>
#include <errno.h>
#include <fabctx/base.h>
#include <getopt.h>
#include <rdma/fabric.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: fabctx-strict [OPTION...] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Runs a dynamically linked libfabric program, and its descendants, on a provider made as\n"
    "demanding as the strictest hardware. FI_CONTEXT is required (FI_CONTEXT2 if offered) and its\n"
    "bytes are overwritten. Contexts that are invalid, reused or written in flight are reported.\n"
    "\n"
    "  --mr-mode LIST      demand and check these bits: local, virt_addr, allocated, prov_key,\n"
    "                      endpoint, hmem, or all; hmem also offers FI_HMEM\n"
    "  --disable LIST      switch these checks off: bad-context, context-reused, context-written,\n"
    "                      claim, hints, vector, registration, descriptor, remote-access\n"
    "  --suppressions FILE silence a check where a function, source file or library matches;\n"
    "                      each line is CHECK:PATTERN, as for the sanitizers\n"
    "  --abort             abort at the first report, for a debugger or a core file\n"
    "  --summary           count operations and faults, and list the suppressions used\n"
    "  -h, --help          print this\n"
    "  --version           print the version\n"
    "\n"
    "Faults; RATE is a probability from 0 to 1:\n"
    "  --eagain RATE       this post and up to 7 more in a row return -FI_EAGAIN\n"
    "  --errors RATE       a send, RMA or atomic is dropped whole, and yields an FI_EIO entry\n"
    "  --recv-errors RATE  a receive yields an FI_EIO entry, and consumes no message\n"
    "  --late RATE         a completion, and those behind it, wait for up to 16 more reads\n"
    "  --reorder RATE      a completion waits likewise, and later ones overtake it\n"
    "  --mr-failures RATE  a registration fails with -FI_ENOMEM\n"
    "  --seed NUMBER       seeds the random choice of faults (default 1)\n"
    "\n"
    "Exit status: 86 after any report; 87 if PROGRAM succeeded but no process opened a libfabric\n"
    "domain; 2 for a bad option; otherwise that of PROGRAM.\n";

#define EXIT_USAGE 2

/* The option of a fault has that fault as its code, and these follow. */
enum {
    OPTION_MR_MODE = FAULT_KINDS,
    OPTION_SEED,
    OPTION_ABORT,
    OPTION_SUMMARY,
    OPTION_DISABLE,
    OPTION_SUPPRESSIONS,
    OPTION_VERSION
};

static const struct option known[] = {
    [FAULT_EAGAIN] = {"eagain", required_argument, NULL, FAULT_EAGAIN},
    [FAULT_ERROR] = {"errors", required_argument, NULL, FAULT_ERROR},
    [FAULT_RECV_ERROR] = {"recv-errors", required_argument, NULL, FAULT_RECV_ERROR},
    [FAULT_LATE] = {"late", required_argument, NULL, FAULT_LATE},
    [FAULT_REORDER] = {"reorder", required_argument, NULL, FAULT_REORDER},
    [FAULT_REGISTRATION] = {"mr-failures", required_argument, NULL, FAULT_REGISTRATION},
    {"mr-mode", required_argument, NULL, OPTION_MR_MODE},
    {"seed", required_argument, NULL, OPTION_SEED},
    {"abort", no_argument, NULL, OPTION_ABORT},
    {"summary", no_argument, NULL, OPTION_SUMMARY},
    {"disable", required_argument, NULL, OPTION_DISABLE},
    {"suppressions", required_argument, NULL, OPTION_SUPPRESSIONS},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"help", no_argument, NULL, 'h'},
    {0},
};

const char *fault_name(enum fault fault)
{
    return known[fault].name;
}

void usage_error(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("fabctx-strict: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\nTry 'fabctx-strict --help'.\n", stderr);
    va_end(arguments);
    exit(EXIT_USAGE);
}

static int parse_mr_bit(const char *name)
{
    static const struct {
        const char *name;
        int bit;
    } bits[] = {{"local", FI_MR_LOCAL},         {"virt_addr", FI_MR_VIRT_ADDR},
                {"allocated", FI_MR_ALLOCATED}, {"prov_key", FI_MR_PROV_KEY},
                {"endpoint", FI_MR_ENDPOINT},   {"hmem", FI_MR_HMEM}};
    int chosen = 0;

    for (size_t i = 0; i < COUNT_OF(bits); i++)
        if (strcasecmp(name, bits[i].name) == 0 || strcasecmp(name, "all") == 0)
            chosen |= bits[i].bit;
    if (!chosen)
        usage_error("--mr-mode takes local, virt_addr, allocated, prov_key, endpoint, hmem or all, "
                    "not '%s'",
                    name);
    return chosen;
}

static double parse_rate(enum fault fault, const char *text)
{
    char *end;
    double rate = strtod(text, &end);

    if (end == text || *end || !(rate >= 0 && rate <= 1))
        usage_error("--%s takes a probability from 0 to 1, not '%s'", fault_name(fault), text);
    return rate;
}

static uint64_t parse_seed(const char *text)
{
    char *end;

    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        usage_error("--seed takes a whole number below 2^64, not '%s'", text);
    return seed;
}

char **options_parse(int argc, char **argv, struct options *options)
{
    options->seed = 1;
    for (;;) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "+:h", known, NULL);
        char *value = optarg ? optarg : "";

        switch (option) {
        case -1:
            if (optind == argc)
                usage_error("name a program to run");
            return argv + optind;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        case OPTION_VERSION:
            printf("fabctx-strict %d.%d.%d\n", FABCTX_VERSION_MAJOR, FABCTX_VERSION_MINOR,
                   FABCTX_VERSION_PATCH);
            exit(0);
        case ':':
            usage_error("%s needs a value", word);
        case '?':
            usage_error("unknown option '%s'", word);
        case OPTION_MR_MODE:
            for (char *rest = value; rest;)
                options->mr_mode |= parse_mr_bit(strsep(&rest, ","));
            break;
        case OPTION_DISABLE:
            for (char *rest = value; rest;)
                options->disabled_checks |= check_parse(strsep(&rest, ","), "--disable");
            break;
        case OPTION_SUPPRESSIONS:
            suppressions_read(value, options);
            break;
        case OPTION_SEED:
            options->seed = parse_seed(value);
            break;
        case OPTION_ABORT:
            options->abort_on_report = true;
            break;
        case OPTION_SUMMARY:
            options->summary = true;
            break;
        default:
            options->rate[option] = parse_rate(option, value);
        }
    }
}
