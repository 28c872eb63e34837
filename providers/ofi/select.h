/* From the user's provider name, NIC and features to one of libfabric's fi_info entries.
 *
 * An entry names a stack of components, such as "tcp;ofi_rxm", and a user's name may stand for
 * several stacks. Nothing here opens anything. The caller frees each fi_info that is returned,
 * except the one from fcx_ofi_best_of. */
#ifndef FCX_OFI_SELECT_H
#define FCX_OFI_SELECT_H

#include "common/names.h"
#include "ofi.h"

/* What a query asks for beyond the features. */
struct ofi_optional_caps {
    uint64_t caps, order;
    bool no_local_mr;
};

/* ---- query.c: asking libfabric, and ranking its answers ---- */

/* Sets fabctx's defaults in the environment. It must precede the first query. */
void fcx_ofi_prepare(void);
/* All matching entries, or NULL. A NULL `provider` matches each one. */
struct fi_info *fcx_ofi_query(const char *provider, uint64_t features,
                              struct ofi_optional_caps optional);
/* Whether a user who names `provider` may be given this entry. */
bool fcx_ofi_stands_for(const struct fi_info *info, const char *provider);
const char *fcx_ofi_nic_of(const struct fi_info *info);
/* The best entry of `list` for these names, or NULL. A NULL `nic` matches each one. */
struct fi_info *fcx_ofi_best_of(struct fi_info *list, const char *provider, const char *nic);
/* The two together: a copy of the best entry, or NULL. */
struct fi_info *fcx_ofi_find_with(const struct fcx_fabric_config *config,
                                  struct ofi_optional_caps optional);

/* ---- select.c: choosing the provider, and the optional capabilities that it can grant ---- */

/* The entry to open for the provider that `config` names, or NULL. */
struct fi_info *fcx_ofi_find(const struct fcx_fabric_config *config);
/* The same with a described error, and also where `config` names none. */
int fcx_ofi_select(const struct fcx_fabric_config *config, struct fi_info **info);
const char *fcx_ofi_next_default(const struct fcx_fabric_config *config, size_t *position);

/* ---- explain.c: why there is no entry ---- */

/* Adds the providers that libfabric offers here. */
void fcx_ofi_name_providers(char names[FCX_NAMES_MAX]);
/* These two describe the cause, and return its status. The first is for a provider with no entry
 * at all, and the second for any failure to find one among `providers`. */
int fcx_ofi_explain_missing(const char *provider);
int fcx_ofi_explain(const struct fcx_fabric_config *config, const char *const *providers,
                    size_t count);

/* ---- list.c ---- */

int fcx_ofi_list(const struct fcx_services *services, const char *provider,
                 fabctx_provider_visitor *visit, void *arg);

#endif
