#include "frame/help.h"

#include <stdio.h>

static const struct {
    unsigned heeded_with; /* 0 for every command */
    const char *usage, *meaning;
} options[] = {
    {0, "--provider LIST", "such as psm2,shm,tcp; else FABCTX_PROVIDER; else the library's choice"},
    {0, "--nic NAME", "else FABCTX_NIC; else loopback, or under a launcher the provider's choice"},
    {HEEDS_SIZES, "--sizes LIST",
     "message sizes up to 1G, such as 8,4k; 8-1M doubles from 8 to 1M"},
    {HEEDS_MEMORY, "--memory KIND",
     "host or cuda: the buffers of latency, rate and bandwidth (host)"},
    {HEEDS_VERIFY, "--verify", "before timing, run each loop with every byte checked"},
    {0, "--json, --csv", "in place of the aligned table"},
    {HEEDS_RANKS, "--ranks N", "processes to start when there is no launcher (2)"},
    {HEEDS_ROUNDS, "--rounds N", "alternating rounds (21)"},
    {HEEDS_ROUND_MS, "--round-ms N", "length of one contender's round (10)"},
    {HEEDS_WINDOW, "--window N", "operations in flight (64)"},
    {HEEDS_FLOOD, "--flood N", "messages in the flood of `am` (100000000)"},
    {0, "--timeout N", "seconds that any one step may take (60)"},
};

static void print_options(unsigned heeds)
{
    puts("\nOptions:");
    for (size_t i = 0; i < FCX_COUNT(options); i++)
        if (!(options[i].heeded_with & ~heeds))
            printf("  %-16s %s\n", options[i].usage, options[i].meaning);
}

static void print_overview(void)
{
    puts("Usage: " PROGRAM " COMMAND... [OPTION...]\n\n"
         "Measures fabctx beside the provider's own interface, in alternating rounds. Alone, it\n"
         "starts pinned processes on this host. Under mpirun or srun --mpi=pmix, it uses their\n"
         "ranks. With no Omni-Path card, psm2 runs over shared memory.\n\nCommands:");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-16s %s\n", (*command)->name, (*command)->summary);
    print_options(~0u);
    puts("  --help           this text, or after a command that command's own\n"
         "  --version");
}

void print_help(const struct command *const *chosen)
{
    if (!*chosen)
        print_overview();
    for (const struct command *const *command = chosen; *command; command++) {
        printf("%sUsage: " PROGRAM " %s [OPTION...]\n\n%s\n", command == chosen ? "" : "\n",
               (*command)->name, (*command)->help);
        print_options((*command)->heeds | ((*command)->solo ? 0 : HEEDS_RANKS));
    }
}
