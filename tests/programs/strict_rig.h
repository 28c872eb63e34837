/* Plain libfabric set-up for the programs that the tests of fabctx-strict run. Each is called as
 * PROGRAM SCENARIO PROVIDER, and exits with status 1 if an expectation fails. */
#ifndef STRICT_RIG_H
#define STRICT_RIG_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define MUST(call) EXPECT((call) == 0)
/* Makes progress, and takes no entry, until the post is accepted. */
#define POST(call) while (must_retry(call, #call, __LINE__))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static struct {
    const char *provider;
    uint32_t version;
    struct fi_info *hints, *info;
    struct fi_cq_attr cq_attr;
    uint64_t bind_flags;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    fi_addr_t peer; /* the endpoint itself, unless a scenario changes it */
} rig;

static inline void expect(bool holds, const char *text, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: expected %s\n", line, text);
    exit(1);
}

static inline void progress(void)
{
    fi_cq_read(rig.cq, NULL, 0);
    sched_yield();
}

static inline bool must_retry(ssize_t result, const char *text, int line)
{
    expect(result == 0 || result == -FI_EAGAIN, text, line);
    if (result)
        progress();
    return result != 0;
}

static inline void open_domain(void)
{
    MUST(fi_getinfo(rig.version, NULL, NULL, 0, rig.hints, &rig.info));
    MUST(fi_fabric(rig.info->fabric_attr, &rig.fabric, NULL));
    MUST(fi_domain(rig.fabric, rig.info, &rig.domain, NULL));
}

static inline void open_endpoint(void)
{
    open_domain();
    MUST(fi_av_open(rig.domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &rig.av, NULL));
    MUST(fi_cq_open(rig.domain, &rig.cq_attr, &rig.cq, NULL));
    MUST(fi_endpoint(rig.domain, rig.info, &rig.ep, NULL));
    MUST(fi_ep_bind(rig.ep, &rig.av->fid, 0));
    MUST(fi_ep_bind(rig.ep, &rig.cq->fid, FI_TRANSMIT | FI_RECV | rig.bind_flags));
    MUST(fi_enable(rig.ep));
}

static inline void open_to_self(void)
{
    char name[256];
    size_t length = sizeof name;

    open_endpoint();
    MUST(fi_getname(&rig.ep->fid, name, &length));
    EXPECT(fi_av_insert(rig.av, name, 1, &rig.peer, 0, NULL) == 1);
}

static inline void close_endpoint(void)
{
    if (rig.ep)
        MUST(fi_close(&rig.ep->fid));
    rig.ep = NULL;
}

static inline void close_all(void)
{
    close_endpoint();
    fid_t rest[] = {(fid_t)rig.cq, (fid_t)rig.av, (fid_t)rig.domain, (fid_t)rig.fabric};
    for (size_t i = 0; i < COUNT(rest); i++)
        if (rest[i])
            MUST(fi_close(rest[i]));
    fi_freeinfo(rig.info);
    rig.info = NULL;
    rig.cq = NULL, rig.av = NULL, rig.domain = NULL, rig.fabric = NULL;
}

/* The next entry of either kind; `err` is 0 on success. */
static inline struct fi_cq_err_entry next_entry(void)
{
    struct fi_cq_err_entry entry = {0};
    ssize_t result;

    while ((result = fi_cq_read(rig.cq, &entry, 1)) == -FI_EAGAIN)
        sched_yield();
    if (result == -FI_EAVAIL)
        result = fi_cq_readerr(rig.cq, &entry, 0);
    EXPECT(result == 1);
    return entry;
}

/* Awaits the success of the first `count` contexts, each once and in any order. */
static inline void await(struct fi_context2 *contexts, size_t count)
{
    uint64_t seen = 0;

    for (size_t i = 0; i < count; i++) {
        struct fi_cq_err_entry entry = next_entry();
        size_t index = (size_t)((struct fi_context2 *)entry.op_context - contexts);

        EXPECT(entry.err == 0 && index < count && !(seen >> index & 1));
        seen |= UINT64_C(1) << index;
    }
}

/* Posts a peek until it finds the message with this tag. */
static inline void claim(struct fi_context2 *context, uint64_t tag)
{
    struct fi_msg_tagged msg = {.addr = FI_ADDR_UNSPEC, .tag = tag, .context = context};
    struct fi_cq_err_entry entry;

    do {
        progress();
        POST(fi_trecvmsg(rig.ep, &msg, FI_PEEK | FI_CLAIM | FI_COMPLETION));
        entry = next_entry();
        EXPECT(entry.op_context == context);
    } while (entry.err == FI_ENOMSG);
    EXPECT(entry.err == 0);
}

struct scenario {
    const char *name;
    void (*run)(void);
};

static inline int run_scenario(int argc, char **argv, const struct scenario *scenarios,
                               size_t count)
{
    size_t i = 0;

    EXPECT(argc == 3);
    while (i < count && strcmp(scenarios[i].name, argv[1]) != 0)
        i++;
    EXPECT(i < count);
    rig.provider = argv[2];
    rig.version = FI_VERSION(1, 17);
    rig.cq_attr.format = FI_CQ_FORMAT_TAGGED;
    rig.hints = fi_allocinfo();
    EXPECT(rig.hints != NULL);
    rig.hints->caps = FI_MSG | FI_TAGGED;
    rig.hints->mode = FI_CONTEXT | FI_CONTEXT2;
    rig.hints->ep_attr->type = FI_EP_RDM;
    rig.hints->fabric_attr->prov_name = strdup(rig.provider);
    if (strcmp(rig.provider, "tcp") == 0 || strcmp(rig.provider, "sockets") == 0)
        rig.hints->domain_attr->name = strdup("lo");
    scenarios[i].run();
    close_all();
    fi_freeinfo(rig.hints);
    return 0;
}

#endif
