/* A server and its clients among the ranks of a job. Rank 0 is the server. */
#ifndef TESTS_SERVICE_H
#define TESTS_SERVICE_H

#include "support/op.h"

enum {
    SERVICE_REQUEST, /* the server answers it with the same payload */
    SERVICE_REPLY,
    SERVICE_NOTE /* it is only counted */
};

/* What this rank's callbacks have seen. */
extern struct service {
    char name[FABCTX_NAME_MAX]; /* the server's */
    char port[64];              /* its host:port, if it listens */
    int arrivals, failures, requests, replies, notes;
    bool declines;
    bool removes;                        /* it removes each peer that fails */
    fabctx_peer arrived, failed, source; /* the last of each */
    uint32_t value;                      /* of the last message */
    char cause[256];                     /* of the last failure */
} service;

/* The options of an endpoint with no rank, FABCTX_AM and `features`. */
struct fabctx_ep_opts service_options(const struct rank *rank, uint64_t features);
/* Opens `rank->ep` with the handlers and the failure callback, but no arrival callback. */
void service_open(struct rank *rank, const struct fabctx_ep_opts *opts);
/* Tells every rank the server's name and port. All ranks call it. */
void service_publish(struct rank *rank);
/* The two before, with an arrival callback on the server. */
void service_start(struct rank *rank, const struct fabctx_ep_opts *opts);
fabctx_peer_arrival service_on_arrival;

fabctx_peer service_look_up(struct rank *rank, const char *name);
void service_send(struct rank *rank, fabctx_peer to, unsigned id, uint32_t value);
/* Sends a request, and waits for its reply. */
void service_call(struct rank *rank, fabctx_peer server, uint32_t value);
/* Makes progress until one of the counts above has reached `least`. */
void service_await(struct rank *rank, const int *count, int least);

#endif
