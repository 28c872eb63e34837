/* Call sites: cheap to take, and put into words only for a report. */
#ifndef STRICT_SITE_H
#define STRICT_SITE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Without optimisation the first frame is libfabric's inline function, so one is not enough. */
enum {
    SITE_FRAMES = 3
};

struct site {
    const char *call;
    void *frames[SITE_FRAMES];
};

/* A site in terms that hold in another process. */
struct located_site {
    char call[32];
    struct {
        char module[512];
        uintptr_t offset;
    } frames[SITE_FRAMES];
};

#define CALLER __builtin_return_address(0)

struct site site_take(const char *call, void *caller);
void site_locate(const struct site *site, struct located_site *located);
void site_print(FILE *out, const struct located_site *site);

#endif
