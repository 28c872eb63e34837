/* Users' text in our output. */
#ifndef FCX_QUOTE_H
#define FCX_QUOTE_H

#include <stdio.h>

/* Writes `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void fcx_write_quoted(FILE *out, const char *text);

#endif
