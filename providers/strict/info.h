/* Translates fi_info in both directions. Our demands are the mode and mr_mode bits that the checker
 * makes the program obey. The program sees an fi_info with them, and the provider one without the
 * mr_mode bits and the capabilities that we emulate. */
#ifndef STRICT_INFO_H
#define STRICT_INFO_H

#include "libfabric.h"

/* The most buffers that one post may name. */
enum {
    VECTOR_LIMIT = 16
};

/* Our fi_getinfo, at the symbol version that the program called. */
int info_get(const char *symbol_version, void *caller, uint32_t version, const char *node,
             const char *service, uint64_t flags, const struct fi_info *hints,
             struct fi_info **list);

/* Returns a copy without what we emulate, or NULL for lack of memory. info_free frees it. */
struct fi_info *info_for_provider(const struct fi_info *info);
void info_free(struct fi_info *translated);
/* Adds our demands to an info that the provider made. */
void info_add_demands(struct fi_info *info, uint64_t contexts, uint64_t claimed_caps, int mr_mode);
uint64_t caps_for_provider(uint64_t caps);
/* The mr_mode bits that the provider is kept from seeing. */
int info_hidden_mr_mode(void);

/* The bytes of a context that belong to the provider. */
size_t context_size_of(uint64_t mode);
/* The same for an endpoint's info. It also reports hints that psm2 would never match. */
size_t info_context_size(const struct fi_info *info, const struct call_site *site);

#endif
