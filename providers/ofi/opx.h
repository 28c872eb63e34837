/* What is special to opx. It takes its adapter and its job key only from the environment, and
 * ignores the domain's name. These functions do nothing on other providers. */
#ifndef FCX_OFI_OPX_H
#define FCX_OFI_OPX_H

#include "ofi.h"

/* The NIC of a domain whose endpoints get whichever of several adapters opx likes. */
#define OFI_OPX_ANY_NIC "any"

/* A variable that is set for one call only, so that an MPI library in this process never sees
 * it. */
struct ofi_opx_override {
    const char *variable; /* NULL if nothing was set */
    char *saved;
};

/* The user named no NIC, and `chosen` is a copy of an entry of `list`. If that lists several
 * adapters, `chosen` is renamed to OFI_OPX_ANY_NIC. */
void fcx_ofi_opx_name_any(struct fi_info *chosen, const struct fi_info *list);
/* Before fi_domain, which reads the job key. */
int fcx_ofi_opx_set_job(struct ofi_fabric *fabric, uint64_t job, struct ofi_opx_override *override);
/* Before fi_enable, which picks the adapter. */
int fcx_ofi_opx_set_unit(const struct ofi_fabric *fabric, struct ofi_opx_override *override);
void fcx_ofi_opx_restore(struct ofi_opx_override *override);

#endif
