/* What the log says about an open. */
#ifndef FCX_OPEN_REPORT_H
#define FCX_OPEN_REPORT_H

#include "endpoint/endpoint.h"

/* Logs the variables that fabctx or a provider may read. */
void fcx_report_environment(void);

/* Logs what a new endpoint has, and why. */
void fcx_report_open(struct fabctx_ep *ep, const struct fcx_ep_config *config);

#endif
