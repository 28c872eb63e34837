#include "core/pieces.h"

#include "core/compiler.h"
#include "core/error.h"

#include <fabctx/tagged.h>

#include <string.h>

int fcx_check_pieces(const char *call, const struct iovec *iov, size_t count, size_t *len)
{
    *len = 0;
    if (count > FABCTX_IOV_MAX)
        return fcx_fail(-EINVAL, "%s: %zu pieces are too many; the limit is %d", call, count,
                        FABCTX_IOV_MAX);
    if (count && !iov)
        return fcx_fail_null(call, "the list of pieces");
    for (size_t i = 0; i < count; i++) {
        if (iov[i].iov_len && !iov[i].iov_base)
            return fcx_fail(-EINVAL, "%s: piece %zu is NULL", call, i);
        if (iov[i].iov_len > PTRDIFF_MAX - *len)
            return fcx_fail(-EMSGSIZE, "%s: the pieces' lengths overflow; check piece %zu", call,
                            i);
        *len += iov[i].iov_len;
    }
    return 0;
}

void fcx_gather(char *to, const struct iovec *iov, size_t len)
{
    for (size_t done = 0, part; done < len; done += part, iov++) {
        part = fcx_min(iov->iov_len, len - done);
        if (part)
            memcpy(to + done, iov->iov_base, part);
    }
}

void fcx_scatter(const struct iovec *iov, const char *from, size_t len)
{
    for (size_t done = 0, part; done < len; done += part, iov++) {
        part = fcx_min(iov->iov_len, len - done);
        if (part)
            memcpy(iov->iov_base, from + done, part);
    }
}
