/* What the providers that stand on PSM need beyond the others. */
#ifndef FCX_OFI_PSM_H
#define FCX_OFI_PSM_H

#include "ofi.h"

int fcx_ofi_psm_open_endpoint(struct ofi_transport *transport, uint64_t job);
/* For every transport, once its endpoint is closed. */
void fcx_ofi_psm_closed(struct ofi_transport *transport);

#endif
