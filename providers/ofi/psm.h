/* What libfabric's psm2 and psm3 need beyond the other providers: the guards of psm/psm.h, and the
 * true width of their tags. All but fcx_ofi_psm_open_endpoint may be called for any provider, and
 * do nothing on others. */
#ifndef FCX_OFI_PSM_H
#define FCX_OFI_PSM_H

#include "ofi.h"

/* Whether the entry is PSM's, and its traffic cannot leave this host. */
bool fcx_ofi_psm_is_host_only(const struct fi_info *info);
/* Whether the entry leaves the choice of an adapter to psm2, which lists it under the last
 * adapter's name all the same. */
bool fcx_ofi_psm_is_any_unit(const struct fi_info *info);
/* Corrects the fabric's NIC, its medium and `host_only`. */
void fcx_ofi_psm_describe(struct ofi_fabric *fabric);
/* The provider has no FI_HMEM, but passes the buffers of messages on to libpsm2 untouched. */
void fcx_ofi_psm_describe_gpu(struct ofi_fabric *fabric, uint64_t features);

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t features, uint64_t job);

/* Called once the endpoint is enabled, and before and after its fi_close. */
int fcx_ofi_psm_measure_tags(struct ofi_transport *transport);
void fcx_ofi_psm_closing(struct ofi_transport *transport);
void fcx_ofi_psm_closed(struct ofi_transport *transport);

#endif
