/* The one case that looks inside Open MPI. Its windows and collectives hang callbacks on requests,
 * and whether those wait is a matter of timing, so this hangs one of its own. */
#include "cases.h"

#include <ompi_config.h>

#include <ompi/request/request.h>

static int exchange(ompi_request_t *request)
{
    MPI_Sendrecv(&rank, 1, MPI_INT, right, 1, request->req_complete_cb_data, 1, MPI_INT, left, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return 0;
}

void nested_waits(void)
{
    MPI_Request receive;
    int inner = -1;
    MPI_Irecv(NULL, 0, MPI_INT, left, 0, MPI_COMM_WORLD, &receive);
    receive->req_complete_cb_data = &inner;
    receive->req_complete_cb = exchange;
    MPI_Send(NULL, 0, MPI_INT, right, 0, MPI_COMM_WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(inner == left);
}
