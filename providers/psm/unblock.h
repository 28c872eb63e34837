/* Gets libpsm2 out of waiting for room in the queues of a local peer that is gone. */
#ifndef FCX_PSM_UNBLOCK_H
#define FCX_PSM_UNBLOCK_H

/* These bracket the life of each endpoint on libpsm2. */
void fcx_psm2_unblock_start(void);
void fcx_psm2_unblock_stop(void);

#endif
