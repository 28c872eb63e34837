/* A user's program that only adopts a queue. .ci/packages looks at what it links. */
#include <fabctx.h>
#include <rdma/fi_domain.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

static int outcome;

static void completed(struct fabctx_req *req, const struct fabctx_event *event)
{
    (void)req;
    outcome = event->status;
}

int main(void)
{
    static const struct fabctx_req_ops ops = {.complete = completed};
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *queue;
    struct fabctx_cq *cq;
    struct fabctx_req req;

    hints->fabric_attr->prov_name = strdup("shm");
    fabctx_hints(hints);
    if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
        fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
        fi_cq_open(domain, &attr, &queue, NULL)) {
        puts("libfabric cannot open a queue on shm");
        return 1;
    }
    struct fabctx_cq_opts opts = {.size = sizeof(opts), .info = info, .format = attr.format};
    fabctx_req_init(&req, &ops);
    if (fabctx_cq_adopt(queue, &opts, &cq) || !fabctx_arm(cq, &req, FABCTX_ARM_RECV) ||
        fabctx_cq_poll(cq, 1) < 0 || fabctx_cq_release(cq) < 0) {
        puts(fabctx_last_error());
        return 1;
    }
    fi_close(&queue->fid);
    fi_close(&domain->fid);
    fi_close(&fabric->fid);
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return outcome != -ECANCELED;
}
