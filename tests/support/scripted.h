/* Providers that stand in for hardware. scripted/provider.c explains their scripts. */
#ifndef TESTS_SCRIPTED_H
#define TESTS_SCRIPTED_H

/* Makes libfabric list "opx", "cxi" or "verbs", here and in children. The first call must come
 * before this process uses libfabric. A later one may change the script. */
void script_provider(const char *name, const char *script);

#endif
