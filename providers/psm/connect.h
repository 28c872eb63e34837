/* Connecting to a local peer on libpsm2, which blocks until that peer answers. Even a peer that has
 * connected to us must answer before we can send, so one client that stops or dies at the wrong
 * moment would stop its server. For such a peer we write the answer ourselves. Its own comes in a
 * later phase, and is ignored. */
#ifndef FCX_PSM_CONNECT_H
#define FCX_PSM_CONNECT_H

#include "psm/segment.h"

/* The calling thread is about to post for a new peer, and has done so. */
void fcx_psm2_begin_connect(struct fcx_segment *own, const void *epid);
void fcx_psm2_end_connect(struct fcx_segment *own);
/* For each mapping, while libpsm2 spins in this thread. */
void fcx_psm2_answer_connect(const struct fcx_segment_mapping *mapping);
/* Before a close. A peer would abort on a request from an endpoint whose file is gone. */
void fcx_psm2_withdraw_connects(const struct fcx_segment *own);

#endif
