/* The spill piece, with which each receive ends on providers that cannot be trusted to truncate.
 * The provider then never has to, and the library compares the lengths.
 *
 * shm needs room for any message, and gets the process's spill area. rxm and tcp go wrong only with
 * short messages or empty receives, so a small piece of the fabric's own is enough. */
#include "ofi.h"

#include <stdlib.h>

#define SHORT_SPILL ((size_t)256 << 10)
/* rxm sends a message of up to this many buffers in segments, and not by rendezvous. */
#define RXM_SEGMENTS 8

bool fcx_ofi_spills(const struct ofi_fabric *fabric)
{
    return fabric->quirks & (FCX_QUIRK_UNSAFE_TRUNCATION | FCX_QUIRK_UNSAFE_SHORT_TRUNCATION) &&
           fabric->info->rx_attr->iov_limit > 1;
}

size_t fcx_ofi_max_arrival(const struct ofi_fabric *fabric)
{
    size_t any = fabric->base.max_message;
    size_t spill = fabric->quirks & FCX_QUIRK_UNSAFE_TRUNCATION ? fcx_spill_size() : any;
    return spill < any ? spill : any;
}

/* Raises `*len` to the variable's value, which is read as libfabric reads it, times `factor`. */
static void raise_to_setting(size_t *len, const char *variable, size_t factor)
{
    const char *text = getenv(variable);
    unsigned long long value = text ? strtoull(text, NULL, 0) : 0;
    size_t limit = value < FCX_MESSAGE_LIMIT / factor ? value * factor : FCX_MESSAGE_LIMIT;
    if (limit > *len)
        *len = limit;
}

/* Longer messages go by rendezvous, which truncates safely. */
static size_t short_spill_size(const struct ofi_fabric *fabric)
{
    size_t len = SHORT_SPILL;
    if (fabric->quirks & FCX_QUIRK_RXM) {
        raise_to_setting(&len, "FI_OFI_RXM_BUFFER_SIZE", RXM_SEGMENTS);
        raise_to_setting(&len, "FI_OFI_RXM_EAGER_LIMIT", 1);
        raise_to_setting(&len, "FI_OFI_RXM_SAR_LIMIT", 1);
    }
    return len;
}

int fcx_ofi_open_spill(struct ofi_fabric *fabric)
{
    if (!fcx_ofi_spills(fabric))
        return 0;
    if (fabric->quirks & FCX_QUIRK_UNSAFE_TRUNCATION) {
        int status = fcx_spill_acquire(&fabric->spill);
        fabric->base.max_arrival = fcx_ofi_max_arrival(fabric);
        return status;
    }
    size_t len = short_spill_size(fabric);
    fabric->spill = (struct iovec){malloc(len), len};
    return fabric->spill.iov_base
               ? 0
               : fcx_services.fail(-ENOMEM, "out of memory for %zu bytes to truncate into", len);
}

void fcx_ofi_close_spill(struct ofi_fabric *fabric)
{
    if (!(fabric->quirks & FCX_QUIRK_UNSAFE_TRUNCATION))
        free(fabric->spill.iov_base);
    else if (fabric->spill.iov_len)
        fcx_spill_release();
}

void fcx_ofi_overflowed(struct fcx_transport *base, size_t excess)
{
    if (ofi_transport_of(base)->fabric->quirks & FCX_QUIRK_UNSAFE_TRUNCATION)
        fcx_spill_discard(excess);
}
