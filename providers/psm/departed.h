/* libpsm2 maps the segment of each local peer that it has met until its own close, and so keeps
 * 4 MiB of /dev/shm for each. Disconnecting would wait for the peer, and leave the mapping in its
 * tables. So the segment of a peer that has closed or ended is replaced by private memory, in which
 * only the states of the queues take room. */
#ifndef FCX_PSM_DEPARTED_H
#define FCX_PSM_DEPARTED_H

#include "psm/segment.h"

/* Replaces those that are abandoned, and removes the files of processes that were killed. */
void fcx_psm2_release_departed(void);
/* As fcx_visit_mappings, for the replacements. libpsm2 may still write to their queues. */
void fcx_psm2_visit_departed(void (*visit)(const struct fcx_segment_mapping *, void *arg),
                             void *arg);
/* After the last endpoint has closed. It forgets the replacements. */
void fcx_psm2_forget_departed(void);

#endif
