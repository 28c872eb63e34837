#include "harness/affinity.h"

#include "harness/bench.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_first_of_its_core(int cpu)
{
    char text[NAME_SIZE];
    snprintf(text, sizeof(text), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    FILE *siblings = fopen(text, "re");
    if (!siblings)
        return true;
    bool first = !fgets(text, sizeof(text), siblings) || strtol(text, NULL, 10) == cpu;
    fclose(siblings);
    return first;
}

void affinity_choose(int cpu_index, cpu_set_t *chosen)
{
    int cpus[CPU_SETSIZE], count = 0;
    if (sched_getaffinity(0, sizeof(*chosen), chosen))
        fatal("cannot learn which processors may be used: %s", strerror(errno));
    for (int pass = 0; pass < 2 && cpu_index != NOT_PINNED; pass++)
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, chosen) && is_first_of_its_core(cpu) == !pass)
                cpus[count++] = cpu;
    if (!count)
        return;
    CPU_ZERO(chosen);
    CPU_SET(cpus[cpu_index % count], chosen);
}
