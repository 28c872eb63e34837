/* What the library does for the back ends on PSM, whose state belongs to the whole process. */
#ifndef FCX_PSM_HOST_H
#define FCX_PSM_HOST_H

#include <stdbool.h>
#include <stdint.h>

struct fcx_psm_host {
    /* libpsm2 is shared by two back ends. This sets its defaults, and says what carries the bytes;
     * or gives NULL, described on request, if the host has neither a card nor fabctx-psm2-shm. */
    const char *(*prepare)(bool describe);
    /* Whether libpsm2 is confined to this host. */
    bool (*is_local)(void);
    /* Brackets each PSM2 endpoint: -EBUSY, described, if it would get another one's address. */
    int (*claim)(void);
    void (*unclaim)(void);
    /* Whether the PSM2 endpoint `peer` on this host is still open. */
    bool (*exists)(uint64_t own_epid, uint64_t peer_epid);
};

#endif
