/* Processes on this host. No provider reports the death of a peer that nothing is in flight to,
 * and psm2 crashes on one, so local peers are looked for directly. */
#ifndef FCX_PROCESS_H
#define FCX_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* Equal in two processes exactly when their process ids mean the same. 0 if it is unknown. */
uint64_t fcx_host_id(void);

/* True only if the process has certainly ended, whether or not it has been reaped. */
bool fcx_process_ended(uint32_t pid);

#endif
