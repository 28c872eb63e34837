/* The libfabric set-up that a runtime already has. Nothing here uses fabctx. */
#ifndef EXAMPLES_FABRIC_H
#define EXAMPLES_FABRIC_H

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fabric {
    size_t min_multi_recv; /* may be set before fabric_open: a buffer with less room is released */
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq; /* for both directions, in FI_CQ_FORMAT_TAGGED */
    struct fid_ep *ep;
};

/* Hints for a reliable endpoint with `caps`, on the provider FABCTX_PROVIDER or else tcp. */
struct fi_info *fabric_hints(uint64_t caps);

/* Frees the hints. The queue gets `wait_object` if the provider has that. tcp uses loopback. */
void fabric_open(struct fabric *f, struct fi_info *hints, enum fi_wait_obj wait_object);

/* Inserts the addresses of all ranks, so that fi_addr_t i is rank i. */
void fabric_connect(struct fabric *f, int ranks,
                    int (*allgather)(void *, const void *mine, void *all, size_t len));

/* Closes all but the endpoint, which the caller has closed. */
void fabric_close(struct fabric *f);

/* Ends the process if `result` is a libfabric error. */
void fabric_require(long result, const char *call);
#define FI_TRY(call) fabric_require(call, #call)

#ifdef __cplusplus
}
#endif

#endif
