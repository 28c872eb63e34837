/* Finding out what a provider's name stands for on this host. */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

#include "harness/bench.h"

/* Opens an endpoint in a process of its own, and describes it. "" is the library's choice. */
void fabric_probe(struct fabric_info *fabric, const char *provider, uint64_t features);

/* The same, but gives false and the reason if the endpoint cannot be opened. */
bool fabric_try_probe(struct fabric_info *fabric, const char *provider, uint64_t features,
                      char reason[TEXT_SIZE]);

/* Whether a medium carries nothing to other hosts. */
bool medium_is_local(const char *medium);

/* The command under which the provider's processes must run here, or NULL. */
const char *provider_wrapper(const char *provider);

/* The provider's own interface, and what its calls are named. */
struct raw_interface {
    const char *workload;
    const char *send, *inject; /* `inject` is NULL if `send` is all there is */
    const char *put, *put_inject, *get, *fetch_add;
};

const struct raw_interface *raw_interface_of(const struct fabric_info *fabric);
bool uses_libfabric(const struct fabric_info *fabric);

#endif
