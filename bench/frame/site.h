/* Finding out what a provider's name stands for on this host. */
#ifndef BENCH_SITE_H
#define BENCH_SITE_H

#include "frame/bench.h"

/* Opens an endpoint in a process of its own, and describes it. "" is the library's choice. */
void site_find(struct site *site, const char *provider, uint64_t features);

/* The same, but gives false and the reason if the endpoint cannot be opened. */
bool site_try(struct site *site, const char *provider, uint64_t features, char reason[TEXT_ROOM]);

/* Whether a medium carries nothing to other hosts. */
bool site_stays_on_host(const char *medium);

/* The command under which the provider's processes must run here, or NULL. */
const char *site_wrapper(const char *provider);

/* The provider's own interface, and what its calls are named. */
struct raw_interface {
    const char *driver;
    const char *send, *inject; /* `inject` is NULL if `send` is all there is */
    const char *put, *put_inject, *get, *fetch_add;
};

const struct raw_interface *site_raw(const struct site *site);
bool site_is_libfabric(const struct site *site);

#endif
