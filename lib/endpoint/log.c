#include "endpoint/private.h"

#include "core/log.h"

#include <inttypes.h>
#include <stdarg.h>

void fcx_ep_log(const struct fabctx_ep *ep, int level, const char *format, ...)
{
    if (!fcx_logs(level))
        return;
    char text[FCX_LOG_LINE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fcx_log(level, "endpoint %08" PRIx32 ": %s", (uint32_t)ep->base.attrs.incarnation, text);
}

void fcx_ep_log_peer(const struct fabctx_ep *ep, int level, uint32_t id, const char *event,
                     const char *detail)
{
    if (!fcx_logs(level))
        return;
    const struct fcx_peer *peer = &ep->base.peers.table[id];
    char rank[32] = "", process[48] = "";
    const struct fcx_tag_layout *tags = &ep->base.attrs.tags;
    /* With an envelope, the upper half of the ranks also holds the aliases of peers without one. */
    if (peer->rank < (tags->envelope_mask ? tags->rank_limit / 2 : FABCTX_RANK_NONE))
        snprintf(rank, sizeof(rank), " with rank %" PRIu32, peer->rank);
    if (peer->pid)
        snprintf(process, sizeof(process), " in local process %" PRIu32, peer->pid);
    fcx_ep_log(ep, level, "peer %" PRIu32 "%s%s %s%s", id, rank, process, event, detail);
}
