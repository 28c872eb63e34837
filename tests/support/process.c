#include "support/process.h"

#include "support/job.h"

#include <stdlib.h>
#include <sys/resource.h>

size_t process_memory(const char *label)
{
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    CHECK(status);
    while (fgets(line, sizeof(line), status))
        if (strncmp(line, label, strlen(label)) == 0)
            kib = strtoul(line + strlen(label), NULL, 10);
    fclose(status);
    CHECK(kib);
    return kib << 10;
}

void process_limit(int resource, const char *label, size_t room)
{
    rlim_t limit = process_memory(label) + room;
    CHECK_OK(setrlimit(resource, &(struct rlimit){limit, limit}));
}
