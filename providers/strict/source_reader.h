/* Reads the functions of one frame from addr2line, the innermost inlined one first. A reader owns
 * that process, so it must be read until source_next() returns false. */
#ifndef STRICT_SOURCE_READER_H
#define STRICT_SOURCE_READER_H

#include "call_site.h"

#include <sys/types.h>

struct source_reader {
    FILE *output;
    pid_t child;
    bool is_library;
    char function[SYMBOL_SIZE], file[SYMBOL_SIZE];
    unsigned long line; /* 0 without debug information */
};

void source_open(struct source_reader *reader, const struct located_frame *frame);
bool source_next(struct source_reader *reader);

#endif
