#include "fabric.h"

#include <err.h>
#include <rdma/fi_cm.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

void fabric_require(long result, const char *call)
{
    if (result < 0)
        errx(1, "%s: %s", call, fi_strerror((int)-result));
}

struct fi_info *fabric_hints(uint64_t caps)
{
    const char *provider = getenv("FABCTX_PROVIDER");
    setenv("FI_TCP_IFACE", "lo", 0);
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        err(1, "fi_allocinfo");
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup(provider && *provider ? provider : "tcp");
    return hints;
}

static void set_min_multi_recv(struct fabric *f)
{
    if (f->min_multi_recv)
        FI_TRY(fi_setopt(&f->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &f->min_multi_recv,
                         sizeof(f->min_multi_recv)));
}

void fabric_open(struct fabric *f, struct fi_info *hints, enum fi_wait_obj wait_object)
{
    if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &f->info))
        errx(1, "libfabric has no suitable provider \"%s\"; set FABCTX_PROVIDER to tcp or shm",
             hints->fabric_attr->prov_name);
    fi_freeinfo(hints);
    FI_TRY(fi_fabric(f->info->fabric_attr, &f->fabric, NULL));
    FI_TRY(fi_domain(f->fabric, f->info, &f->domain, NULL));
    FI_TRY(fi_av_open(f->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &f->av, NULL));

    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait_object};
    if (fi_cq_open(f->domain, &attr, &f->cq, NULL)) {
        attr.wait_obj = FI_WAIT_NONE;
        FI_TRY(fi_cq_open(f->domain, &attr, &f->cq, NULL));
    }
    FI_TRY(fi_endpoint(f->domain, f->info, &f->ep, NULL));
    FI_TRY(fi_ep_bind(f->ep, &f->av->fid, 0));
    FI_TRY(fi_ep_bind(f->ep, &f->cq->fid, FI_TRANSMIT | FI_RECV));
    /*
     * In libfabric 1.17, shm crashes if this option is set before fi_enable. In 2.6, it ignores the
     * option if it is set afterwards.
     */
    bool early = fi_version() >= FI_VERSION(2, 0);
    if (early)
        set_min_multi_recv(f);
    FI_TRY(fi_enable(f->ep));
    if (!early)
        set_min_multi_recv(f);
}

void fabric_connect(struct fabric *f, int ranks,
                    int (*allgather)(void *, const void *mine, void *all, size_t len))
{
    char mine[256] = {0}, all[ranks][sizeof(mine)];
    size_t len = sizeof(mine);
    FI_TRY(fi_getname(&f->ep->fid, mine, &len));
    allgather(NULL, mine, all, sizeof(mine));
    for (int rank = 0; rank < ranks; rank++) {
        fi_addr_t inserted;
        if (fi_av_insert(f->av, all[rank], 1, &inserted, 0, NULL) != 1 ||
            inserted != (fi_addr_t)rank)
            errx(1, "cannot insert the address of rank %d", rank);
    }
}

void fabric_close(struct fabric *f)
{
    FI_TRY(fi_close(&f->cq->fid));
    FI_TRY(fi_close(&f->av->fid));
    FI_TRY(fi_close(&f->domain->fid));
    FI_TRY(fi_close(&f->fabric->fid));
    fi_freeinfo(f->info);
}
