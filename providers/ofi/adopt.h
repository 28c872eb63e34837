/* What fabctx_domain_adopt needs of this back end: a fabric on the caller's own libfabric domain.
 * It only registers memory. It opens no transport, and its close leaves the domain open. */
#ifndef FCX_OFI_ADOPT_H
#define FCX_OFI_ADOPT_H

#include "transport.h"

#include <rdma/fabric.h>

int fcx_ofi_adopt(struct fid_domain *domain, const struct fi_info *info,
                  struct fcx_fabric **adopted);
/* Names the endpoint to which registrations are bound under FI_MR_ENDPOINT. */
void fcx_ofi_bind(struct fcx_fabric *fabric, struct fid_ep *ep);
struct fid_mr *fcx_ofi_mr_fid(const struct fcx_mr *mr);

#endif
