/* Lines of the log that concern one endpoint. They name it by a part of its incarnation. */
#ifndef FCX_ENDPOINT_LOG_H
#define FCX_ENDPOINT_LOG_H

#include <fabctx/log.h>

void fcx_ep_log(const struct fabctx_ep *ep, int level, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* The line is the peer's number, what is known of the peer, and then `event` and `detail`. */
void fcx_ep_log_peer(const struct fabctx_ep *ep, int level, uint32_t id, const char *event,
                     const char *detail) __attribute__((cold));

#endif
