/* What the providers that stand on PSM need beyond the others. */
#ifndef FCX_OFI_PSM_H
#define FCX_OFI_PSM_H

#include "ofi.h"

/* For any entry. Whether it is one of PSM's, and its traffic cannot leave this host. */
bool fcx_ofi_psm_is_local(const struct fcx_services *services, const struct fi_info *info);
/* For any entry. Whether it leaves the choice of a card to psm2, which gives it the last one's
 * name all the same. */
bool fcx_ofi_psm_is_any_unit(const struct fi_info *info);
/* For any fabric. Corrects its NIC and its medium. */
void fcx_ofi_psm_describe(struct ofi_fabric *fabric);

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t features, uint64_t job);

/* These are for every transport: once it is enabled, and around the closing of its endpoint. */
int fcx_ofi_psm_measure_tags(struct ofi_transport *transport);
void fcx_ofi_psm_closing(struct ofi_transport *transport);
void fcx_ofi_psm_closed(struct ofi_transport *transport);

#endif
