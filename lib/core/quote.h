/* Quotes text from users and providers, for traces, dumps and the benchmark's JSON. */
#ifndef FCX_QUOTE_H
#define FCX_QUOTE_H

#include <stdio.h>

/* Writes `text` as a JSON string. Control characters and DEL are escaped, and each byte that is not
 * part of well-formed UTF-8 becomes U+FFFD. */
void fcx_write_quoted(FILE *out, const char *text);

#endif
