/* Event queues and passive endpoints stay the provider's own, since real objects bind to them and
 * name them. Only their tables of calls are replaced. */
#ifndef STRICT_EVENTS_H
#define STRICT_EVENTS_H

#include "objects.h"

int event_queue_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
                     void *context);
int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                  void *context);

#endif
