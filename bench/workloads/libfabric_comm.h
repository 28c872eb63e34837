/* A plain libfabric endpoint on the stack and NIC that fabctx chose, with all ranks in its address
 * vector. `ofi` owns these objects from ofi_open to ofi_close. */
#ifndef BENCH_LIBFABRIC_COMM_H
#define BENCH_LIBFABRIC_COMM_H

#include "harness/bench.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#define OFI_ADDRESS_SIZE 256

/* What the ranks exchange. */
struct ofi_peer_info {
    char address[OFI_ADDRESS_SIZE];
    size_t address_len;
    uint64_t base, key; /* of its `buffers.in` */
};

struct ofi_comm {
    struct fid_ep *ep;
    struct fid_cq *cq; /* FI_CQ_FORMAT_TAGGED, for both directions */
    fi_addr_t *peers;  /* by rank */
    struct ofi_peer_info own, target;
    fi_addr_t target_peer; /* the partner */
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *exposed;
};

extern struct ofi_comm ofi;

void ofi_open(void);
void ofi_close(void);

/* Ends the run with the cause of a failed call, which for -FI_EAVAIL is read from the queue. */
_Noreturn void ofi_fail(const char *call, ssize_t status);

#endif
