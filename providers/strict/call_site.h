/* A call site is the name of a libfabric call and the stack of return addresses that led to it.
 * Every post captures one, but only a report or a suppression turns one into names. */
#ifndef STRICT_CALL_SITE_H
#define STRICT_CALL_SITE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    /* Without optimisation the first frame is libfabric's inline function, so one is not enough. */
    SHOWN_FRAMES = 3,
    CAPTURED_FRAMES = 16,
    SYMBOL_SIZE = 512, /* of a path or a function name; longer ones are cut */
    CALL_NAME_SIZE = 32
};

struct call_site {
    const char *call;
    void *frames[CAPTURED_FRAMES];
};

/* A frame and a call site as files and offsets, which another process can still resolve. */
struct located_frame {
    char module[SYMBOL_SIZE];
    uintptr_t offset;
};

struct located_call_site {
    char call[CALL_NAME_SIZE];
    struct located_frame frames[SHOWN_FRAMES];
};

#define CALLER __builtin_return_address(0)

/* Unwinding is the most expensive part of a post, so only SHOWN_FRAMES are captured until this is
 * called. Suppressions need all CAPTURED_FRAMES. */
void call_site_capture_deep(void);
/* `caller` is CALLER, taken in the function that the program called. */
struct call_site call_site_capture(const char *call, void *caller);
bool frame_locate(const void *address, struct located_frame *frame);
void call_site_locate(const struct call_site *site, struct located_call_site *located);
void call_site_print(FILE *out, const struct located_call_site *site);

#endif
