/* The program sees an fi_info with our demands in it, and the provider one without. */
#ifndef STRICT_INFO_H
#define STRICT_INFO_H

#include "library.h"

/* The most buffers that one post may name. */
enum {
    VECTOR_LIMIT = 16
};

int info_get(const char *symbol_version, void *caller, uint32_t version, const char *node,
             const char *service, uint64_t flags, const struct fi_info *hints,
             struct fi_info **list);

/* Returns a copy for the provider, or NULL for lack of memory. */
struct fi_info *info_lower(const struct fi_info *info);
void info_free(struct fi_info *lowered);
/* Adds our demands to an info that the provider made. */
void info_raise(struct fi_info *info, uint64_t contexts, uint64_t claimed_caps, int mr_mode);
uint64_t info_lower_caps(uint64_t caps);
/* The mr_mode bits that the provider is kept from seeing. */
int info_hidden_mr_mode(void);

/* The bytes of a context that belong to the provider. */
size_t context_size_of(uint64_t mode);
/* The same for an endpoint's info, which is reported if it would never get psm2. */
size_t info_context_size(const struct fi_info *info, const struct site *site);

#endif
