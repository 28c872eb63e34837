/* Buffered sends, which the PML "cm" gets wrong in Open MPI 4.1 and 5.0.
 *
 * It copies the message into the attached buffer, points the request's convertor at that copy, and
 * lets the program go on while the request is still in flight. Then:
 *
 * - A second start of a persistent request sends the old copy again. If the first message is still
 *   under way, it takes the length in bytes for the count, and reads too much.
 * - If one thread frees the request while another completes it, both can recycle it.
 *
 * So a request of our own takes over the copy, and the PML gets its request back at once. */
#include "mtl.h"

#include <ompi/datatype/ompi_datatype.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>

#include <stdlib.h>

/* The layout of the PML's request for such a send, whose header is not installed. */
struct cm_send {
    ompi_request_t ompi;
    int32_t is_complete, is_freed, type;
    ompi_communicator_t *comm;
    ompi_datatype_t *datatype;
    opal_convertor_t convertor;
    mca_pml_base_send_mode_t mode;
    const void *users_buffer;
    size_t len;
    int32_t dest, tag;
    void *copy;
    bool blocking;
    mca_mtl_request_t mtl;
};

struct bsend {
    struct fabctx_req req;
    void *copy; /* in the attached buffer, so that MPI_Buffer_detach waits for it */
};

static void complete(struct fabctx_req *req, const struct fabctx_event *event)
{
    struct bsend *bsend = fabctx_container_of(req, struct bsend, req);
    if (event->status)
        fcx_mtl_error(event->status);
    if (bsend->copy)
        mca_pml_base_bsend_request_free(bsend->copy);
    free(bsend);
}

static int post(const struct cm_send *send)
{
    static const struct fabctx_req_ops ops = {.name = "MPI_Bsend", .complete = complete};
    struct bsend *bsend = malloc(sizeof(*bsend));
    if (!bsend)
        return MPI_ERR_NO_MEM;
    fabctx_req_init(&bsend->req, &ops);
    bsend->copy = send->len ? send->copy : NULL;
    int status =
        fabctx_send(fcx_mtl_ep, fcx_mtl_peer_at(send->comm, send->dest),
                    fcx_mtl_tag(send->comm, send->tag), bsend->copy, send->len, NULL, &bsend->req);
    if (!status)
        return MPI_SUCCESS;
    free(bsend);
    return fcx_mtl_error(status);
}

int fcx_mtl_bsend(opal_convertor_t *convertor, mca_mtl_request_t *mtl)
{
    struct cm_send *send = (struct cm_send *)mtl->ompi_req;
    if (convertor != &send->convertor || mtl != &send->mtl)
        ompi_rte_abort(1, "fabctx: buffered sends do not work with this release of Open MPI");
    int error = post(send);

    /* With no length, the PML leaves the copy to us. */
    size_t len = send->len;
    send->len = error ? len : 0;
    send->ompi.req_status.MPI_ERROR = error;
    mtl->completion_callback(mtl);
    send->len = len;
    if (len && send->ompi.req_persistent)
        opal_convertor_prepare_for_send(convertor, &send->datatype->super,
                                        len / send->datatype->super.size, send->users_buffer);
    /* Nobody waits for the message, so its pack must not wait for more. */
    fcx_mtl_progress();
    return error;
}
