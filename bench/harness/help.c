#include "harness/help.h"

#include <stdio.h>

static const struct {
    unsigned needs; /* a TAKES_ bit, or 0 for every command */
    const char *usage, *meaning;
} option_help[] = {
    {0, "--provider LIST",
     "providers, such as psm2,shm,tcp (FABCTX_PROVIDER, else the library's choice)"},
    {0, "--nic NAME",
     "the NIC (FABCTX_NIC, else loopback; under a launcher, the provider's choice)"},
    {TAKES_SIZES, "--sizes LIST",
     "message sizes up to 1G, such as 8,4k; 8-1M doubles from 8 to 1M"},
    {TAKES_MEMORY, "--memory KIND",
     "the buffers: host, cuda, cuda-mapped (cuMemMap) or cuda-async (host)"},
    {TAKES_MEMORY, "--kernels", "with GPU memory, also measure while every rank runs a kernel"},
    {TAKES_VERIFY, "--verify", "before timing, run each loop with every byte checked"},
    {0, "--json, --csv", "print JSON or CSV in place of the aligned table"},
    {TAKES_RANKS, "--ranks N", "processes to start when there is no launcher (2)"},
    {TAKES_ROUNDS, "--rounds N", "rounds, in each of which every compared call runs once (21)"},
    {TAKES_ROUND_MS, "--round-ms N",
     "milliseconds for which each compared call runs in a round (10)"},
    {TAKES_WINDOW, "--window N", "operations in flight (64)"},
    {TAKES_FLOOD, "--flood N", "messages that `am` sends to measure memory (100000000)"},
    {TAKES_CLIENTS, "--clients N", "client processes that `clients` runs (10000)"},
    {TAKES_THREADS, "--threads LIST", "threads in each rank, for `threads` (1,2,4,8)"},
    {0, "--timeout N", "seconds that any one step may take (60)"},
};

static void print_options(unsigned taken)
{
    puts("\nOptions, with defaults in parentheses:");
    for (size_t i = 0; i < FCX_COUNT(option_help); i++)
        if (!(option_help[i].needs & ~taken))
            printf("  %-16s %s\n", option_help[i].usage, option_help[i].meaning);
}

static void print_overview(void)
{
    puts("Usage: " PROGRAM " COMMAND... [OPTION...]\n\n"
         "Measures fabctx beside the provider's own interface, in alternating rounds. Alone, it\n"
         "starts pinned processes on this host. Under mpirun or srun --mpi=pmix, it uses their\n"
         "ranks. With no Omni-Path adapter, psm2 runs over shared memory.\n\nCommands:");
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
        print_options((*command)->options | ((*command)->single_process ? 0 : TAKES_RANKS));
    }
}
