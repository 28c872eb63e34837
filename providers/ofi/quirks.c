#include "ofi/quirks.h"

#include "core/compiler.h"

#include <rdma/fi_errno.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define EVERY_VERSION UINT32_MAX

static const struct {
    const char *component;
    uint32_t before; /* the first release of libfabric that is free of these */
    unsigned quirks;
} table[] = {
    {"psm2", EVERY_VERSION,
     FCX_QUIRK_CANCEL_READS_CONTEXT | FCX_QUIRK_ONE_SOURCE_PER_READ | FCX_QUIRK_NO_WAIT_FD |
         FCX_QUIRK_INJECT_PAYS | FCX_QUIRK_PSM | FCX_QUIRK_KEEP_ADDRESSES},
    {"psm3", EVERY_VERSION,
     FCX_QUIRK_CANCEL_READS_CONTEXT | FCX_QUIRK_ONE_SOURCE_PER_READ | FCX_QUIRK_NO_WAIT_FD |
         FCX_QUIRK_INJECT_PAYS | FCX_QUIRK_PSM | FCX_QUIRK_KEEP_ADDRESSES},
    {"shm", EVERY_VERSION,
     FCX_QUIRK_NO_WAIT_FD | FCX_QUIRK_UNSAFE_TRUNCATION | FCX_QUIRK_INJECT_PAYS |
         FCX_QUIRK_VERSION_ON_WIRE | FCX_QUIRK_HMEM_COSTS | FCX_QUIRK_SHM},
    {"shm", FI_VERSION(1, 19),
     FCX_QUIRK_NO_WILDCARDS | FCX_QUIRK_SHARED_RECEIVE_POOL | FCX_QUIRK_INJECT_CONTENDS},
    {"shm", FI_VERSION(2, 6), FCX_QUIRK_SENDS_END_IN_ORDER},
    {"tcp", EVERY_VERSION,
     FCX_QUIRK_UNSAFE_SHORT_TRUNCATION | FCX_QUIRK_KERNEL_TCP | FCX_QUIRK_INJECT_LINGERS},
    {"tcp", FI_VERSION(1, 18), FCX_QUIRK_CLOSE_IN_READ_CRASHES},
    {"tcp", FI_VERSION(1, 22), FCX_QUIRK_UNSAFE_TRUNCATION},
    {"net", FI_VERSION(1, 22), FCX_QUIRK_UNSAFE_TRUNCATION},
    {"net", EVERY_VERSION,
     FCX_QUIRK_UNSAFE_SHORT_TRUNCATION | FCX_QUIRK_KERNEL_TCP | FCX_QUIRK_INJECT_LINGERS},
    {"sockets", EVERY_VERSION,
     FCX_QUIRK_NO_WAIT_FD | FCX_QUIRK_INJECT_LINGERS | FCX_QUIRK_VAGUE_ABOUT_LOST_PEERS},
    {"ofi_rxm", EVERY_VERSION,
     FCX_QUIRK_TRUNCATED_LEN_WHOLE | FCX_QUIRK_UNSAFE_SHORT_TRUNCATION | FCX_QUIRK_RXM},
    {"ofi_rxm", FI_VERSION(2, 0), FCX_QUIRK_EARLY_MULTI_RELEASE | FCX_QUIRK_FIXED_RECEIVE_POOL},
    {"ofi_rxd", EVERY_VERSION, FCX_QUIRK_INJECT_LINGERS | FCX_QUIRK_NO_WAIT_FD},
    {"efa", EVERY_VERSION, FCX_QUIRK_NO_WAIT_FD},
    {"opx", EVERY_VERSION,
     FCX_QUIRK_NO_WAIT_FD | FCX_QUIRK_TRUNCATION_COPIES_NOTHING |
         FCX_QUIRK_REUSES_GPU_REGISTRATIONS},
    {"ucx", EVERY_VERSION, FCX_QUIRK_NO_WAIT_FD},
    {"lnx", EVERY_VERSION, FCX_QUIRK_NO_WAIT_FD},
    {"lpp", EVERY_VERSION, FCX_QUIRK_NO_WAIT_FD},
};

bool fcx_stack_has(const char *stack, const char *name)
{
    for (const char *component = stack; *component; component += *component == ';') {
        size_t len = strcspn(component, ";");
        if (len == strlen(name) && strncasecmp(component, name, len) == 0)
            return true;
        component += len;
    }
    return false;
}

unsigned fcx_quirks_of(const struct fi_info *info)
{
    unsigned quirks = 0;
    for (size_t i = 0; i < FCX_COUNT(table); i++)
        if (fi_version() < table[i].before &&
            fcx_stack_has(info->fabric_attr->prov_name, table[i].component))
            quirks |= table[i].quirks;
    /* rxm does the truncating for the provider under it. */
    return quirks & FCX_QUIRK_RXM ? quirks & ~(unsigned)FCX_QUIRK_UNSAFE_TRUNCATION : quirks;
}

int fcx_status_of_fi_error(int error)
{
    switch (abs(error)) {
    case FI_ECANCELED:
        return -ECANCELED;
    case FI_ETRUNC:
    case FI_EMSGSIZE:
        return -EMSGSIZE;
    case FI_ENOMSG:
        return -ENOMSG;
    case FI_ETIMEDOUT:
    case FI_ECONNRESET:
    case FI_ECONNABORTED:
    case FI_ECONNREFUSED:
    case FI_ENOTCONN:
    case FI_ESHUTDOWN:
    case FI_EHOSTDOWN:
    case FI_EHOSTUNREACH:
    case EPIPE:
        return -ECONNRESET;
    default:
        return -EIO;
    }
}
