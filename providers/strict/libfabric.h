/* Finds the functions of the real libfabric. The checker is not linked with it, because the program
 * may load it late, or not at all. */
#ifndef STRICT_LIBFABRIC_H
#define STRICT_LIBFABRIC_H

#include "call_site.h"

#include <rdma/fabric.h>

/* The calls of one symbol version, which must be used together. */
struct abi {
    __typeof__(fi_getinfo) *getinfo;
    __typeof__(fi_dupinfo) *dupinfo;
    __typeof__(fi_freeinfo) *freeinfo;
};

/* A NULL version means the library's default. Returns NULL if there is no such symbol. */
void *libfabric_symbol(const char *name, const char *version);
struct abi libfabric_abi(const char *version);

/* Layered providers such as rxm call fi_getinfo and fi_fabric themselves, and must get real
 * objects. A call comes from libfabric if this thread is between the first two of these, or if the
 * return address lies in libfabric or in a provider. */
void libfabric_enter(void);
void libfabric_leave(void);
bool is_called_from_libfabric(const void *caller);

/* The C library's dlsym, which the one in interpose.c hides. */
typedef void *symbol_finder(void *handle, const char *name);
symbol_finder *real_dlsym(void);

#endif
