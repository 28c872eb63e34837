/* Finds out what fabctx opens on this host for a provider's name. The coordinator opens no
 * provider, so a worker does it: see workloads/probe.c. */
#ifndef BENCH_FABRIC_H
#define BENCH_FABRIC_H

#include "harness/bench.h"

/* Describes the fabric, or ends the run if no endpoint opens on it. "" is the library's choice. */
void fabric_probe(struct fabric_info *fabric, const char *provider, uint64_t features);

/* The same, but returns false and the reason if no endpoint opens. */
bool fabric_try_probe(struct fabric_info *fabric, const char *provider, uint64_t features,
                      char reason[TEXT_SIZE]);

/* Whether a medium reaches only this host. */
bool medium_is_local(const char *medium);

/* The command under which the provider's processes must run here, or NULL. */
const char *provider_wrapper(const char *provider);

#endif
