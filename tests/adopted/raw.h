/* A libfabric endpoint opened by hand, as a runtime that adopts fabctx has one. */
#ifndef TESTS_RAW_H
#define TESTS_RAW_H

#include "support/op.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

struct raw_options {
    enum fi_cq_format format; /* 0 means FI_CQ_FORMAT_TAGGED */
    uint64_t caps;            /* beside messages and tags */
    uint64_t features;
    bool separate_queues;
    size_t cq_data_size;
    size_t trace_events;
    size_t min_multi_recv;
};

struct raw {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_ep *ep;
    struct fid_cq *tx_fid, *rx_fid;
    struct fabctx_cq *tx, *rx;
    fi_addr_t other;
    int unowned;
    struct fabctx_event last_unowned;
};

/* Opens the endpoint, and adopts its queues. */
void raw_open(struct raw *raw, struct raw_options options);
/* Like raw_open, and adds the other rank as the peer. Both ranks call it. */
void raw_pair(struct rank *rank, struct raw *raw, struct raw_options options);
/* Both ranks call it. */
void raw_close(struct raw *raw);

void raw_poll(void *arg);
void raw_poll_for(struct raw *raw, int ms);
void raw_barrier(struct raw *raw);
int raw_await(struct raw *raw, struct op *op);

/* These retry until the provider takes the operation. A tag of UNTAGGED means an untagged one. */
#define UNTAGGED UINT64_MAX
void raw_send(struct raw *raw, uint64_t tag, const void *buf, size_t len, struct op *op);
void raw_send_now(struct raw *raw, uint64_t tag, const void *buf, size_t len);
/* The caller has initialised the request, as with op_start. */
void raw_recv(struct raw *raw, uint64_t tag, void *buf, size_t len, struct fabctx_req *req);

/* Repeats a libfabric call while the provider is busy. */
#define RETRY(raw, call)                                                                           \
    for (ssize_t result_; (result_ = (call)) != 0; raw_poll(raw))                                  \
    CHECK_EQ(result_, -FI_EAGAIN)

#endif
