/* PSM's variables: what the user has set, and what fabctx sets in their absence. The functions with
 * no comment are those of struct fcx_psm_ops. */
#ifndef FCX_PSM_SETTINGS_H
#define FCX_PSM_SETTINGS_H

#include "psm/psm.h"

struct fcx_psm_names {
    const char *library, *devices_variable, *multi_ep_variable, *copy_variable;
};

extern const struct fcx_psm_names fcx_psm_names[FCX_PSM_LIBRARIES];

void fcx_psm_set_defaults(void);
int fcx_psm2_check_present(void);
const char *fcx_psm2_medium(void);
bool fcx_psm_is_host_only(enum fcx_psm_library psm);
bool fcx_psm_uses_shared_memory(enum fcx_psm_library psm);
bool fcx_psm_can_send_to_self(enum fcx_psm_library psm);

/* Whether the process runs under fabctx-psm2-shm. */
bool fcx_psm2_is_preloaded(void);
/* Whether PSM*_MULTI_EP allowed several endpoints before any provider of ours could set it. */
bool fcx_psm_started_multi_ep(enum fcx_psm_library psm);
/* Whether an endpoint opened now would copy long local messages by cross-memory attach. */
bool fcx_psm_uses_cma(enum fcx_psm_library psm);

/* These bracket libpsm2's opening of an endpoint, which reads PSM2_KASSIST_MODE. */
struct fcx_local_setting fcx_psm2_begin_copy_mode(void);
void fcx_psm2_end_copy_mode(const struct fcx_local_setting *setting);

#endif
