/* The real libfabric, which this library never links: the program may load it late, or not at all.
 */
#ifndef STRICT_LIBRARY_H
#define STRICT_LIBRARY_H

#include "site.h"

#include <rdma/fabric.h>

/* The calls of one symbol version, which must be used together. */
struct abi {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
};

/* A NULL version means the library's default. Returns NULL if there is no such symbol. */
void *library_symbol(const char *name, const char *version);
struct abi library_abi(const char *version);

/* Layered providers call the public entry points themselves, and must get the real thing. */
void library_enter(void);
void library_leave(void);
bool library_is_caller(const void *caller);

/* The C library's own, which interpose.c hides. */
typedef void *symbol_finder(void *handle, const char *name);
symbol_finder *real_dlsym(void);

#endif
