/* Event queues and passive endpoints are not wrapped, because the provider's objects bind to them
 * and events name them. Only their tables of calls are replaced, so that events show the program
 * our wrappers and our demands. */
#ifndef STRICT_EVENTS_H
#define STRICT_EVENTS_H

#include "wrapper.h"

int event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                     void *context);
int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                  void *context);

#endif
