#include "workloads/libfabric_comm.h"

#include "harness/worker.h"
#include "workloads/buffers.h"

#include <fabctx/cq.h>

#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ofi_comm ofi;

void ofi_fail(const char *call, ssize_t status)
{
    struct fi_cq_err_entry entry = {0};
    if (status == -FI_EAVAIL && fi_cq_readerr(ofi.cq, &entry, 0) > 0)
        fatal("a libfabric operation failed: %s", fi_strerror(abs(entry.err)));
    fatal("%s failed: %s", call, fi_strerror((int)-status));
}

static void check(const char *call, int status)
{
    if (status < 0)
        ofi_fail(call, status);
}

/* The NIC is "any" where the provider chooses among its adapters. */
static bool matches_fabric(const struct fi_info *offer)
{
    return strcmp(offer->fabric_attr->prov_name, self.fabric.stack) == 0 &&
           (strcmp(offer->domain_attr->name, self.fabric.nic) == 0 ||
            strcmp(self.fabric.nic, "any") == 0);
}

/* An interface can have several addresses, not all of which reach other hosts. */
static bool has_other_ip(const struct fi_info *offer)
{
    const struct sockaddr_in *v4 = offer->src_addr;
    const struct sockaddr_in6 *v6 = offer->src_addr;
    if (v4 && offer->addr_format == FI_SOCKADDR_IN)
        return v4->sin_family != self.fabric.ip.v4.sin_family ||
               v4->sin_addr.s_addr != self.fabric.ip.v4.sin_addr.s_addr;
    return v6 && offer->addr_format == FI_SOCKADDR_IN6 &&
           !IN6_ARE_ADDR_EQUAL(&v6->sin6_addr, &self.fabric.ip.v6.sin6_addr);
}

/* It asks for no more than the loops need, since each capability can cost the provider time. */
static struct fi_info *find_offer(uint64_t msg_order)
{
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        fatal("out of memory");
    fabctx_hints(hints);
    hints->caps = FI_TAGGED | (exposes_memory() ? FI_RMA : 0) |
                  (self.fabric.features & FABCTX_ATOMIC ? FI_ATOMIC : 0);
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = msg_order;
    hints->domain_attr->threading =
        self.fabric.features & FABCTX_THREADS ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
    hints->domain_attr->control_progress = hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->mr_mode =
        FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->fabric_attr->prov_name = strdup(self.fabric.stack);

    uint32_t built = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), running = fi_version();
    struct fi_info *offers = NULL;
    const struct fi_info *best = NULL;
    fi_getinfo(built < running ? built : running, NULL, NULL, 0, hints, &offers);
    for (const struct fi_info *offer = offers; offer; offer = offer->next)
        if (matches_fabric(offer) && (!best || (has_other_ip(best) && !has_other_ip(offer))))
            best = offer;
    struct fi_info *found = best ? fi_dupinfo(best) : NULL;
    fi_freeinfo(offers);
    fi_freeinfo(hints);
    return found;
}

/* FI_ORDER_RAW is tried first, as fabctx does: with it, shm copies small writes without a system
 * call. */
static void choose_provider(void)
{
    if (exposes_memory())
        ofi.info = find_offer(FI_ORDER_SAS | FI_ORDER_RAW);
    if (!ofi.info)
        ofi.info = find_offer(FI_ORDER_SAS);
    if (!ofi.info)
        fatal("libfabric does not offer the baseline %s on %s", self.fabric.stack, self.fabric.nic);
}

/* The job key in the 8-4-4-4-12 form of a UUID. It keeps two runs on one host apart. */
static void set_psm2_job(void)
{
    char text[sizeof("01234567-0123-0123-0123-0123456789ab")], *end = text;
    for (size_t i = 0; i < sizeof(self.job_key); i++)
        end +=
            sprintf(end, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", self.job_key[i]);
    setenv("FI_PSM2_UUID", text, 1);
}

/* opx ignores the domain's name, and takes the unit only from its variable. */
static void select_opx_adapter(void)
{
    const char *nic = self.fabric.nic;
    if (strcmp(self.fabric.stack, "opx") != 0 || !*settings.nic)
        return;
    if (starts_with(nic, "hfi1_"))
        setenv("FI_OPX_HFI_SELECT", nic + strlen("hfi1_"), 1);
    else if (starts_with(nic, "ib"))
        setenv("FI_OPX_HFI_SELECT", nic + strlen("ib"), 1);
}

static void expose_buffer(void)
{
    const uint64_t requested_key = 1;
    int mode = ofi.info->domain_attr->mr_mode;
    check("fi_mr_reg",
          fi_mr_reg(ofi.domain, buffers.in, buffers.len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                    requested_key, 0, &ofi.exposed, NULL));
    if (mode & FI_MR_ENDPOINT) {
        check("fi_mr_bind", fi_mr_bind(ofi.exposed, &ofi.ep->fid, 0));
        check("fi_mr_enable", fi_mr_enable(ofi.exposed));
    }
    ofi.own.key = fi_mr_key(ofi.exposed);
    ofi.own.base = mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffers.in : 0;
}

static void add_peers(void)
{
    ofi.own.address_len = sizeof(ofi.own.address);
    check("fi_getname", fi_getname(&ofi.ep->fid, ofi.own.address, &ofi.own.address_len));
    struct ofi_peer_info *infos = worker_allgather(&ofi.own, sizeof(ofi.own));
    ofi.peers = allocate(self.ranks, sizeof(*ofi.peers));
    for (uint32_t rank = 0; rank < self.ranks; rank++)
        if (fi_av_insert(ofi.av, infos[rank].address, 1, &ofi.peers[rank], 0, NULL) != 1)
            fatal("fi_av_insert refused the address of rank %u", rank);
    ofi.target = infos[partner()];
    ofi.target_peer = ofi.peers[partner()];
    free(infos);
}

void ofi_open(void)
{
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_NONE};
    struct fi_av_attr table = {.type = FI_AV_TABLE};
    buffers_open();
    set_psm2_job();
    select_opx_adapter();
    choose_provider();
    check("fi_fabric", fi_fabric(ofi.info->fabric_attr, &ofi.fabric, NULL));
    check("fi_domain", fi_domain(ofi.fabric, ofi.info, &ofi.domain, NULL));
    check("fi_cq_open", fi_cq_open(ofi.domain, &queue, &ofi.cq, NULL));
    check("fi_av_open", fi_av_open(ofi.domain, &table, &ofi.av, NULL));
    check("fi_endpoint", fi_endpoint(ofi.domain, ofi.info, &ofi.ep, NULL));
    check("fi_ep_bind", fi_ep_bind(ofi.ep, &ofi.av->fid, 0));
    check("fi_ep_bind", fi_ep_bind(ofi.ep, &ofi.cq->fid, FI_TRANSMIT | FI_RECV));
    check("fi_enable", fi_enable(ofi.ep));
    if (exposes_memory())
        expose_buffer();
    add_peers();
}

void ofi_close(void)
{
    if (ofi.exposed)
        fi_close(&ofi.exposed->fid);
    fi_close(&ofi.ep->fid);
    fi_close(&ofi.av->fid);
    fi_close(&ofi.cq->fid);
    fi_close(&ofi.domain->fid);
    fi_close(&ofi.fabric->fid);
    fi_freeinfo(ofi.info);
    free(ofi.peers);
    buffers_close();
}
