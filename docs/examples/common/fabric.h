/* This is the libfabric set-up that a runtime would already have. None of it uses fabctx. */
#ifndef EXAMPLES_FABRIC_H
#define EXAMPLES_FABRIC_H

#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fabric {
    /* If this is set before fabric_open, a multi-receive ends when fewer bytes than this remain. */
    size_t min_multi_recv;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq; /* for both directions, in FI_CQ_FORMAT_TAGGED */
    struct fid_ep *ep;
};

/*
 * Returns hints for a reliable endpoint with `caps`. The provider is the one that FABCTX_PROVIDER
 * names, or else tcp, which is kept on the loopback interface.
 */
struct fi_info *fabric_hints(uint64_t caps);

/*
 * Opens everything in `f`, and frees the hints. The queue gets `wait_object` if that is supported.
 */
void fabric_open(struct fabric *f, struct fi_info *hints, enum fi_wait_obj wait_object);

/* Inserts the addresses of all ranks, so that fi_addr_t i is rank i. */
void fabric_connect(struct fabric *f, int ranks,
                    int (*allgather)(void *, const void *mine, void *all, size_t len));

/* Closes everything except the endpoint, which the caller has already closed. */
void fabric_close(struct fabric *f);

/* Ends the process if `result` is a libfabric error. */
void fabric_require(long result, const char *call);
#define FI_TRY(call) fabric_require(call, #call)

#ifdef __cplusplus
}
#endif

#endif
