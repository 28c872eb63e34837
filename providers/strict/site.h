/* Call sites: cheap to take, and put into words only for a report or a suppression. */
#ifndef STRICT_SITE_H
#define STRICT_SITE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

enum {
    /* Without optimisation the first frame is libfabric's inline function, so one is not enough. */
    SHOWN_FRAMES = 3,
    SITE_FRAMES = 16
};

struct site {
    const char *call;
    void *frames[SITE_FRAMES];
};

/* A frame and a site in terms that hold in another process. */
struct located_frame {
    char module[512];
    uintptr_t offset;
};

struct located_site {
    char call[32];
    struct located_frame frames[SHOWN_FRAMES];
};

#define CALLER __builtin_return_address(0)

/* Unwinding is the dearest part of a post, so sites have SHOWN_FRAMES until this is called. */
void site_take_all_frames(void);
struct site site_take(const char *call, void *caller);
bool frame_locate(const void *address, struct located_frame *frame);
void site_locate(const struct site *site, struct located_site *located);
void site_print(FILE *out, const struct located_site *site);

/* Reads the functions of one frame from addr2line, the innermost inlined one first. It must be read
 * until source_next() returns false. */
struct source_reader {
    FILE *output;
    pid_t child;
    bool is_library;
    char function[512], file[512];
    unsigned long line; /* 0 without debug information */
};

void source_open(struct source_reader *reader, const struct located_frame *frame);
bool source_next(struct source_reader *reader);

#endif
